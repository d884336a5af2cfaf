// A graph that `weft train` can train, with what the trainer needs to know about its weights.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "trainer/io/safetensors.h"

namespace weft::trainer {

// In the graph a weight may have more axes than in its file, such as [key head, group, channel,
// width], so that an uneven split falls between heads. Its elements are in the same order.
struct WeightInfo {
  Shape stored_shape;
  // Random first values are normal around `mean`, except that `zero_row` is all zeros.
  float mean = 0;
  double stddev = 0;
  std::optional<int64_t> zero_row;
  bool is_hidden_matrix = false;  // A matrix inside a layer: not an embedding, nor the head.
  StoredType stored_type = StoredType::kFloat32;
  // For an embedding that is the head too: the name of the head's weight.
  std::string tied_head;
  // LoRA adds two kinds of weight: adapters, and an untied head, which starts as the embedding.
  bool is_adapter = false;
  std::string copy_of;
  // Set under LoRA: whether it is trained, and goes into the adapter's folder.
  std::optional<bool> lora_trains;

  bool is_frozen = false;  // Whatever model.freeze says.
  bool is_new = false;     // A program's weight that model.weights lacks, such as a new head's.
  // Its first axis counts a layer's experts. The files have a tensor for each: see StoredTensorsOf.
  bool stacks_experts = false;

  bool is_in_source() const { return !is_adapter && copy_of.empty(); }
};

struct Model {
  static constexpr std::string_view kLoss = "loss";
  // A mixture of experts has these outputs too. The objective is the loss plus the weighted
  // balance loss, and the load is the busiest expert's tokens over its layer's mean.
  static constexpr std::string_view kObjective = "objective";
  static constexpr std::string_view kBalanceLoss = "balance_loss";
  static constexpr std::string_view kExpertLoad = "expert_load";

  // The output that training minimises.
  std::string_view objective() const { return balance_weight > 0 ? kObjective : kLoss; }

  std::unique_ptr<Graph> graph;
  // By the parameters' names, which are those of the files that they are read from and exported to.
  std::map<std::string, WeightInfo, std::less<>> weights;
  // A program's export also has these parts of the graph's state, and has each tied tensor under
  // all its names. `tied_names` maps the further names to the first.
  std::vector<NamedShape> buffers;
  std::map<std::string, std::string, std::less<>> tied_names;
  std::optional<double> balance_weight;  // Set for a mixture of experts.
};

// How many ranks share the batch, the sequence, and each layer's heads and hidden units.
struct ModelLayout {
  int64_t dp = 1;
  int64_t cp = 1;
  int64_t tp = 1;
  // Between a layer's blocks, split the sequence over tp too.
  bool sequence_parallel = false;
  // How many of the dp * cp ranks share out each layer's experts.
  int64_t ep = 1;
};

}  // namespace weft::trainer
