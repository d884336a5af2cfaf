#include "trainer/importer/patterns/patterns.h"

#include "autograd/base/status.h"
#include "autograd/ops/huge_masks.h"
#include "autograd/passes/cleanup.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {

absl::Status RewritePatterns(Graph& graph) {
  // Real models need about ten. Stopping early would only leave a slower graph.
  constexpr int kMostRounds = 40;
  const auto sweep = [](auto& rewrite) {
    return [&rewrite](Graph& each) { return RewriteNodes(each, rewrite); };
  };
  // Layers that spell the same constant are merged before it is folded, so that it is folded once.
  const std::vector<Pass> simplify = {{"simplify-algebra", sweep(SimplifyAlgebra)},
                                      CommonSubexpressionPass(),
                                      {"fold-constants", sweep(FoldConstants)},
                                      DeadCodePass(),
                                      {"sink-transposes", sweep(SinkTransposes)},
                                      {"sink-flattening", sweep(SinkFlattening)},
                                      DeadCodePass()};
  WEFT_RETURN_IF_ERROR(RewriteNodes(graph, GuardHiddenRows).status());
  // Recognize attention that is written as products and a softmax first. Sinking transposes would
  // break up that pattern.
  WEFT_RETURN_IF_ERROR(RewriteNodes(graph, RecognizeAttention).status());
  const std::vector<Pass> recognize = {{"recognize-layers", RecognizeLayers},
                                       {"simplify-attention", SimplifyAttention}};
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    WEFT_ASSIGN_OR_RETURN(changed, RunPasses(simplify, graph));
    if (changed) continue;
    WEFT_ASSIGN_OR_RETURN(changed, RunPasses(recognize, graph));
  }
  // Last, since SimplifyAttention cannot read a guarded mask. Layers that share a bias get
  // identical guards, which are then merged.
  const std::vector<Pass> guard = {{"guard-huge-biases", sweep(autograd::GuardHugeBias)},
                                   CommonSubexpressionPass(),
                                   DeadCodePass()};
  return RunPasses(guard, graph).status();
}

}  // namespace weft::trainer
