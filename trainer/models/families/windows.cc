#include "trainer/models/families/windows.h"

#include "absl/strings/str_cat.h"

namespace weft::trainer {

std::optional<int64_t> ReadWindow(const ConfigFields& fields, std::optional<int64_t> fallback) {
  if (fields.Get("sliding_window") != nullptr)
    return fields.Size("sliding_window", 1, kMaxPositions);
  return fields.IsNull("sliding_window") ? std::nullopt : fallback;
}

void ReadLayerTypes(const ConfigFields& fields, std::optional<int64_t> window,
                    absl::FunctionRef<bool(int64_t)> slides, ModelConfig& config) {
  const Json::Array* types = fields.PerLayer("layer_types", std::ssize(config.layers));
  for (int64_t i = 0; i < std::ssize(config.layers); ++i) {
    const auto is = [&](std::string_view type) {
      return (*types)[i].string() != nullptr && *(*types)[i].string() == type;
    };
    if (types != nullptr && !is("full_attention") && !is("sliding_attention")) {
      fields.Refuse("layer_types", absl::StrCat("layer ", i, " is ", (*types)[i].Brief(),
                                                "; Weft supports full_attention and "
                                                "sliding_attention"));
    }
    if (!(types != nullptr ? is("sliding_attention") : slides(i))) continue;
    if (!window) {
      fields.Refuse(types != nullptr ? "layer_types" : "sliding_window",
                    absl::StrCat("layer ", i, " slides, but no sliding_window is in use"));
    }
    config.layers[i].window = window.value_or(0);
  }
}

void ReadQwenWindows(const ConfigFields& fields, ModelConfig& config) {
  const std::optional<int64_t> window =
      fields.Flag("use_sliding_window", false) ? ReadWindow(fields, 4096) : std::nullopt;
  const auto slides = [&](int64_t layer) {
    return window && layer >= fields.Integer("max_window_layers", 28, 0, kMaxPositions);
  };
  ReadLayerTypes(fields, window, slides, config);
}

}  // namespace weft::trainer
