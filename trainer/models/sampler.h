// Generates tokens from a language model, one at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "trainer/engine/options.h"
#include "trainer/models/folder/model_folder.h"

namespace weft::trainer {

struct SamplingOptions {
  int64_t max_tokens = 200;
  double temperature = 0.8;  // 0: always the likeliest token.
  int64_t top_k = 0;         // 0: all tokens.
  uint64_t seed = 0;
  DeviceKind device = DeviceKind::kAuto;
  std::function<bool()> has_ended = [] { return false; };  // Asked after each new token.
  // Tokens from this one on stand for no text, so they are never picked, except for end tokens.
  int32_t first_unused_token = std::numeric_limits<int32_t>::max();
  std::vector<int32_t> end_tokens;  // Besides those of config.json.
  std::string adapter;              // A PEFT folder, or empty.
  // Of the top_k, only the fewest likeliest tokens that together have this probability.
  double top_p = 1;
};

// Calls `emit` for each new token, and stops early at an end-of-text token. When the model's
// positions run out, it goes on from the newer half of the text.
absl::Status Sample(const ModelFolder& folder, std::vector<int32_t> prompt,
                    const SamplingOptions& options, absl::FunctionRef<void(int32_t)> emit);

// The token that `uniform`, in [0, 1), picks. Fails if the logits are not numbers.
absl::StatusOr<int32_t> PickToken(std::span<const float> logits, const SamplingOptions& options,
                                  double uniform);

}  // namespace weft::trainer
