// Elementwise ops, with broadcasting.
#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <utility>

#include "autograd/ops/shapes.h"
#include "runtime/cuda/general/binding.h"
#include "runtime/cuda/general/maps.h"

namespace weft::runtime::cuda {
namespace {

Kernel PrepareMap(MapOp op, const BoundNode& bound) {
  const Shape& shape = bound.result().shape;
  std::array<Shape, kMaxMapOperands> strides;
  strides.fill(Shape(shape.size(), 0));
  std::array<Element, kMaxMapOperands> elements = {};
  for (int i = 0; i < bound.node.num_operands(); ++i) {
    strides[i] = BroadcastStrides(bound.operand(i).shape, shape.size());
    elements[i] = ElementOf(bound.operand(i));
  }
  const double rate = op == MapOp::kDropoutKeeps ? bound.node.attr<double>(kDropoutRate) : 0;
  const Map map = {op, Walk<kMaxMapOperands>(shape, {strides[0], strides[1], strides[2]}), elements,
                   ElementOf(bound.result()), static_cast<float>(rate)};
  return {[map](const KernelCall& call) {
    return ToStatus(LaunchMap(call.stream, map, {call.operand(0), call.operand(1), call.operand(2)},
                              call.result()));
  }};
}

KernelRegistration Register(std::string name, MapOp op) {
  return RegisterStrided(std::move(name), std::bind_front(PrepareMap, op));
}

const std::array kMaps = {
    Register("cast", MapOp::kCast),
    Register("neg", MapOp::kNeg),
    Register("abs", MapOp::kAbs),
    Register("reciprocal", MapOp::kReciprocal),
    Register("sqrt", MapOp::kSqrt),
    Register("rsqrt", MapOp::kRsqrt),
    Register("exp", MapOp::kExp),
    Register("log", MapOp::kLog),
    Register("sin", MapOp::kSin),
    Register("cos", MapOp::kCos),
    Register("tanh", MapOp::kTanh),
    Register("sigmoid", MapOp::kSigmoid),
    Register("erf", MapOp::kErf),
    Register("add", MapOp::kAdd),
    Register("sub", MapOp::kSub),
    Register("mul", MapOp::kMul),
    Register("div", MapOp::kDiv),
    Register("pow", MapOp::kPow),
    Register("maximum", MapOp::kMaximum),
    Register("minimum", MapOp::kMinimum),
    Register("log_add_exp", MapOp::kLogAddExp),
    Register("equal", MapOp::kEqual),
    Register("less", MapOp::kLess),
    Register("less_equal", MapOp::kLessEqual),
    Register("and", MapOp::kAnd),
    Register("not", MapOp::kNot),
    Register("where", MapOp::kWhere),
    Register("dropout_keeps", MapOp::kDropoutKeeps),
};

}  // namespace
}  // namespace weft::runtime::cuda
