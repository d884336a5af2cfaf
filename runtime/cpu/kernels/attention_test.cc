// Attention and its gradients against the interpreter, over several panels with ragged edges.
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/gradient/gradient.h"
#include "autograd/ops/huge_masks.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/op_graphs.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu_backend.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

constexpr int64_t kQueries = 37;
constexpr int64_t kKeys = 107;

// first, first + step, ... modulo `limit`.
Tensor Stepping(Builder& builder, const Shape& shape, int64_t first, int64_t step, int64_t limit) {
  std::vector<double> values(NumElements(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = static_cast<double>((first + (i * step)) % limit);
  return Constant(builder, I32(shape), values);
}

void CheckMask(std::string_view name, const std::function<AttentionOptions(Builder&)>& mask) {
  SCOPED_TRACE(name);
  Graph graph;
  Builder builder(&graph);
  std::vector trained = {builder.Input("q", F32({2, kQueries, 2, 2, 5})),
                         builder.Input("k", F32({2, kKeys, 2, 5})),
                         builder.Input("v", F32({2, kKeys, 2, 5}))};
  AttentionOptions options = mask(builder);
  options.scale = 0.4;
  if (options.bias) trained.push_back(options.bias);
  const Tensor out = autograd::UnguardedAttention(
      trained[0], trained[1], trained[2], Stepping(builder, {kQueries}, 0, 3, kKeys), options);
  builder.Output("out", out);
  for (const Tensor gradient : Gradients(Sum(out * builder.Input("d_out", out.type())), trained))
    builder.Output(absl::StrCat("gradient", graph.outputs().size()), gradient);
  ASSERT_OK(builder.status());
  for (const Node& node : graph.nodes()) ASSERT_TRUE(HasCpuKernel(node)) << node.Describe();
  EXPECT_OK(CheckAgainstInterpreter(graph, RandomInputs(graph, 1), 3));
  const auto narrow = autograd::BFloat16Graph({"mask", ToText(graph)}, HasCpuKernel);
  EXPECT_OK(CheckAgainstInterpreter(*narrow, RandomInputs(*narrow, 2), 1,
                                    autograd::kBFloat16CaseTolerance));
}

TEST(AttentionKernels, TakeEveryKindOfMask) {
  CheckMask("window", [](Builder&) -> AttentionOptions { return {.window = 20, .soft_cap = 1}; });
  CheckMask("padding", [](Builder& b) -> AttentionOptions {
    return {.last_keys = Constant(b, I32({2, 1}), {-1, 99}), .causal = false};
  });
  CheckMask("bias", [](Builder& b) -> AttentionOptions {
    return {.causal = false, .bias = b.Input("bias", F32({2, 2, kQueries, kKeys}))};
  });
  CheckMask("everything", [](Builder& b) -> AttentionOptions {
    return {.dropout = 0.2,
            .first_keys = Stepping(b, {2, kQueries}, 0, 7, 40),
            .last_keys = Stepping(b, {2, kQueries}, 50, 11, kKeys),
            .window = 70,
            .soft_cap = 3,
            .bias = b.Input("bias", F32({2, 1, 1, 1, kKeys})),
            .key_positions = Stepping(b, {kKeys}, 5, 13, kKeys)};
  });
}

}  // namespace
}  // namespace weft::runtime
