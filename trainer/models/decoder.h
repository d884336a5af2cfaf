// The one decoder-only transformer. It builds any family's graph from the family's ModelConfig,
// written as for one device and marked for dp, cp, tp and ep.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/models/model.h"

namespace weft::trainer {

struct LanguageModel : Model {
  static constexpr std::string_view kTokens = "tokens";      // i32[batch, seq_len]
  static constexpr std::string_view kTargets = "targets";    // Likewise; negative is not scored.
  static constexpr std::string_view kPosition = "position";  // i32[1]
  static constexpr std::string_view kLength = "length";  // i32[1]: the tokens in the text so far.
  // i32[batch, seq_len], if rows are packed: where the row of each token starts.
  static constexpr std::string_view kRowStarts = "row_starts";
  // i32[batch], if the model has experts: the tokens of each sequence before its padding.
  static constexpr std::string_view kSequenceLengths = "sequence_lengths";
  static constexpr std::string_view kLogits = "logits";  // f32[1, 1, vocabulary]
};

// From tokens and targets to the mean loss, on a mesh with the axes dp, cp and tp. With `packed`, a
// sequence holds several rows, and each is treated as if it stood alone.
absl::StatusOr<LanguageModel> BuildTrainingModel(const ModelConfig& config, int64_t batch,
                                                 int64_t seq_len, const ModelLayout& layout = {},
                                                 bool packed = false);

// From one token, at a position below `context`, to the next token's logits. The keys and values of
// earlier positions are state (the KV cache), which each step updates.
absl::StatusOr<LanguageModel> BuildDecodingModel(const ModelConfig& config, int64_t context);

// Whether a text that has just grown to `length` must be fed again from its start. LongRoPE then
// turns the earlier keys by other angles.
bool CacheIsStaleAt(const ModelConfig& config, int64_t length);

}  // namespace weft::trainer
