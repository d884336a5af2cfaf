#include "trainer/planner/page/terms.h"

#include <initializer_list>
#include <utility>

namespace weft::trainer {
namespace {

Html Definitions(std::initializer_list<std::pair<const char*, const char*>> terms) {
  Html list;
  for (const auto& [term, meaning] : terms)
    list += Div("term", Html::Element("dt", {}, term) + Html::Element("dd", {}, meaning));
  return Html::Element("dl", {}, list);
}

}  // namespace

Html OverviewTerms() {
  return Definitions({
      {"step", "One batch forward and backward, and one update of the weights."},
      {"rank", "One worker: a GPU, or a share of a CPU's cores."},
      {"MFU",
       "The arithmetic that the model needs, as a share of the devices' peak. Recomputing does "
       "not count."},
      {"GPU-hours", "The run's time, times its number of GPUs."},
      {"checkpoint", "The weights and the optimizer's state, which a run saves to resume from."},
      {"recomputed", "Dropped after forward to save memory, and computed again in backward."},
      {"compute", "Time in which a rank runs kernels."},
      {"exposed communication",
       "Time that compute loses to transfers. The rest of them is hidden."},
      {"pipeline bubble", "Time in which a stage waits for another stage."},
  });
}

Html LayoutTerms() {
  return Definitions({
      {"dp", "Data parallelism: ranks share out the batch."},
      {"tp", "Tensor parallelism: ranks share out each layer's heads and hidden units."},
      {"sp",
       "Sequence parallelism: between a layer's blocks, the tp ranks share out the tokens too."},
      {"cp", "Context parallelism: ranks share out each sequence."},
      {"pp", "Pipeline parallelism: ranks share out the layers, as stages."},
      {"ep", "Expert parallelism: ranks share out each layer's experts."},
      {"zero",
       "What the dp and cp ranks share out instead of copying: 1 the optimizer's state, 2 the "
       "gradients too, 3 the weights too."},
      {"in groups of", "zero shares out within groups of that many ranks. Each group has a copy."},
      {"offload", "What is kept outside the device's memory until it is needed."},
      {"microbatch", "A part of the batch that goes through the model by itself."},
      {"schedule",
       "The order in which stages take microbatches, such as 1f1b. With chunks, a rank has "
       "several stages."},
  });
}

Html TransferTerms() {
  return Definitions({
      {"forward, backward", "Computing the loss, and then its gradients."},
      {"weight gradients", "The part of backward that no other stage waits for."},
      {"update", "The optimizer's change to the weights."},
      {"all-reduce", "Every rank gets the sum of all ranks' tensors."},
      {"all-gather", "Every rank gets all ranks' pieces of a tensor."},
      {"reduce-scatter", "Each rank gets one piece of the sum."},
      {"all-to-all", "Every rank sends a different piece to each of the others."},
      {"send", "A tensor passes to another stage."},
      {"permute", "Each rank passes a piece to its neighbour in a ring."},
      {"zigzag", "The cp ranks trade positions, so that each has as much attention to compute."},
      {"dispatch, combine", "Tokens go to the ranks that hold their experts, and come back."},
  });
}

Html MemoryTerms() {
  return Definitions({
      {"arena",
       "The one block of memory that a rank takes at launch. It holds the rest, with some gaps."},
      {"parameters",
       "The rank's shards of the weights, with any copies that it keeps in bfloat16."},
      {"gradients", "Those of the weights, from backward until the update."},
      {"optimizer", "Its state, such as AdamW's two moments."},
      {"activations", "What forward keeps for backward, and the values that are in use."},
      {"buffers", "Gathered or cast copies of weights, the batch, and kernels' workspaces."},
  });
}

}  // namespace weft::trainer
