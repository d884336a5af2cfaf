#include "autograd/reference/compare.h"

#include <utility>

#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "autograd/ops/element.h"

namespace weft {
namespace {

double RandomElement(const Value& input, uint32_t bits) {
  if (input.dtype() == DType::kBool) return bits % 2;
  if (input.dtype() == DType::kI32) return input.rank() == 0 ? bits % 4 + 1 : bits % 6 - 1.0;
  const bool positive = input.name().starts_with("positive") || input.name().ends_with("variance");
  return RoundTo(input.dtype(),
                 (UnitUniform(bits) + 0.25F) * (positive || bits % 2 == 0 ? 1.0F : -1.0F));
}

}  // namespace

absl::Status RunAndCompare(absl::Span<const Pass> passes, Graph& graph, const Literals& inputs) {
  WEFT_ASSIGN_OR_RETURN(const Evaluation expected, Interpret(graph, inputs));
  const auto compare = [&](std::string_view, const Graph& changed) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const Evaluation actual, Interpret(changed, inputs));
    return CheckClose(expected, actual, kPassTolerance);
  };
  return RunPasses(passes, graph, {.verify = true, .observer = compare}).status();
}

Literals RandomInputs(const Graph& graph, uint64_t seed) {
  Literals inputs;
  for (const Value* input : graph.inputs()) {
    const RandomStream stream(seed, 0, StableHash(input->name()));
    Literal literal(Window::Whole(input->shape()));
    for (int64_t i = 0; i < literal.size(); ++i) literal[i] = RandomElement(*input, stream[i]);
    inputs[input->name()] = std::move(literal);
  }
  return inputs;
}

}  // namespace weft
