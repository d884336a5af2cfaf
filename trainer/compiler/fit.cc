#include "trainer/compiler/fit.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>

#include "absl/strings/str_join.h"
#include "autograd/analysis/timeline.h"
#include "autograd/base/status.h"
#include "autograd/passes/recompute.h"
#include "glog/logging.h"

namespace weft::trainer {
namespace {

using Bytes = std::vector<int64_t>;  // By pipeline rank.

// A larger step takes a second or more to compile, which is too slow to search among many sizes.
constexpr int64_t kMostNodesToCompileOften = 5000;
// Predicted times that differ by less than this share count as equal.
constexpr double kEqualTimes = 1e-3;

bool HasTransfersToPlace(const CompileOptions& options) {
  return options.settings.zero > 0 || options.settings.offload.any();
}

bool SplitsTensors(const CompileOptions& options) {
  const std::optional<Mesh>& mesh = options.settings.mesh;
  const std::optional<int> axis = mesh ? mesh->FindAxis(kTensorAxis) : std::nullopt;
  return axis && mesh->axes()[*axis].size > 1;
}

bool AllWithin(const Bytes& bytes, const Bytes& bounds) {
  return std::ranges::equal(bytes, bounds, std::less_equal());
}

class Fitter {
 public:
  Fitter(std::vector<CompileOptions> trade_offs, const FitRequest& request)
      : trade_offs_(std::move(trade_offs)),
        request_(request),
        ranks_(trade_offs_[0].pipeline_ranks()),
        limits_(ranks_, request.limit),
        slow_to_compile_(request.nodes > kMostNodesToCompileOften) {}

  absl::StatusOr<Programs> Run() && {
    // The estimate does not know which activations are offloaded, nor how much state is reloaded
    // at once. The second matters little in a large step.
    const Offload& offload = trade_offs_[0].settings.offload;
    if (slow_to_compile_ ? !offload.activations : !offload.any()) WEFT_RETURN_IF_ERROR(Guess());
    if (best_ && (slow_to_compile_ || HasNothingToGain(*best_))) return std::move(best_->programs);
    return Search();
  }

 private:
  struct Fitting {
    Programs programs;
    Bytes bytes;
    double seconds;  // Predicted for a step. A guess is not timed, and counts as infinitely slow.
  };

  // Whether the step leaves half of the limit unused, without recomputing to do so.
  bool HasNothingToGain(const Fitting& guess) const {
    return std::ranges::max(guess.bytes) <= request_.limit / 2 &&
           guess.programs.choices.recompute == trade_offs_[0].recompute;
  }

  // The budget starts two margins under the limit, which leaves room for workspaces and for gaps in
  // the arena. The estimate must be a third margin lower, as it also leaves out short-lived values.
  absl::Status Guess() {
    constexpr int kAttempts = 5;
    const int64_t margin = request_.limit / 32;
    Bytes budgets(ranks_, request_.limit - 2 * margin);
    WEFT_ASSIGN_OR_RETURN(const Bytes fastest, Estimate(trade_offs_[0]));
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      Bytes bounds = budgets;
      for (int64_t& bound : bounds) bound -= margin;
      // The fastest choices get a try if they have any chance.
      if (attempt == 0 && AllWithin(fastest, limits_)) bounds = limits_;
      WEFT_ASSIGN_OR_RETURN(std::optional<CompileOptions> choices, ChooseByEstimate(bounds));
      if (!choices) break;
      choices->transfers.budgets = budgets;
      WEFT_ASSIGN_OR_RETURN(const Bytes bytes, Measure(*choices, /*timed=*/false));
      if (best_) break;
      WEFT_ASSIGN_OR_RETURN(budgets, LowerBudgets(*choices, bytes, margin, margin << attempt));
    }
    return absl::OkStatus();
  }

  // Scales each rank's budget down by as much as the rank was over the limit, and takes off extra.
  absl::StatusOr<Bytes> LowerBudgets(const CompileOptions& missed, const Bytes& bytes,
                                     int64_t margin, int64_t extra) {
    // Fetched values and pending reductions fill whatever budget they get. A step with neither
    // may have used much less, so its new budget starts from what it was estimated to use.
    const bool fills =
        missed.settings.zero == 3 || missed.settings.offload.any() || !missed.whole_accumulators;
    Bytes budgets = missed.transfers.budgets;
    WEFT_ASSIGN_OR_RETURN(const Bytes used, fills ? budgets : Estimate(missed));
    for (int rank = 0; rank < ranks_; ++rank) {
      if (bytes[rank] <= request_.limit) continue;
      const auto from = static_cast<double>(std::min(budgets[rank], used[rank] + margin));
      const double share = static_cast<double>(request_.limit) / static_cast<double>(bytes[rank]);
      budgets[rank] = std::max<int64_t>(std::llround(share * from) - extra, 0);
    }
    return budgets;
  }

  // The first trade-off whose estimate is within the bounds, if there is one.
  absl::StatusOr<std::optional<CompileOptions>> ChooseByEstimate(const Bytes& bounds) {
    for (const CompileOptions& trade_off : trade_offs_) {
      WEFT_ASSIGN_OR_RETURN(const Bytes bytes, Estimate(trade_off));
      if (!AllWithin(bytes, bounds)) continue;
      return request_.may_recompute ? RecomputeOnlyEnough(trade_off, bounds) : trade_off;
    }
    return std::nullopt;
  }

  // Gives each pipeline rank the least recomputation that brings it within its bound. Memory falls
  // about linearly between two whole amounts, so this interpolates between their estimates.
  absl::StatusOr<CompileOptions> RecomputeOnlyEnough(CompileOptions choices, const Bytes& bounds) {
    CompileOptions uniform = choices;
    WEFT_ASSIGN_OR_RETURN(Bytes with_more, Estimate(uniform));
    for (int amount = static_cast<int>(AmountRecomputed(choices)) - 1; amount >= 0; --amount) {
      uniform.recompute.assign(amount > 0 ? ranks_ : 0, amount);
      WEFT_ASSIGN_OR_RETURN(const Bytes with_less, Estimate(uniform));
      for (int rank = 0; rank < ranks_; ++rank) {
        const auto excess = static_cast<double>(with_less[rank] - bounds[rank]);
        const auto saving = static_cast<double>(with_less[rank] - with_more[rank]);
        if (excess <= 0 || excess <= saving)
          choices.recompute[rank] = amount + (excess <= 0 ? 0 : excess / saving);
      }
      with_more = with_less;
    }
    return choices;
  }

  // Goes by exact sizes alone, so that a refusal can name a limit that is enough.
  absl::StatusOr<Programs> Search() {
    // The last trade-off is nearly always the smallest, so a slow step is refused on that alone.
    if (slow_to_compile_) {
      WEFT_ASSIGN_OR_RETURN(const Bytes least, Measure(trade_offs_.back()));
      if (!AllWithin(least, limits_)) return request_.compile(trade_offs_.back());
    }
    std::pair<int64_t, const CompileOptions*> smallest(std::numeric_limits<int64_t>::max(),
                                                       nullptr);
    for (const CompileOptions& trade_off : trade_offs_) {
      WEFT_ASSIGN_OR_RETURN(const Bytes bytes, Measure(trade_off));
      smallest = std::min(smallest, {std::ranges::max(bytes), &trade_off});
      if (AllWithin(bytes, limits_)) break;
    }
    if (!best_) return request_.compile(*smallest.second);
    if (smallest.first > request_.limit) return std::move(best_->programs);

    if (request_.may_recompute && !best_->programs.choices.recompute.empty()) {
      WEFT_RETURN_IF_ERROR(
          MoveTowards(0, AmountRecomputed(best_->programs.choices),
                      [](CompileOptions& choices, const std::vector<double>& amounts) {
                        choices.recompute = amounts;
                      }));
    }
    if (HasTransfersToPlace(best_->programs.choices)) {
      WEFT_RETURN_IF_ERROR(
          MoveTowards(static_cast<double>(request_.limit), 0,
                      [](CompileOptions& choices, const std::vector<double>& budgets) {
                        choices.transfers.budgets.assign(budgets.begin(), budgets.end());
                      }));
    }
    return std::move(best_->programs);
  }

  // Moves one setting of the best choices from `now` towards `ideal`, as far as each pipeline rank
  // still fits. `set` applies a value for each rank.
  absl::Status MoveTowards(
      double ideal, double now,
      absl::FunctionRef<void(CompileOptions&, const std::vector<double>&)> set) {
    struct Point {
      double value = 0;
      int64_t bytes = 0;
    };
    std::vector<Point> fits;
    for (const int64_t bytes : best_->bytes) fits.push_back({now, bytes});
    std::vector<Point> misses(ranks_, {ideal});
    std::vector<double> values(ranks_, ideal);
    CompileOptions choices = best_->programs.choices;
    const int rounds = slow_to_compile_ ? 4 : 9;
    for (int round = 1; round <= rounds; ++round) {
      set(choices, values);
      WEFT_ASSIGN_OR_RETURN(const Bytes bytes, Measure(choices));
      if (round == 1 && AllWithin(bytes, limits_)) break;
      for (int rank = 0; rank < ranks_; ++rank) {
        Point& fit = fits[rank];
        Point& miss = misses[rank];
        (bytes[rank] <= request_.limit ? fit : miss) = {values[rank], bytes[rank]};
        // Interpolating is quick where memory changes evenly, and halving where it does not.
        double share = 0.5;
        if (round % 2 == 1 && miss.bytes > fit.bytes) {
          share = static_cast<double>(request_.limit - fit.bytes) /
                  static_cast<double>(miss.bytes - fit.bytes);
        }
        // The ranks may have fitted in different rounds, so the last round combines their results.
        if (round + 1 == rounds && ranks_ > 1) share = 0;
        values[rank] = std::lerp(fit.value, miss.value, share);
      }
    }
    return absl::OkStatus();
  }

  // Keeps the programs as the best if they fit, and are predicted to be no slower. More memory does
  // not always mean more speed: less recomputation can leave zb-auto fewer microbatches in flight.
  absl::StatusOr<Bytes> Measure(const CompileOptions& choices, bool timed = true) {
    WEFT_ASSIGN_OR_RETURN(Programs programs, request_.compile(choices));
    // Ring attention can make a step many times larger than the request foresaw.
    slow_to_compile_ |= std::ssize(programs.main().nodes()) > 4 * kMostNodesToCompileOften;
    WEFT_ASSIGN_OR_RETURN(Bytes bytes, request_.measure(programs));
    VLOG(1) << "fitter: recomputing [" << absl::StrJoin(choices.recompute, " ")
            << "] with budgets [" << absl::StrJoin(choices.transfers.budgets, " ") << "] takes ["
            << absl::StrJoin(bytes, " ") << "]";
    if (!AllWithin(bytes, limits_)) return bytes;
    const double seconds = timed ? autograd::Timeline(programs.main(), *choices.costs).seconds()
                                 : std::numeric_limits<double>::infinity();
    if (!best_ || seconds <= best_->seconds * (1 + kEqualTimes))
      best_.emplace(std::move(programs), bytes, seconds);
    return bytes;
  }

  absl::StatusOr<Bytes> Estimate(const CompileOptions& choices) {
    Bytes& bytes = estimates_[{choices.recompute, choices.moves, choices.narrow_copies,
                               choices.whole_accumulators, choices.settings.schedule.forwards_held,
                               choices.overlaps_products}];
    if (bytes.empty()) {
      WEFT_ASSIGN_OR_RETURN(bytes, request_.estimate(choices));
    }
    return bytes;
  }

  const std::vector<CompileOptions> trade_offs_;
  const FitRequest request_;
  const int ranks_;     // Of the pipeline.
  const Bytes limits_;  // The limit, once for each of those.
  bool slow_to_compile_;
  std::optional<Fitting> best_;
  std::map<std::tuple<std::vector<double>, bool, autograd::NarrowCopies, bool,
                      std::optional<double>, bool>,
           Bytes>
      estimates_;
};

absl::StatusOr<Programs> FitByTradeOffs(const CompileOptions& fastest, const FitRequest& request) {
  std::vector<CompileOptions> trade_offs = MemoryTradeOffs(fastest, request.may_recompute);
  if (trade_offs.size() == 1 && !HasTransfersToPlace(fastest)) return request.compile(fastest);
  return Fitter(std::move(trade_offs), request).Run();
}

}  // namespace

std::vector<CompileOptions> MemoryTradeOffs(CompileOptions fastest, bool may_recompute) {
  std::vector<CompileOptions> trade_offs = {std::move(fastest)};
  // Adds a copy of the last trade-off, to be changed.
  const auto next = [&]() -> CompileOptions& {
    trade_offs.push_back(trade_offs.back());
    return trade_offs.back();
  };
  const CompileOptions first = trade_offs[0];
  const int ranks = first.pipeline_ranks();
  const ScheduleChoice& schedule = first.settings.schedule;
  const auto* name = std::get_if<std::string>(&schedule.schedule);
  const bool zb_auto = name != nullptr && *name == "zb-auto" && !schedule.forwards_held;

  if (first.moves) next().moves = false;
  if (first.narrow_copies == autograd::NarrowCopies::kWhereFree)
    next().narrow_copies = autograd::NarrowCopies::kNone;
  if (zb_auto) next().settings.schedule.forwards_held = 1.5 * ranks;
  if (zb_auto) next().settings.schedule.forwards_held = ranks;
  if (may_recompute) next().recompute.assign(ranks, autograd::kRecomputeCheapOps);
  if (first.settings.zero >= 2 && first.settings.microbatches > 1)
    next().whole_accumulators = false;
  if (may_recompute) next().recompute.assign(ranks, autograd::kRecomputeAll);
  for (int forwards = ranks / 2; zb_auto && forwards >= 1; forwards /= 2)
    next().settings.schedule.forwards_held = forwards;
  if (first.transfers.overlap && SplitsTensors(first)) next().overlaps_products = false;
  if (first.transfers.overlap && HasTransfersToPlace(first)) next().transfers.overlap = false;
  return trade_offs;
}

double AmountRecomputed(const CompileOptions& trade_off) {
  return trade_off.recompute.empty() ? 0 : trade_off.recompute[0];
}

absl::StatusOr<Programs> FitToMemory(const CompileOptions& fastest, FitRequest request) {
  request.limit = std::min(request.limit, int64_t{1} << 62);  // Leaves room for sums.
  WEFT_ASSIGN_OR_RETURN(Programs gathering, FitByTradeOffs(fastest, request));
  if (fastest.settings.cp_exchange != KeyExchange::kAuto || !GathersKeys(*gathering.step))
    return gathering;

  // The ring saves memory too, and may cost more or less time than the trade-offs that it replaces.
  WEFT_ASSIGN_OR_RETURN(const Bytes gathering_bytes, request.measure(gathering));
  if (std::ranges::max(gathering_bytes) <= request.limit &&
      gathering.choices.recompute == fastest.recompute)
    return gathering;
  CompileOptions with_ring = fastest;
  with_ring.settings.cp_exchange = KeyExchange::kRing;
  absl::StatusOr<Programs> ring = FitByTradeOffs(with_ring, request);
  // Settings that are valid with a gather can make too many nodes with a ring.
  if (absl::IsInvalidArgument(ring.status())) return gathering;
  WEFT_RETURN_IF_ERROR(ring.status());
  WEFT_ASSIGN_OR_RETURN(const Bytes ring_bytes, request.measure(*ring));
  const auto excess_and_time = [&](const Programs& programs, const Bytes& bytes) {
    return std::pair(std::max(std::ranges::max(bytes), request.limit),
                     autograd::Timeline(programs.main(), *fastest.costs).seconds());
  };
  if (excess_and_time(*ring, ring_bytes) < excess_and_time(gathering, gathering_bytes)) return ring;
  return gathering;
}

}  // namespace weft::trainer
