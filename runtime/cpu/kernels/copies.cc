// Ops that only move elements about within a rank.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "autograd/ir/collectives.h"
#include "autograd/ops/shapes.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/loops.h"

namespace weft {
namespace {

struct Move {
  int operand;
  int result;
  BoxCopy copy;
};

// A move whose operand and result are the same memory has been made already.
void RunMoves(const std::vector<Move>& moves, const KernelCall& call) {
  for (const auto& [operand, result, copy] : moves) {
    if (call.operands[operand] == call.results[result]) continue;
    copy.Run(call.pool, call.operands[operand], call.results[result]);
  }
}

Kernel Moves(std::vector<Move> moves) {
  return Kernel([moves = std::move(moves)](const KernelCall& call) { RunMoves(moves, call); });
}

// Fills a whole result from the places `from` in the first operand.
Move Take(const KernelSetup& setup, const Strided& from, int result = 0) {
  const ShardType& out = setup.result(result);
  return {0, result, BoxCopy(out.shape, from, Strided::Dense(out.shape), out.element_bytes())};
}

// Spreads a whole operand over the places `to` in the first result.
Move Put(const KernelSetup& setup, int operand, const Strided& to) {
  const ShardType& in = setup.operand(operand);
  return {operand, 0, BoxCopy(in.shape, Strided::Dense(in.shape), to, in.element_bytes())};
}

Move PutUnchanged(const KernelSetup& setup) {
  return Put(setup, 0, Strided::Dense(setup.operand(0).shape));
}

Strided Along(ShapeView whole, int axis, int64_t begin, int64_t step = 1) {
  Strided places = Strided::Dense(whole);
  places.first = begin * places.strides[axis];
  places.strides[axis] *= step;
  return places;
}

Strided Sliced(const KernelSetup& setup) {
  const SliceRange range = SliceRangeOf(setup.node);
  return Along(setup.operand(0).shape, range.axis, range.begin, range.step);
}

int AxisOf(const Node& node) {
  return WrapAxis(node.attr<int64_t>("axis"), node.operand(0)->rank());
}

Kernel PrepareTranspose(const KernelSetup& setup) {
  const Shape strides = RowMajorStrides(setup.operand(0).shape);
  Strided from;
  for (const int64_t axis : setup.node.attr<Shape>("permutation")) {
    from.strides.push_back(strides[WrapAxis(axis, static_cast<int>(strides.size()))]);
  }
  return Moves({Take(setup, from)});
}

Kernel PrepareBroadcast(const KernelSetup& setup) {
  return Moves(
      {Take(setup, {BroadcastStrides(setup.operand(0).shape, setup.result().shape.size())})});
}

Kernel PrepareSlice(const KernelSetup& setup) { return Moves({Take(setup, Sliced(setup))}); }

Kernel PrepareSliceScatter(const KernelSetup& setup) {
  return Moves({PutUnchanged(setup), Put(setup, 1, Sliced(setup))});
}

Kernel PrepareConcat(const KernelSetup& setup) {
  const int axis = AxisOf(setup.node);
  std::vector<Move> moves;
  int64_t begin = 0;
  for (int i = 0; i < setup.node.num_operands(); ++i) {
    moves.push_back(Put(setup, i, Along(setup.result().shape, axis, begin)));
    begin += setup.operand(i).shape[axis];
  }
  return Moves(std::move(moves));
}

Kernel PrepareSplit(const KernelSetup& setup) {
  const int axis = AxisOf(setup.node);
  std::vector<Move> moves;
  int64_t begin = 0;
  for (int i = 0; i < setup.node.num_results(); ++i) {
    moves.push_back(Take(setup, Along(setup.operand(0).shape, axis, begin), i));
    begin += setup.result(i).shape[axis];
  }
  return Moves(std::move(moves));
}

// Whether each element of the result lies in exactly one operand.
bool OperandsTileResult(const KernelSetup& setup) {
  std::vector<Window> boxes;
  int64_t covered = 0;
  for (const ShardType& operand : setup.operands) {
    const Window box = Intersect(operand, setup.result());
    const auto meets = [&](const Window& other) { return Intersect(box, other).size() > 0; };
    if (std::ranges::any_of(boxes, meets)) return false;
    covered += box.size();
    boxes.push_back(box);
  }
  return covered == setup.result().size();
}

Kernel PrepareAssemble(const KernelSetup& setup) {
  const ShardType& out = setup.result();
  std::vector<Move> moves;
  moves.reserve(setup.operands.size());
  for (int i = 0; i < setup.node.num_operands(); ++i) {
    moves.push_back({i, 0, BoxCopy::Shared(setup.operand(i), out, out.element_bytes())});
  }
  if (OperandsTileResult(setup)) return Moves(std::move(moves));
  return Kernel([moves, bytes = out.size() * out.element_bytes()](const KernelCall& call) {
    std::memset(call.results[0], 0, bytes);
    RunMoves(moves, call);
  });
}

Kernel PrepareToPartial(const KernelSetup& setup) {
  if (KeepsOperand(setup.node, setup.rank)) return Moves({PutUnchanged(setup)});
  const double identity = ReductionIdentity(setup.node.result()->layout()->reduction);
  return Kernel([identity, dtype = setup.result().dtype, count = setup.result().size()](
                    const KernelCall& call) { FillWith(dtype, identity, count, call.results[0]); });
}

KernelRegistration Register(std::string op, Kernel (*prepare)(const KernelSetup&)) {
  return KernelRegistration({.op = std::move(op), .prepare = prepare, .handles_bf16 = true});
}

const std::array kCopies = {
    Register("transpose", PrepareTranspose), Register("broadcast", PrepareBroadcast),
    Register("slice", PrepareSlice),         Register("slice_scatter", PrepareSliceScatter),
    Register("concat", PrepareConcat),       Register("split", PrepareSplit),
    Register("assemble", PrepareAssemble),   Register("to_partial", PrepareToPartial),
};

}  // namespace
}  // namespace weft
