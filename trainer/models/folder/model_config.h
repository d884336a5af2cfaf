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

// What a norm on the queries and on the keys, before their rotation, takes its mean over.
enum class QkNorm : uint8_t { kNone, kEachHead, kAllHeads };

// A layer adds two blocks to the residual stream in turn: attention, and then an MLP.
struct LayerSpec {
  bool norm_before_blocks = true;
  bool norm_after_blocks = false;  // Before the block's result is added.

  bool fused_qkv = false;  // One matrix holds the queries, the keys and the values, in that order.
  bool qkv_bias = false;
  bool attention_output_bias = false;
  QkNorm qk_norm = QkNorm::kNone;
  std::optional<int> rotation;    // An index into ModelConfig::rotations.
  int64_t window = 0;             // If not 0, a token sees only this many: itself and those before.
  double attention_scale = 1;     // Multiplies the scores.
  double attention_soft_cap = 0;  // If not 0, a score s becomes cap * tanh(s / cap).
  double attention_dropout = 0;   // On the probabilities.
  double qkv_clip = 0;  // If not 0, queries, keys and values are clamped to this, after any norm.

  int64_t mlp_width = 0;
  bool gated_mlp = false;  // down(activation(gate(x)) * up(x)), or else down(activation(up(x))).
  bool fused_gate_up = false;  // One matrix holds the gate, and then up.
  bool mlp_bias = false;
  Activation activation = Activation::kSilu;

  // If not 0, the layer is sparse: it has this many gated MLPs with SiLU, each of `mlp_width`, and
  // a router picks some of them for each token.
  int64_t experts = 0;
  int64_t experts_per_token = 0;
  bool normalizes_picks = false;  // A token's weights are scaled to add up to 1.

  double residual_dropout = 0;  // On the output of the attention block and of the MLP.
  // If set, the products read each of the layer's matrices through this, as quantization-aware
  // training needs. It keeps the shape.
  std::function<Tensor(Tensor)> transform_matrix;
};

// Rotary position embedding.
struct Rotation {
  // LongRoPE's frequencies for every position of a text that has more than `above` tokens.
  struct LongText {
    int64_t above;
    std::vector<double> inverse_frequencies;
  };

  // Radians per position, for each pair of channels. A head's channels past those are not turned.
  std::vector<double> inverse_frequencies;
  double attention_scaling = 1;  // Multiplies the cosines and sines.
  std::optional<LongText> long_text;
};

// The modules' names in `transformers`. A weight's name adds ".weight" or ".bias".
struct WeightNames {
  std::string embedding;
  std::string positions;
  std::string layers;  // Followed by a layer's number, and then by a name from the next four lines.
  std::string attention_norm, qkv, query, key, value, query_norm, key_norm, attention_output;
  std::string mlp_norm, gate_up, gate, up, down;
  std::string attention_output_norm, mlp_output_norm;
  std::string router, experts;
  std::string expert_gate, expert_up, expert_down;  // These follow `experts` and a number.
  std::string final_norm;
  std::string head = "lm_head";
  // The layers' matrices are stored as [in, out], as Conv1D does, and not as Linear's [out, in].
  bool input_axis_first = false;
  // Ends of the names of stored tensors that are not weights, and that `transformers` ignores.
  std::vector<std::string> buffers;
};

struct ModelConfig {
  // kRmsPlusOne multiplies by 1 + weight, so its weights start at 0.
  enum class Norm : uint8_t { kRms, kRmsPlusOne, kLayer };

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
  double embedding_scale = 1;
  double embedding_dropout = 0;
  double logit_soft_cap = 0;      // As LayerSpec::attention_soft_cap.
  std::vector<LayerSpec> layers;  // At least one.
  WeightNames names;
  double balance_weight = 0;  // Of the sparse layers' balance loss.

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

// In a sparse layer. 0 for a dense model.
int64_t CountExperts(const ModelConfig& config);

// Calls the registered family that `model_type` names. Absent fields take the defaults of the
// `transformers` class. A field whose arithmetic Weft does not implement is refused by name.
// `dropout`, if set, takes the place of each dropout rate that the family has.
absl::StatusOr<ModelConfig> ParseModelConfig(const Json& json,
                                             std::optional<double> dropout = std::nullopt);

// An object with a member for each setting that changes what the model computes from its weights,
// however config.json spells it. A setting that differs between layers is a list. Checkpoints store
// this, so a member must never change its name or meaning.
Json Fingerprint(const ModelConfig& config);

}  // namespace weft::trainer
