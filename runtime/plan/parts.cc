#include "runtime/plan/parts.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "autograd/ir/collectives.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {
namespace {

using WindowOf = absl::FunctionRef<std::optional<Window>(int tensor, int64_t member)>;

struct Piece {
  int tensor;
  Window box;
  int64_t at;  // Its offset among the parts, in elements.
};

// The offset of `box` in the storage of `held`, if it is contiguous there.
std::optional<int64_t> StartOfRun(const Window& held, const Window& box) {
  const auto [strides, start] = Strided::Within(held, box);
  int64_t span = 1;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    span += (box.shape[axis] - 1) * strides[axis];
  return span == box.size() ? std::optional(start) : std::nullopt;
}

// Divides `held` into one part for each member: its overlap with that member's window. If the parts
// are not contiguous they are staged at offset `workspace`, which is advanced past them.
Parts Divide(absl::Span<const ShardType> held, absl::Span<const int64_t> members,
             WindowOf window_of, int64_t& workspace) {
  const int64_t element_bytes = held[0].element_bytes();
  Parts parts = {.staged = held.size() > 1};
  std::vector<Piece> pieces;
  int64_t total = 0;
  for (const int64_t member : members) {
    const int64_t before = total;
    for (int tensor = 0; tensor < std::ssize(held); ++tensor) {
      const std::optional<Window> window = window_of(tensor, member);
      if (!window || held[tensor].size() == 0) continue;
      const Window box = Intersect(held[tensor], *window);
      if (box.size() == 0) continue;
      const std::optional<int64_t> start = StartOfRun(held[tensor], box);
      if (start && total == 0) parts.first_byte = *start * element_bytes;
      parts.staged |= !start || (*start - total) * element_bytes != parts.first_byte;
      pieces.push_back({tensor, box, total});
      total += box.size();
    }
    parts.counts.push_back(total - before);
    parts.bytes.push_back(parts.counts.back() * element_bytes);
  }
  if (!parts.staged) return parts;
  parts.first_byte = workspace;
  workspace += AlignInArena(total * element_bytes);
  for (const auto& [tensor, box, at] : pieces) {
    parts.staging.push_back({.source = tensor,
                             .shape = box.shape,
                             .from = Strided::Within(held[tensor], box),
                             .to = {RowMajorStrides(box.shape), at},
                             .element_bytes = element_bytes});
  }
  return parts;
}

Parts Whole(absl::Span<const ShardType> held, int64_t& workspace) {
  return Divide(held, {0}, [&](int tensor, int64_t) -> Window { return held[tensor]; }, workspace);
}

// The operands without the mask of a sparse collective.
absl::Span<const ShardType> Moved(const BoundNode& bound) {
  return absl::MakeConstSpan(bound.operands).first(bound.results.size());
}

bool Feeds(const Node& node, int64_t source, int64_t destination) {
  // Within one mesh, every member reads from every other.
  return !CrossesMeshes(node) || std::ranges::count(SourcesOf(node, destination), source) > 0;
}

Parts Sent(const BoundNode& bound, int64_t& workspace) {
  const Node& node = bound.node;
  const auto wanted = [&](int tensor, int64_t member) {
    return Feeds(node, bound.rank, member) ? node.result(tensor)->WindowOn(member) : std::nullopt;
  };
  return Divide(Moved(bound), GroupOf(node, bound.rank), wanted, workspace);
}

Parts Received(const BoundNode& bound, int64_t& workspace) {
  const Node& node = bound.node;
  const auto offered = [&](int tensor, int64_t member) {
    return Feeds(node, member, bound.rank) ? node.operand(tensor)->WindowOn(member) : std::nullopt;
  };
  return Divide(bound.results, GroupOf(node, bound.rank), offered, workspace);
}

// The parts of a `zigzag`. A rank receives each into the same place in its shard as it sent one
// from, so this serves both directions.
Parts Swapped(const BoundNode& bound, int64_t& workspace) {
  const auto swapped = [&](int, int64_t peer) { return SwappedWith(bound.node, bound.rank, peer); };
  return Divide(bound.results, GroupOf(bound.node, bound.rank), swapped, workspace);
}

}  // namespace

CollectiveParts::CollectiveParts(const BoundNode& collective) {
  const Node& node = collective.node;
  if (Reduces(node) && !Scatters(node)) {
    sent = received = Whole(Moved(collective), workspace_bytes);
  } else if (IsZigzag(node)) {
    sent = Swapped(collective, workspace_bytes);
    received = Swapped(collective, workspace_bytes);
  } else {
    sent = Gathers(node) ? Whole(Moved(collective), workspace_bytes)
                         : Sent(collective, workspace_bytes);
    received = Scatters(node) ? Whole(collective.results, workspace_bytes)
                              : Received(collective, workspace_bytes);
  }
  for (Move& move : received.staging) {
    std::swap(move.source, move.destination);
    std::swap(move.from, move.to);
  }
}

}  // namespace weft::runtime
