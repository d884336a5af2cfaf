// A decoder-only language model as data: its sizes, a spec for each layer, and its weights' names.
// A family reads this from a Hugging Face config.json, and decoder.h turns it into a graph.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft {
class Tensor;
}

namespace weft::trainer {

enum class Activation : uint8_t { kGeluTanh, kGeluExact, kRelu, kSilu };

// One layer computes x += attention(norm(x)), and then x += mlp(norm(x)).
struct LayerSpec {
  bool fused_qkv = false;  // One matrix for all three. Needs as many key heads as query heads.
  bool qkv_bias = false;
  bool attention_output_bias = false;
  std::optional<int> rotation;   // An index into ModelConfig::rotations.
  double attention_scale = 1;    // Multiplies the scores.
  double attention_dropout = 0;  // On the probabilities.

  int64_t mlp_width = 0;
  bool gated_mlp = false;  // down(activation(gate(x)) * up(x)), or else down(activation(up(x))).
  bool mlp_bias = false;
  Activation activation = Activation::kSilu;

  double residual_dropout = 0;  // On the output of the attention block and of the MLP.
  // If set, the products read each of the layer's matrices through this, as quantization-aware
  // training needs. It keeps the shape.
  std::function<Tensor(Tensor)> transform_matrix;
};

// Rotary position embedding.
struct Rotation {
  // Radians per position, for each of the head_dim / 2 pairs of channels.
  std::vector<double> inverse_frequencies;
  double attention_scaling = 1;  // Multiplies the cosines and sines.
};

// The modules' names in `transformers`. A weight's name adds ".weight" or ".bias".
struct WeightNames {
  std::string embedding;
  std::string positions;
  std::string layers;  // Followed by a layer's number, and then by one of the next nine.
  std::string attention_norm, qkv, query, key, value, attention_output;
  std::string mlp_norm, gate, up, down;
  std::string final_norm;
  std::string head = "lm_head";
  // The layers' matrices are stored as [in, out], as Conv1D does, and not as Linear's [out, in].
  bool input_axis_first = false;
  // Ends of the names of stored tensors that are not weights, and that `transformers` ignores.
  std::vector<std::string> buffers;
};

struct ModelConfig {
  enum class Norm : uint8_t { kRms, kLayer };

  std::string model_type;
  int64_t vocab_size = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Divides `heads`.
  int64_t head_dim = 0;  // Need not be width / heads.
  int64_t max_positions = 0;
  bool learned_positions = false;  // They are a table, so `max_positions` is a hard limit.
  std::vector<Rotation> rotations;
  Norm norm = Norm::kRms;
  double norm_eps = 0;
  bool tied_embeddings = false;
  double embedding_dropout = 0;
  std::vector<LayerSpec> layers;  // At least one.
  WeightNames names;

  // Random weights have this standard deviation. For the last matrix of a block it is divided.
  double initializer_range = 0;
  double block_output_divisor = 1;

  // Only tokens within the vocabulary are kept.
  std::vector<int32_t> eos_tokens;
  // This row of the embedding starts at zero and gets no gradient from lookups.
  std::optional<int32_t> pad_token;

  // What the family adds to Fingerprint: each field that changes its arithmetic and is not there.
  Json::Object own_fingerprint;
};

// Calls the registered family that `model_type` names. Absent fields take the defaults of the
// `transformers` class. A field whose arithmetic Weft does not implement is refused by name.
absl::StatusOr<ModelConfig> ParseModelConfig(const Json& json);

// An object with a member for each setting that changes what the model computes from its weights,
// however config.json spells it. A setting that differs between layers is a list. Checkpoints store
// this, so a member must never change its name or meaning.
Json Fingerprint(const ModelConfig& config);

}  // namespace weft::trainer
