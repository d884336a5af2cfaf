#include "sharding/reshard.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "autograd/ir/collectives.h"

namespace weft {
namespace {

// A collective's latency, as bytes. It makes the plan with fewer collectives win a tie.
constexpr double kBytesPerCollective = 64;
// A value that is gathered over microbatches must be held for all of them at once.
constexpr double kMicrobatchGatherPenalty = 1000;

class ReshardPlanner {
 public:
  ReshardPlanner(const Layout& from, const Layout& to) : now_(from), to_(to) {}

  std::vector<ReshardStep> Plan() && {
    if (now_.mesh != to_.mesh) {
      AllReduce(/*microbatches_only=*/false);
      now_ = to_.Reduced();
      Record("transfer");
    }
    while (AllReduce(/*microbatches_only=*/true) || Slice() || ReduceScatter() ||
           AllReduce(/*microbatches_only=*/false) || AllToAll() || AllGather()) {
    }
    if (now_ != to_) {
      now_ = to_;
      Record("to_partial");
    }
    return std::move(steps_);
  }

 private:
  bool Record(std::string_view op) {
    steps_.push_back({op, now_});
    return true;
  }

  bool IsMicrobatch(const Cut& cut) const { return IsMicrobatchCut(now_.mesh, cut); }

  bool MustReduce(const Cut& cut) const {
    const bool stays =
        now_.mesh == to_.mesh && now_.reduction == to_.reduction && Has(to_.partial, cut);
    return Has(now_.partial, cut) && !stays;
  }

  // How many of an axis's leading cuts are already right.
  size_t Agreed(size_t axis) const {
    const Cuts& cuts = now_.axes[axis].cuts;
    return std::ranges::mismatch(cuts, to_.axes[axis].cuts).in1 - cuts.begin();
  }

  // The cut that an axis needs next, if it has none to undo first.
  std::optional<Cut> NextCut(size_t axis) const {
    const size_t agreed = Agreed(axis);
    if (agreed < now_.axes[axis].cuts.size() || agreed == to_.axes[axis].cuts.size())
      return std::nullopt;
    return to_.axes[axis].cuts[agreed];
  }

  // Makes every needed cut that is `possible`.
  bool Extend(absl::FunctionRef<bool(const Cut&)> possible) {
    bool extended = false;
    for (size_t axis = 0; axis < now_.axes.size(); ++axis) {
      for (std::optional<Cut> cut; (cut = NextCut(axis)) && possible(*cut); extended = true) {
        now_.axes[axis].cuts.push_back(*cut);
        std::erase(now_.partial, *cut);
      }
    }
    return extended;
  }

  bool Slice() {
    const auto free = [&](const Cut& cut) {
      return !Overlaps(now_.AllCuts(), cut) && !Overlaps(now_.partial, cut);
    };
    return Extend(free) && Record("assemble");
  }

  bool ReduceScatter() {
    const auto partial = [&](const Cut& cut) {
      now_.partial = Factored(std::move(now_.partial), cut);
      return MustReduce(cut);
    };
    return Extend(partial) && Record("reduce_scatter");
  }

  bool AllReduce(bool microbatches_only) {
    Cuts left;
    for (const Cut& cut : now_.partial) {
      if (!MustReduce(cut) || (microbatches_only && !IsMicrobatch(cut))) left.push_back(cut);
    }
    if (left.size() == now_.partial.size()) return false;
    now_.partial = std::move(left);
    return Record("all_reduce");
  }

  bool AllToAll() {
    for (size_t source = 0; source < now_.axes.size(); ++source) {
      Cuts& cuts = now_.axes[source].cuts;
      if (Agreed(source) == cuts.size() || IsMicrobatch(cuts.back())) continue;
      for (size_t target = 0; target < now_.axes.size(); ++target) {
        if (NextCut(target) != cuts.back()) continue;
        now_.axes[target].cuts.push_back(cuts.back());
        cuts.pop_back();
        return Record("all_to_all");
      }
    }
    return false;
  }

  bool AllGather() {
    for (size_t axis = 0; axis < now_.axes.size(); ++axis) {
      Cuts& cuts = now_.axes[axis].cuts;
      const size_t agreed = Agreed(axis);
      if (agreed == cuts.size()) continue;
      const bool microbatches = IsMicrobatch(cuts.back());
      while (cuts.size() > agreed && IsMicrobatch(cuts.back()) == microbatches) cuts.pop_back();
      return Record("all_gather");
    }
    return false;
  }

  Layout now_;
  const Layout& to_;
  std::vector<ReshardStep> steps_;
};

}  // namespace

std::vector<ReshardStep> PlanReshard(const Layout& from, const Layout& to) {
  if (from == to) return {};
  return ReshardPlanner(from, to).Plan();
}

double ReshardCost(const TensorType& type, const Layout& from, const Layout& to) {
  const auto shard_bytes = [&](const Layout& layout) {
    return static_cast<double>(type.bytes()) / static_cast<double>(NumPieces(layout.AllCuts()));
  };
  const auto has_microbatches = [](const Layout& layout) {
    return layout.mesh.FindAxis(kMicrobatchAxis) && layout.Uses(0);
  };
  double cost = 0;
  const Layout* before = &from;
  const std::vector<ReshardStep> steps = PlanReshard(from, to);
  for (const auto& [op, after] : steps) {
    const double held = shard_bytes(*before);
    if (op == "all_gather") {
      const bool joins_microbatches = has_microbatches(*before) && !has_microbatches(after);
      cost += (shard_bytes(after) - held) * (joins_microbatches ? kMicrobatchGatherPenalty : 1);
    }
    if (op == "all_reduce")
      cost += 2 * held *
              (1 - static_cast<double>(NumPieces(after.partial)) / NumPieces(before->partial));
    if (op == "reduce_scatter") cost += held - shard_bytes(after);
    if (op == "all_to_all") cost += held / 2;  // Half with two ranks, and never more than all.
    if (op == "transfer") cost += shard_bytes(after);
    if (op != "assemble" && op != "to_partial") cost += kBytesPerCollective;
    before = &after;
  }
  return cost;
}

bool IsMicrobatchCut(const Mesh& mesh, const Cut& cut) {
  return cut.axis == 0 && mesh.axes()[0].name == kMicrobatchAxis;
}

}  // namespace weft
