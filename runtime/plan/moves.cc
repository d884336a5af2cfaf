#include "runtime/plan/moves.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "autograd/ir/collectives.h"
#include "autograd/ops/shapes.h"
#include "glog/logging.h"

namespace weft::runtime {
namespace {

// A move that fills a whole result from the elements `from` of the first operand.
Move Take(const BoundNode& bound, const Strided& from, int result = 0) {
  const ShardType& out = bound.result(result);
  return {0, result, out.shape, from, Strided::Dense(out.shape), out.element_bytes()};
}

// A move that copies a whole operand to the elements `to` of the first result.
Move Put(const BoundNode& bound, int operand, const Strided& to) {
  const ShardType& in = bound.operand(operand);
  return {operand, 0, in.shape, Strided::Dense(in.shape), to, in.element_bytes()};
}

Move PutUnchanged(const BoundNode& bound) {
  return Put(bound, 0, Strided::Dense(bound.operand(0).shape));
}

Strided Along(ShapeView whole, int axis, int64_t begin, int64_t step = 1) {
  Strided places = Strided::Dense(whole);
  places.first = begin * places.strides[axis];
  places.strides[axis] *= step;
  return places;
}

Strided Sliced(const BoundNode& bound) {
  const SliceRange range = SliceRangeOf(bound.node);
  return Along(bound.operand(0).shape, range.axis, range.begin, range.step);
}

int AxisOf(const Node& node) {
  return WrapAxis(node.attr<int64_t>("axis"), node.operand(0)->rank());
}

Rearrangement OfTranspose(const BoundNode& bound) {
  const Shape strides = RowMajorStrides(bound.operand(0).shape);
  Strided from;
  for (const int64_t axis : bound.node.attr<Shape>("permutation")) {
    from.strides.push_back(strides[WrapAxis(axis, static_cast<int>(strides.size()))]);
  }
  return {.moves = {Take(bound, from)}};
}

Rearrangement OfBroadcast(const BoundNode& bound) {
  const Strided from = {BroadcastStrides(bound.operand(0).shape, bound.result().shape.size())};
  return {.moves = {Take(bound, from)}};
}

Rearrangement OfSlice(const BoundNode& bound) { return {.moves = {Take(bound, Sliced(bound))}}; }

Rearrangement OfSliceScatter(const BoundNode& bound) {
  return {.moves = {PutUnchanged(bound), Put(bound, 1, Sliced(bound))}};
}

Rearrangement OfConcat(const BoundNode& bound) {
  const int axis = AxisOf(bound.node);
  Rearrangement concat;
  int64_t begin = 0;
  for (int i = 0; i < bound.node.num_operands(); ++i) {
    concat.moves.push_back(Put(bound, i, Along(bound.result().shape, axis, begin)));
    begin += bound.operand(i).shape[axis];
  }
  return concat;
}

Rearrangement OfSplit(const BoundNode& bound) {
  const int axis = AxisOf(bound.node);
  Rearrangement split;
  int64_t begin = 0;
  for (int i = 0; i < bound.node.num_results(); ++i) {
    split.moves.push_back(Take(bound, Along(bound.operand(0).shape, axis, begin), i));
    begin += bound.result(i).shape[axis];
  }
  return split;
}

// Elements that no operand covers are zero.
Rearrangement OfAssemble(const BoundNode& bound) {
  const ShardType& out = bound.result();
  Rearrangement assemble;
  std::vector<Window> disjoint;
  int64_t covered = 0;
  for (int i = 0; i < bound.node.num_operands(); ++i) {
    const ShardType& in = bound.operand(i);
    // An operand that this rank does not hold has an empty window, with another number of axes.
    if (in.size() == 0 || out.size() == 0) continue;
    const Window box = Intersect(in, out);
    assemble.moves.push_back(
        {i, 0, box.shape, Strided::Within(in, box), Strided::Within(out, box), in.element_bytes()});
    const auto meets = [&](const Window& other) { return Intersect(box, other).size() > 0; };
    if (std::ranges::any_of(disjoint, meets)) continue;
    disjoint.push_back(box);
    covered += box.size();
  }
  if (covered < out.size()) assemble.fill = 0;
  return assemble;
}

Rearrangement OfToPartial(const BoundNode& bound) {
  if (KeepsOperand(bound.node, bound.rank)) return {.moves = {PutUnchanged(bound)}};
  return {.fill = ReductionIdentity(bound.node.result()->layout()->reduction)};
}

using Rearranger = std::pair<std::string_view, Rearrangement (*)(const BoundNode&)>;

constexpr auto kRearrangers = std::to_array<Rearranger>({
    {"transpose", OfTranspose},
    {"broadcast", OfBroadcast},
    {"slice", OfSlice},
    {"slice_scatter", OfSliceScatter},
    {"concat", OfConcat},
    {"split", OfSplit},
    {"assemble", OfAssemble},
    {"to_partial", OfToPartial},
});

}  // namespace

Strided Strided::Within(const Window& held, const Window& box) {
  Strided place = Dense(held.shape);
  if (box.size() == 0) return place;
  for (size_t axis = 0; axis < held.shape.size(); ++axis) {
    place.first += (box.offset[axis] - held.offset[axis]) * place.strides[axis];
  }
  return place;
}

Rearrangement RearrangementOf(const BoundNode& bound) {
  for (const auto& [op, of] : kRearrangers) {
    if (bound.node.Is(op)) return of(bound);
  }
  LOG(FATAL) << bound.node.Describe() << " is no rearrangement";
}

}  // namespace weft::runtime
