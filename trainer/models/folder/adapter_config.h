// adapter_config.json, the settings of a LoRA adapter in PEFT's folders.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Before a weight's name, names its tensor in an adapter's file.
inline constexpr std::string_view kAdapterKeyPrefix = "base_model.model.";

// The defaults are PEFT's.
struct AdapterConfig {
  int64_t rank = 8;
  double alpha = 8;
  double dropout = 0;
  bool rslora = false;
  std::vector<std::string> targets;     // target_modules
  std::vector<std::string> also_train;  // modules_to_save
  // Weights that are no modules, such as experts, by their names in `transformers`.
  std::vector<std::string> target_parameters;
  // Regular expressions, and the rank or alpha of the targets for which each is the first to match.
  Json::Object rank_pattern;
  Json::Object alpha_pattern;
  // The base model's folder or hub name, and its commit there. Either may be unknown.
  std::string base;
  std::string revision;
  // Whether the adapted weights are [inputs, outputs], as GPT-2's are.
  bool fan_in_fan_out = false;

  // A setting that Weft lacks is refused by name.
  static absl::StatusOr<AdapterConfig> In(const std::string& folder);

  std::string ToText() const;
};

}  // namespace weft::trainer
