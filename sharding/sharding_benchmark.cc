// Completion and partitioning of a training step, against its number of nodes.
#include <memory>

#include "absl/strings/str_cat.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ops/ops.h"
#include "autograd/text/text.h"
#include "benchmark/benchmark.h"
#include "glog/logging.h"
#include "sharding/completion.h"
#include "sharding/partition.h"

namespace weft::sharding {
namespace {

constexpr int kNodesPerBlock = 16;  // With backward and the gradient norm.

std::unique_ptr<Graph> TensorParallelStep(int64_t blocks) {
  auto graph = std::make_unique<Graph>(Mesh({{"dp", 4}, {"tp", 8}}));
  Builder builder(graph.get());
  const auto mark = [&](Tensor x, std::string_view layout) {
    return Mark(x, ParseLayout(layout, graph->mesh()).value());
  };
  Tensor x = mark(builder.Input("x", F32({32, 2048, 1024})), "dp, _, _");
  for (int64_t block = 0; block < blocks; ++block) {
    const auto weight = [&](std::string_view name, ShapeView shape) {
      return builder.Parameter(absl::StrCat(name, block), F32(shape));
    };
    const Tensor normed = RmsNorm(x, weight("norm", {1024}), 1e-5);
    const Tensor hidden = Gelu(MatMul(normed, mark(weight("up", {1024, 4096}), "_, tp")), true);
    x = x + MatMul(hidden, weight("down", {4096, 1024}));
  }
  builder.Output("loss", Mean(x * x));
  CHECK(AddTrainingStep(*graph, {.clip_norm = 1}).ok());
  return graph;
}

void BM_CompleteAndPartition(benchmark::State& state) {
  const std::unique_ptr<Graph> step = TensorParallelStep(state.range(0) / kNodesPerBlock);
  std::unique_ptr<Graph> graph;
  for (auto _ : state) {
    state.PauseTiming();
    graph = step->Clone();
    state.ResumeTiming();
    CHECK(RunPasses({CompletionPass(), PartitionPass()}, *graph).ok());
  }
  state.counters["nodes"] = static_cast<double>(step->nodes().size());
  state.SetComplexityN(std::ssize(step->nodes()));
}
BENCHMARK(BM_CompleteAndPartition)
    ->Arg(10'000)
    ->Arg(100'000)
    ->Arg(1'000'000)
    ->Unit(benchmark::kMillisecond)
    ->Complexity();

}  // namespace
}  // namespace weft::sharding
