// Hugging Face model folders: config.json, weights in safetensors, and a tokenizer.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "trainer/io/json.h"
#include "trainer/io/safetensors.h"
#include "trainer/models/folder/model_config.h"

namespace weft::trainer {

// A vocabulary up to this size is taken to be the 256 bytes, with special tokens and padding.
inline constexpr int64_t kLargestByteVocabulary = 384;
// A field of config.json. If it is true, the model's tokens are bytes even with a larger
// vocabulary.
inline constexpr std::string_view kByteTokensField = "byte_tokens";

// Tensors go by the names that `transformers` gives the parameters of the causal language model,
// such as "transformer.h.0.ln_1.weight", however the files spell them. Thread-safe; copies share
// the open files.
class ModelFolder {
 public:
  // Takes only a folder; OpenModel in resolve.h takes hub names too.
  // Weights in a format or place that cannot be read are an error, unless `ignore_weights` is set.
  static absl::StatusOr<ModelFolder> Open(const std::string& path, bool ignore_weights = false);

  const std::string& path() const { return path_; }
  const ModelConfig& config() const { return config_; }
  const Json& config_json() const { return config_json_; }
  bool has_weights() const { return weights_ != nullptr; }
  bool has_tokenizer() const { return has_tokenizer_; }
  // Whether its config says that each byte of a text is a token.
  bool reads_bytes() const;

  // Fails if the folder has trained weights but no tokenizer, unless its tokens are bytes.
  absl::Status CheckTakesText() const;

  // Fails unless the weights hold this tensor, readable and of this shape.
  absl::Status CheckTensor(std::string_view name, ShapeView shape) const;

  // It is known even if the weights are ignored. If they have yet to be downloaded, it is the one
  // that config.json names.
  StoredType TypeOf(std::string_view name) const;

  // The stored tensors that are neither among `used` nor buffers that `transformers` ignores.
  std::vector<std::string> UnusedTensors(std::span<const NamedShape> used) const;

  // As SafetensorsReader::Read. An expert's matrix needs a `view`.
  absl::Status ReadTensor(std::string_view name, const Window& window, std::span<float> values,
                          std::optional<ShapeView> view = std::nullopt) const;

 private:
  ModelFolder() = default;

  absl::Status OpenWeights();
  void FindTypes();

  std::string path_;
  Json config_json_;
  ModelConfig config_;
  std::shared_ptr<const SafetensorsReader> weights_;
  std::shared_ptr<const SafetensorsReader> headers_;  // Set even if the weights are ignored.
  StoredType declared_type_ = StoredType::kFloat32;
  bool has_tokenizer_ = false;
};

}  // namespace weft::trainer
