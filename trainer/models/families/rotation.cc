#include "trainer/models/families/rotation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kOriginalPositions = "original_max_position_embeddings";

// What all the types of rotation start from.
struct RopeBase {
  double theta;
  double channels;            // How many of a head's are turned.
  double original_positions;  // The context before it was extended.
  double extension;           // max_position_embeddings over that.
};

// Python's `value or fallback`.
double NonZero(const ConfigFields& rope, std::string_view name, double fallback) {
  return rope.Get(name) != nullptr && rope.Get(name)->number() == 0 ? fallback
                                                                    : rope.Positive(name, fallback);
}

// Slows the low frequencies by `factor`, keeps the high ones, and blends those between.
void ScaleAsLlama3(const ConfigFields& rope, const RopeBase& base, Rotation& rotation) {
  const double factor = rope.Positive("factor");
  const double low = rope.Positive("low_freq_factor");
  const double high = rope.Positive("high_freq_factor");
  if (high < low) rope.Refuse("high_freq_factor", "must not be below low_freq_factor");
  for (double& frequency : rotation.inverse_frequencies) {
    const double turns = base.original_positions * frequency / (2 * std::numbers::pi);
    if (turns >= high) continue;
    const double kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency *= kept + ((1 - kept) / factor);
  }
}

// Likewise, but the blend is linear in the pair's index, and attention is sharpened.
void ScaleAsYarn(const ConfigFields& rope, const RopeBase& base, Rotation& rotation) {
  const double factor = rope.Positive("factor", base.extension);
  const auto pair_that_turns = [&](double times) {
    return base.channels * std::log(base.original_positions / (2 * std::numbers::pi * times)) /
           (2 * std::log(base.theta));
  };
  double first = pair_that_turns(NonZero(rope, "beta_fast", 32));
  double last = pair_that_turns(NonZero(rope, "beta_slow", 1));
  if (rope.Flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, base.channels - 1);
  if (first == last) last += 0.001;
  for (size_t pair = 0; pair < rotation.inverse_frequencies.size(); ++pair) {
    const double slowed =
        std::clamp((static_cast<double>(pair) - first) / (last - first), 0.0, 1.0);
    rotation.inverse_frequencies[pair] *= std::lerp(1, 1 / factor, slowed);
  }

  const auto sharpening = [&](std::string_view weight) {
    return 1 + (0.1 * rope.Positive(weight) * std::log(std::max(factor, 1.0)));
  };
  const auto is_given = [&](std::string_view name) {
    return rope.Get(name) != nullptr && rope.Get(name)->number() != 0;
  };
  rotation.attention_scaling =
      rope.Positive("attention_factor", is_given("mscale") && is_given("mscale_all_dim")
                                            ? sharpening("mscale") / sharpening("mscale_all_dim")
                                            : 1 + (0.1 * std::log(std::max(factor, 1.0))));
}

std::vector<double> DividedByList(const ConfigFields& rope, std::string_view name,
                                  std::vector<double> frequencies) {
  const Json::Array* factors = rope.Get(name) != nullptr ? rope.Get(name)->array() : nullptr;
  if (factors == nullptr || factors->size() != frequencies.size() ||
      !std::ranges::all_of(*factors, [](const Json& factor) { return factor.number() > 0; })) {
    rope.Refuse(name, absl::StrCat("expected a list of ", frequencies.size(), " numbers above 0"));
    return frequencies;
  }
  for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= *(*factors)[i].number();
  return frequencies;
}

// Each pair has a factor of its own, and another for texts that outgrow the original context.
void ScaleAsLongRope(const ConfigFields& rope, const RopeBase& base, Rotation& rotation) {
  std::vector<double>& frequencies = rotation.inverse_frequencies;
  rotation.long_text = {std::llround(std::min<double>(base.original_positions, kMaxPositions)),
                        DividedByList(rope, "long_factor", frequencies)};
  frequencies = DividedByList(rope, "short_factor", frequencies);
  const double factor = rope.Positive("factor", base.extension);
  rotation.attention_scaling = rope.Positive(
      "attention_factor",
      factor <= 1 ? 1 : std::sqrt(1 + (std::log(factor) / std::log(base.original_positions))));
}

bool FitsFloat(const Rotation& rotation) {
  const auto fits = [](double x) { return x <= std::numeric_limits<float>::max(); };
  return fits(rotation.attention_scaling) &&
         std::ranges::all_of(rotation.inverse_frequencies, fits) &&
         (!rotation.long_text ||
          std::ranges::all_of(rotation.long_text->inverse_frequencies, fits));
}

// `outer` has the older spellings of the fields that every type has.
Rotation ReadRope(const ConfigFields& rope, const ConfigFields& outer, const ModelConfig& config,
                  const RotationDefaults& defaults) {
  const auto place_of = [&](std::string_view name) -> const ConfigFields& {
    return rope.Get(name) != nullptr ? rope : outer;
  };
  constexpr std::string_view kPartial = "partial_rotary_factor";
  const double share = place_of(kPartial).Positive(kPartial, 1);
  const auto head_dim = static_cast<double>(config.head_dim);
  if (share != 1 && !defaults.may_be_partial) {
    place_of(kPartial).Refuse(kPartial, "this family rotates all the lanes of a head");
  } else if (share > 1 || (share < 1 && share * head_dim < 1)) {
    place_of(kPartial).Refuse(kPartial, "must leave from one lane of a head to all of them");
  }
  const auto positions = static_cast<double>(config.max_positions);
  const double original = outer.Positive(
      kOriginalPositions,
      defaults.original_positions.value_or(rope.Positive(kOriginalPositions, positions)));
  const RopeBase base = {.theta = place_of("rope_theta").Positive("rope_theta", defaults.theta),
                         .channels = std::floor(head_dim * std::min(share, 1.0)),
                         .original_positions = original,
                         .extension = positions / original};
  Rotation rotation;
  for (int channel = 0; channel < base.channels; channel += 2)
    rotation.inverse_frequencies.push_back(std::pow(base.theta, -channel / base.channels));

  const std::string_view type_field = rope.Either("rope_type", "type");
  const std::string_view type = rope.Text(type_field, "default");
  if (type == "linear") {
    const double factor = rope.Positive("factor");
    for (double& frequency : rotation.inverse_frequencies) frequency /= factor;
  } else if (type == "llama3") {
    ScaleAsLlama3(rope, base, rotation);
  } else if (type == "longrope" ||
             (defaults.yarn_is_longrope && (type == "yarn" || type == "su"))) {
    ScaleAsLongRope(rope, base, rotation);
  } else if (type == "yarn") {
    ScaleAsYarn(rope, base, rotation);
  } else if (type != "default") {
    rope.Refuse(type_field,
                "Weft supports the rotary types default, linear, llama3, yarn and longrope");
  }
  if (!FitsFloat(rotation)) {
    (type == "default" ? place_of("rope_theta") : rope)
        .Refuse(type == "default" ? "rope_theta" : type_field, "the rotary frequencies overflow");
  }
  return rotation;
}

}  // namespace

Rotation ReadRotation(const ConfigFields& fields, const ModelConfig& config,
                      const RotationDefaults& defaults) {
  // As in `transformers`, a rope_scaling that holds anything replaces all of rope_parameters.
  const Json* scaling = fields.Get("rope_scaling");
  const bool is_scaled =
      scaling != nullptr && (scaling->object() == nullptr || !scaling->object()->empty());
  const ConfigFields rope = fields.Within(is_scaled ? "rope_scaling" : "rope_parameters");
  for (const char* type : {"full_attention", "sliding_attention"}) {
    if (rope.Get(type) != nullptr)
      rope.Refuse(type, "this family has no rotary settings by type of layer");
  }
  return ReadRope(rope, fields, config, defaults);
}

Rotation ReadRopeParameters(const ConfigFields& rope, const ModelConfig& config,
                            const RotationDefaults& defaults) {
  return ReadRope(rope, rope, config, defaults);
}

}  // namespace weft::trainer
