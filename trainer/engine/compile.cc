#include "trainer/engine/compile.h"

#include "autograd/base/status.h"
#include "autograd/ir/verifier.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/decompose.h"
#include "autograd/passes/fuse.h"
#include "pipeline/microbatches.h"
#include "runtime/cpu/device.h"
#include "sharding/completion.h"
#include "sharding/partition.h"
#include "sharding/rules/rule.h"

namespace weft {

std::vector<Pass> LoweringPasses(const CompileOptions& options) {
  return {
      DeadCodePass(),
      DecomposePass(
          [](const Node& node) { return HasShardingRule(node.op()) && HasCpuKernel(node); }),
      CommonSubexpressionPass(),
      DeadCodePass(),
      DataParallelPass(),
      SplitMicrobatchesPass(options.microbatches),
      CompletionPass(options.notes),
      PartitionPass(options.notes),
      ChunkLossPass(options.loss_chunking),
      UnrollMicrobatchesPass(),
      FusePass(),
      DeadCodePass(),
      OverlapPass(options.least_overlapped_bytes),
  };
}

absl::Status Compile(Graph& graph, const CompileOptions& options) {
  WEFT_RETURN_IF_ERROR(Verify(graph));
  if (options.training) WEFT_RETURN_IF_ERROR(AddTrainingStep(graph, *options.training));
  if (options.passes.observer)
    WEFT_RETURN_IF_ERROR(options.passes.observer("differentiate", graph));
  WEFT_RETURN_IF_ERROR(RunPasses(LoweringPasses(options), graph, options.passes).status());
  return Verify(graph);
}

}  // namespace weft
