// GPT-2, Llama and Qwen2 as graphs, written for one device.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "trainer/models/folder/model_config.h"

namespace weft {

// In the graph a weight has its real factors, such as [key head, group, lane, width], so that an
// uneven split falls between heads. Its elements are in the same order as in Hugging Face's shape.
struct WeightInfo {
  Shape stored_shape;
  // At random start: normal around `mean`, but for one row of zeros.
  float mean = 0;
  double stddev = 0;
  std::optional<int64_t> zero_row;
};

struct LanguageModel {
  static constexpr std::string_view kTokens = "tokens";      // i32[batch, seq_len]
  static constexpr std::string_view kTargets = "targets";    // Likewise; negative is not scored.
  static constexpr std::string_view kPosition = "position";  // i32[1]
  // i32[batch, seq_len], if rows are packed: where the row of each token starts.
  static constexpr std::string_view kRowStarts = "row_starts";
  static constexpr std::string_view kLoss = "loss";
  static constexpr std::string_view kLogits = "logits";  // f32[1, 1, vocabulary]

  std::unique_ptr<Graph> graph;
  // Parameters have the names that `transformers` gives them.
  std::map<std::string, WeightInfo, std::less<>> weights;
};

// How many ranks share the batch, the sequence, and each layer's heads and hidden units.
struct ModelLayout {
  int64_t dp = 1;
  int64_t cp = 1;
  int64_t tp = 1;
  // Between a layer's blocks, split the sequence over tp too.
  bool sequence_parallel = false;
};

// Tokens and targets to the mean loss, on a mesh with the axes dp, cp and tp. With `packed`, a
// sequence holds several rows, and each is treated as if it stood alone.
absl::StatusOr<LanguageModel> BuildTrainingModel(const ModelConfig& config, int64_t batch,
                                                 int64_t seq_len, const ModelLayout& layout = {},
                                                 bool packed = false);

// One token at a position below `context` to the next one's logits. Keys and values of earlier
// positions are state, which each step updates.
absl::StatusOr<LanguageModel> BuildDecodingModel(const ModelConfig& config, int64_t context);

}  // namespace weft
