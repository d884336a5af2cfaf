#include "trainer/models/folder/fused_experts.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace weft::trainer {

std::optional<FusedPlace> PlaceIfFused(const ModelConfig& config, std::string_view name) {
  const WeightNames& names = config.names;
  const int64_t experts = CountExperts(config);
  if (experts == 0 || !absl::ConsumeSuffix(&name, ".weight")) return std::nullopt;
  if (absl::ConsumeSuffix(&name, names.router))
    return FusedPlace{absl::StrCat(name, "mlp.gate.weight")};
  const size_t block = name.find(names.experts);
  if (block == std::string_view::npos) return std::nullopt;
  const std::string_view layer = name.substr(0, block);
  const std::string_view matrix = name.substr(name.rfind('.') + 1);
  const std::string_view number =
      name.substr(0, name.rfind('.')).substr(block + names.experts.size() + 1);
  int64_t expert = 0;
  if (!absl::SimpleAtoi(number, &expert)) return std::nullopt;
  if (matrix == names.expert_down)
    return FusedPlace{absl::StrCat(layer, "mlp.experts.down_proj"), expert, experts};
  return FusedPlace{absl::StrCat(layer, "mlp.experts.gate_up_proj"),
                    (2 * expert) + (matrix == names.expert_up ? 1 : 0), 2 * experts};
}

}  // namespace weft::trainer
