#include "autograd/ir/collectives.h"

#include <algorithm>

#include "autograd/base/status.h"

namespace weft {
namespace {

bool Has(const Cuts& cuts, const Cut& cut) { return std::ranges::find(cuts, cut) != cuts.end(); }

// The cuts of `from` that follow, on each tensor axis, those that `to` starts with too.
Cuts CutsUndone(const Layout& from, const Layout& to) {
  Cuts undone;
  for (size_t axis = 0; axis < from.axes.size(); ++axis) {
    const Cuts& cuts = from.axes[axis].cuts;
    undone.insert(undone.end(), std::ranges::mismatch(cuts, to.axes[axis].cuts).in1, cuts.end());
  }
  return undone;
}

Cuts PartialsResolved(const Layout& from, const Layout& to) {
  Cuts resolved = from.partial;
  std::erase_if(resolved, [&](const Cut& cut) { return Has(to.partial, cut); });
  return resolved;
}

}  // namespace

bool Reduces(const Node& collective) {
  return collective.Is("all_reduce") || collective.Is("reduce_scatter");
}

Cuts MovedCuts(const Node& collective) {
  const Layout from = collective.operand(0)->LayoutOrReplicated();
  if (collective.Is("transfer")) return from.AllCuts();
  const Layout to = collective.result()->LayoutOrReplicated();
  return Reduces(collective) ? PartialsResolved(from, to) : CutsUndone(from, to);
}

std::vector<int64_t> GroupOf(const Node& collective, int64_t rank) {
  if (!collective.Is("transfer")) return SourcesOf(collective, rank);
  std::vector<int64_t> group;
  for (const Value* value : {collective.operand(0), collective.result()}) {
    const Mesh mesh = value->LayoutOrReplicated().mesh;
    for (int64_t position = 0; position < mesh.size(); ++position)
      group.push_back(mesh.RankAt(position));
  }
  std::ranges::sort(group);
  group.erase(std::ranges::unique(group).begin(), group.end());
  if (!std::ranges::binary_search(group, rank)) group.clear();
  return group;
}

std::vector<int64_t> SourcesOf(const Node& collective, int64_t rank) {
  const Mesh from = collective.operand(0)->LayoutOrReplicated().mesh;
  const std::optional<int64_t> position =
      collective.result()->LayoutOrReplicated().mesh.PositionOf(rank);
  if (!position) return {};
  // A rank that holds none of the operand reads the replica that its position points to.
  const int64_t anchor = from.Contains(rank) ? rank : from.RankAt(*position % from.size());
  return RanksAlong(from, MovedCuts(collective), anchor);
}

bool KeepsOperand(const Node& to_partial, int64_t rank) {
  if (!to_partial.result()->graph().partitioned()) return true;
  const Layout to = to_partial.result()->LayoutOrReplicated();
  const Cuts added = PartialsResolved(to, to_partial.operand(0)->LayoutOrReplicated());
  return RanksAlong(to.mesh, added, rank).front() == rank;
}

absl::Status CheckCollectiveLayouts(const Node& collective) {
  const Layout from = collective.operand(0)->LayoutOrReplicated();
  const Layout to = collective.result()->LayoutOrReplicated();
  const bool fits = [&] {
    if (collective.Is("transfer")) return from.partial.empty() && to.partial.empty();
    if (from.mesh != to.mesh || !PartialsResolved(to, from).empty()) return false;
    const Cuts resolved = PartialsResolved(from, to);
    const Cuts undone = CutsUndone(from, to);
    const Cuts added = CutsUndone(to, from);
    if (std::ranges::any_of(undone, &Cut::fixed)) return false;
    if (Reduces(collective)) {
      const bool scatters = collective.Is("reduce_scatter");
      return !resolved.empty() && undone.empty() &&
             std::ranges::is_permutation(added, scatters ? resolved : Cuts());
    }
    return resolved.empty() && !undone.empty() &&
           std::ranges::is_permutation(added, collective.Is("all_to_all") ? undone : Cuts());
  }();
  if (fits) return absl::OkStatus();
  return InvalidArgument("it cannot turn ", from.ToString(), " into ", to.ToString());
}

}  // namespace weft
