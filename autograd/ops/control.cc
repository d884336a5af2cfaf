// The bounded loop. Its regions are a condition and a body, each taking the whole state.
#include <algorithm>
#include <memory>
#include <utility>

#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

constexpr int64_t kMaxTrips = 100'000;
constexpr size_t kMaxUnrolledNodes = 2'000'000;  // Nested loops multiply.

ResultTypes InferWhile(const Node& node) {
  const int64_t trips = node.attr<int64_t>("max_trips");
  if (trips < 0 || trips > kMaxTrips)
    return InvalidArgument("max_trips must be from 0 to ", kMaxTrips);
  const auto is_state = [&](absl::Span<Value* const> values) {
    return std::ranges::equal(values, node.operands(), {}, &Value::type, &Value::type);
  };
  const Graph& condition = *node.regions()[0];
  const Graph& body = *node.regions()[1];
  if (!is_state(condition.inputs()) || !is_state(body.inputs()) || !is_state(body.outputs())) {
    return InvalidArgument("both regions must take the operands' types, and the body return them");
  }
  if (condition.outputs().size() != 1 ||
      condition.outputs()[0]->type() != TensorType{DType::kBool, {}}) {
    return InvalidArgument("the condition must return one bool[]");
  }
  return SameAsOperands(node);
}

// Unrolls all `max_trips` trips; those after the condition fails change nothing. So memory, order
// and collectives are static, and every rank agrees on them.
Tensors Unroll(Builder& builder, const Node& node, Operands initial) {
  const Graph& body = *node.regions()[1];
  Tensors state(initial.begin(), initial.end());
  for (int64_t trip = 0; trip < node.attr<int64_t>("max_trips"); ++trip) {
    if (builder.graph().nodes().size() > kMaxUnrolledNodes) {
      builder.Fail(
          InvalidArgument("unrolled, the loops have more than ", kMaxUnrolledNodes, " nodes"));
      break;
    }
    const Tensor running = builder.Inline(*node.regions()[0], state)[0];
    // A trip that should not run may produce NaN. Guarding its inputs keeps that out of gradients.
    Tensors guarded = state;
    for (Tensor& x : guarded) {
      if (IsFloat(x.dtype())) x = Where(running, x, StopGradient(x));
    }
    const Tensors next = builder.Inline(body, guarded);
    for (size_t i = 0; i < state.size(); ++i) {
      if (body.outputs()[i] != body.inputs()[i]) state[i] = Where(running, next[i], state[i]);
    }
  }
  return state;
}

const OpRegistration kWhile({
    .name = "while",
    .min_operands = 1,
    .max_operands = OpDef::kAny,
    .attributes = {Required<int64_t>("max_trips")},
    .regions = 2,
    .infer = InferWhile,
    .decompose = Unroll,
});

std::unique_ptr<Graph> BuildRegion(Operands state, absl::FunctionRef<Tensors(Operands)> build) {
  Builder& outer = state[0].builder();
  auto region = std::make_unique<Graph>(outer.graph().mesh());
  Builder builder(region.get());
  Tensors inputs;
  for (const Tensor x : state)
    inputs.push_back(builder.Input(absl::StrCat("in", inputs.size()), x.type()));
  for (const Tensor y : build(inputs))
    builder.Output(absl::StrCat("out", region->outputs().size()), y);
  if (region->FindInput(Builder::kRandomKey) != nullptr) {
    builder.Fail(InvalidArgument("a loop cannot draw random values: draw them outside it"));
  }
  outer.Fail(WithContext(builder.status(), "in a while loop"));
  return region;
}

}  // namespace
}  // namespace weft::autograd

namespace weft {

std::vector<Tensor> While(autograd::Operands state, int64_t max_trips,
                          absl::FunctionRef<Tensor(autograd::Operands)> condition,
                          absl::FunctionRef<std::vector<Tensor>(autograd::Operands)> body) {
  if (state.empty()) return {};
  std::vector<std::unique_ptr<Graph>> regions;
  regions.push_back(autograd::BuildRegion(
      state, [&](autograd::Operands x) { return std::vector<Tensor>{condition(x)}; }));
  regions.push_back(autograd::BuildRegion(state, body));
  return state[0].builder().MultiOp("while", state, {{"max_trips", max_trips}}, state.size(),
                                    std::move(regions));
}

}  // namespace weft
