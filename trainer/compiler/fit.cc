#include "trainer/compiler/fit.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>

#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/passes/recompute.h"
#include "glog/logging.h"

namespace weft {
namespace {

constexpr int64_t kLargeStepNodes = 5000;

using Bytes = std::vector<int64_t>;  // By pipeline rank.

bool Offloads(const CompileOptions& options) {
  return options.settings.offload.optimizer || options.settings.offload.parameters ||
         options.settings.offload.activations;
}

bool HasTransfersToPlace(const CompileOptions& options) {
  return options.settings.zero > 0 || Offloads(options);
}

bool Fits(const Bytes& bytes, int64_t limit) { return std::ranges::max(bytes) <= limit; }

// Finds the first rung that fits, and then recomputes less where that still fits.
class Climber {
 public:
  // It tries up to `rounds` amounts between rungs.
  Climber(const FitRequest& request, int rounds, MeasureMemory measure)
      : request_(request), rounds_(rounds), measure_(measure) {}

  // If nothing fits, the leanest rung.
  absl::StatusOr<CompileOptions> Run(absl::Span<const CompileOptions> ladder) {
    std::pair<int64_t, const CompileOptions*> leanest = {std::numeric_limits<int64_t>::max(),
                                                         nullptr};
    for (const CompileOptions& rung : ladder) {
      WEFT_ASSIGN_OR_RETURN(const Bytes bytes, measure_(rung));
      Note(AmountRecomputed(rung), bytes);
      found_ = Fits(bytes, request_.limit);
      if (found_)
        return request_.may_recompute && !rung.recompute.empty() ? RecomputeLess(rung) : rung;
      leanest = std::min(leanest, {std::ranges::max(bytes), &rung});
    }
    return *leanest.second;
  }

  bool found() const { return found_; }

 private:
  struct Point {
    double amount = 0;
    int64_t bytes = 0;
  };

  // What a rung saves by other means, it saves at every amount.
  void Note(double amount, const Bytes& bytes) {
    const Bytes before = needs_.try_emplace(amount, bytes).first->second;
    for (auto& [other, need] : needs_) {
      for (size_t rank = 0; rank < need.size(); ++rank) need[rank] += bytes[rank] - before[rank];
    }
  }

  // Memory falls about evenly with the amount between two rungs, so each pipeline rank's amount is
  // found by interpolating between one that fits and one that does not.
  absl::StatusOr<CompileOptions> RecomputeLess(CompileOptions fitting) const {
    const int ranks = fitting.pipeline_ranks();
    std::vector<Point> good(ranks);
    std::vector<Point> bad(ranks);
    CompileOptions tried = fitting;
    for (int rank = 0; rank < ranks; ++rank) {
      good[rank] = {AmountRecomputed(fitting), needs_.at(AmountRecomputed(fitting))[rank]};
      for (const auto& [amount, bytes] : needs_) {
        tried.recompute[rank] = amount;
        if (bytes[rank] <= request_.limit) {
          if (amount > 0) tried.recompute[rank] = Between(bad[rank], {amount, bytes[rank]});
          break;
        }
        bad[rank] = {amount, bytes[rank]};
      }
    }
    for (int round = 1; round <= rounds_ && tried.recompute != fitting.recompute; ++round) {
      WEFT_ASSIGN_OR_RETURN(const Bytes bytes, measure_(tried));
      if (Fits(bytes, request_.limit)) fitting = tried;
      for (int rank = 0; rank < ranks; ++rank) {
        double& amount = tried.recompute[rank];
        (bytes[rank] <= request_.limit ? good : bad)[rank] = {amount, bytes[rank]};
        // Halving helps where memory is uneven. Ranks affect each other a little, so the last round
        // tries together what each found alone.
        amount = round % 2 == 0 ? std::midpoint(bad[rank].amount, good[rank].amount)
                                : Between(bad[rank], good[rank]);
        if (round + 1 == rounds_) amount = good[rank].amount;
      }
    }
    return fitting;
  }

  double Between(const Point& bad, const Point& good) const {
    if (good.amount <= bad.amount) return good.amount;
    const double share = static_cast<double>(bad.bytes - request_.limit) /
                         static_cast<double>(bad.bytes - good.bytes);
    return std::lerp(bad.amount, good.amount, std::clamp(share, 0.05, 0.95));
  }

  const FitRequest& request_;
  int rounds_;
  MeasureMemory measure_;
  std::map<double, Bytes> needs_;  // By amount of recomputation, on the latest rung.
  bool found_ = false;
};

// The passes' estimate of memory misses packing and most workspaces, so budgets shrink until it
// fits.
absl::StatusOr<CompileOptions> SpendOnTransfers(const CompileOptions& fitting, int64_t limit,
                                                int rounds, MeasureMemory measure) {
  CompileOptions tried = fitting;
  std::vector<int64_t>& budgets = tried.transfers.budgets;
  budgets.assign(fitting.pipeline_ranks(), limit);
  for (int round = 0; round < rounds; ++round) {
    WEFT_ASSIGN_OR_RETURN(const Bytes bytes, measure(tried));
    if (Fits(bytes, limit)) return tried;
    for (size_t rank = 0; rank < budgets.size(); ++rank) {
      if (bytes[rank] <= limit) continue;
      const double share = static_cast<double>(limit) / static_cast<double>(bytes[rank]);
      const auto scaled = static_cast<int64_t>(share * static_cast<double>(budgets[rank]));
      budgets[rank] = std::max<int64_t>(scaled - (limit >> (rounds - round)), 0);
    }
  }
  return fitting;
}

// Climbs by sketches, and measures only the outcome. Each rank aims at a level below the limit,
// which leaves room for packing and for what sketches leave out. A miss lowers it.
absl::StatusOr<std::optional<CompileOptions>> FitBySketches(absl::Span<const CompileOptions> ladder,
                                                            const FitRequest& request,
                                                            MeasureMemory measure,
                                                            MeasureMemory sketch) {
  constexpr int kTries = 5;
  const int64_t margin = request.limit / 32;
  std::map<std::tuple<std::vector<double>, bool, std::optional<double>>, Bytes> sketches;
  const auto sketched = [&](const CompileOptions& rung) -> absl::StatusOr<Bytes> {
    Bytes& bytes =
        sketches[{rung.recompute, rung.whole_accumulators, rung.settings.schedule.forwards_held}];
    if (bytes.empty()) {
      WEFT_ASSIGN_OR_RETURN(bytes, sketch(rung));
    }
    return bytes;
  };
  WEFT_ASSIGN_OR_RETURN(const Bytes fastest, sketched(ladder[0]));
  Bytes levels(fastest.size(), request.limit - 2 * margin);
  for (int round = 0; round < kTries; ++round) {
    const auto with_reserve = [&](const CompileOptions& rung) {
      absl::StatusOr<Bytes> bytes = sketched(rung);
      // The fastest choices get a try if they have any chance.
      if (!bytes.ok() || (round == 0 && Fits(fastest, request.limit))) return bytes;
      for (size_t rank = 0; rank < levels.size(); ++rank)
        (*bytes)[rank] += request.limit - levels[rank] + margin;
      return bytes;
    };
    Climber climber(request, /*rounds=*/3, with_reserve);
    WEFT_ASSIGN_OR_RETURN(CompileOptions tried, climber.Run(ladder));
    if (!climber.found()) break;
    WEFT_ASSIGN_OR_RETURN(const Bytes expected, sketched(tried));
    tried.transfers.budgets = levels;
    WEFT_ASSIGN_OR_RETURN(const Bytes bytes, measure(tried));
    VLOG(1) << "recomputing " << absl::StrJoin(tried.recompute, " ") << " was sketched at "
            << absl::StrJoin(expected, " ") << " bytes, and takes " << absl::StrJoin(bytes, " ");
    if (Fits(bytes, request.limit)) return tried;
    for (size_t rank = 0; rank < bytes.size(); ++rank) {
      if (bytes[rank] <= request.limit) continue;
      // Gathers and sums fill memory up to the level. Without them, only leaner choices help.
      const bool fills = tried.settings.zero == 3 || !tried.whole_accumulators;
      const double share = static_cast<double>(request.limit) / static_cast<double>(bytes[rank]);
      const int64_t level = fills ? std::llround(share * static_cast<double>(levels[rank]))
                                  : expected[rank] - (bytes[rank] - request.limit) + margin;
      levels[rank] = std::max<int64_t>(std::min(level, levels[rank]) - (margin << round), 0);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<CompileOptions> MemoryLadder(CompileOptions rung, bool may_recompute) {
  std::vector<CompileOptions> ladder = {rung};
  const int ranks = rung.pipeline_ranks();
  const auto* name = std::get_if<std::string>(&rung.settings.schedule.schedule);
  const bool searches =
      name != nullptr && *name == "zb-auto" && !rung.settings.schedule.forwards_held;
  const auto hold = [&](double forwards) {
    rung.settings.schedule.forwards_held = forwards;
    ladder.push_back(rung);
  };
  const auto recompute = [&](double amount) {
    rung.recompute.assign(ranks, amount);
    ladder.push_back(rung);
  };
  if (std::exchange(rung.moves, false)) ladder.push_back(rung);
  if (searches) hold(1.5 * ranks);
  if (searches) hold(ranks);
  if (may_recompute) recompute(kRecomputeCheapOps);
  if (rung.settings.zero >= 2 && rung.settings.microbatches > 1) {
    rung.whole_accumulators = false;
    ladder.push_back(rung);
  }
  if (may_recompute) recompute(kRecomputeAll);
  for (int forwards = ranks / 2; searches && forwards >= 1; forwards /= 2) hold(forwards);
  if (HasTransfersToPlace(rung) && std::exchange(rung.transfers.overlap, false))
    ladder.push_back(rung);
  return ladder;
}

double AmountRecomputed(const CompileOptions& rung) {
  return rung.recompute.empty() ? 0 : rung.recompute[0];
}

absl::StatusOr<CompileOptions> FitToMemory(const CompileOptions& fastest, FitRequest request,
                                           MeasureMemory measure, MeasureMemory sketch) {
  const std::vector<CompileOptions> ladder = MemoryLadder(fastest, request.may_recompute);
  if (ladder.size() == 1 && !HasTransfersToPlace(fastest)) return fastest;
  request.limit = std::min(request.limit, int64_t{1} << 62);  // Leaves room for sums.
  const bool large = request.nodes > kLargeStepNodes;
  // Sketches know nothing of offloading.
  if (large && !Offloads(fastest)) {
    WEFT_ASSIGN_OR_RETURN(const auto fitted, FitBySketches(ladder, request, measure, sketch));
    if (fitted) return *fitted;
    // Its last rung is nearly always the leanest, and if that is too large the rest need no try.
    WEFT_ASSIGN_OR_RETURN(const Bytes least, measure(ladder.back()));
    if (!Fits(least, request.limit)) return ladder.back();
  }
  CompileOptions generous = fastest;
  generous.transfers.budgets = {request.limit};
  WEFT_ASSIGN_OR_RETURN(const Bytes most, measure(generous));
  if (Fits(most, request.limit)) return generous;
  const int rounds = large ? 4 : 8;
  Climber climber(request, rounds, measure);
  WEFT_ASSIGN_OR_RETURN(CompileOptions lean, climber.Run(ladder));
  if (!climber.found() || !HasTransfersToPlace(lean)) return lean;
  return SpendOnTransfers(lean, request.limit, rounds, measure);
}

}  // namespace weft
