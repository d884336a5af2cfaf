// What transformers, TRL, axolotl, torchtitan, DeepSpeed and Megatron call Weft's settings.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft::trainer {

// Advice for a user who wrote `name`, in any section, as another trainer spells it.
std::optional<std::string> AdviceOnForeignKey(std::string_view name);

}  // namespace weft::trainer
