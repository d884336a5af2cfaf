// Reads which layers attend only to a sliding window, and how wide that is.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "trainer/models/folder/family.h"

namespace weft::trainer {

// The field `sliding_window`. Nothing if it is null.
std::optional<int64_t> ReadWindow(const ConfigFields& fields, std::optional<int64_t> fallback);

// Gives `window` to the layers that `layer_types` calls sliding. A config without that list has
// the family's older rule: `slides`, given the layer's number.
void ReadLayerTypes(const ConfigFields& fields, std::optional<int64_t> window,
                    absl::FunctionRef<bool(int64_t)> slides, ModelConfig& config);

// Qwen's rule: with `use_sliding_window`, the layers from `max_window_layers` on slide.
void ReadQwenWindows(const ConfigFields& fields, ModelConfig& config);

}  // namespace weft::trainer
