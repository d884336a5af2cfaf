// The registry of model families. A family is one file that reads config.json into a ModelConfig:
//
//   const FamilyRegistration kMine({.name = "mine", .read = [](const ConfigFields& fields) {
//     ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 32000, ...});
//     for (LayerSpec& layer : config.layers) layer.qkv_bias = true;
//     return config;
//   }});
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"
#include "trainer/models/folder/model_config.h"

namespace weft::trainer {

// Bounds far above any real model, which keep counts of parameters and bytes within 64 bits.
inline constexpr int64_t kMaxVocabulary = int64_t{1} << 28;
inline constexpr int64_t kMaxWidth = int64_t{1} << 20;
inline constexpr int64_t kMaxCount = 4096;  // Of layers, of heads, and of a head's channels.
inline constexpr int64_t kMaxPositions = std::numeric_limits<int32_t>::max();

// Reads the fields of one object. A field that is wrong gives its default, and the first error
// goes to `status`, so a family's reader needs no checks between its calls.
class ConfigFields {
 public:
  // `dropout`, if set, takes the place of every dropout rate.
  ConfigFields(const Json& object, absl::Status& status, std::optional<double> dropout,
               std::string prefix = "")
      : object_(object), status_(status), dropout_(dropout), prefix_(std::move(prefix)) {}

  // Nothing if the field is absent or null.
  const Json* Get(std::string_view name) const {
    const Json* value = object_.Find(name);
    return value == nullptr || value->is_null() ? nullptr : value;
  }

  bool IsNull(std::string_view name) const {
    return object_.Find(name) != nullptr && Get(name) == nullptr;
  }

  // The fields of a member. One that is absent has none.
  ConfigFields Within(std::string_view name) const {
    if (Get(name) != nullptr && Get(name)->object() == nullptr) Refuse(name, "expected an object");
    return {FieldOf(object_, name), status_, dropout_, absl::StrCat(prefix_, name, ".")};
  }

  void Refuse(std::string_view name, std::string_view why) const {
    const Json* value = object_.Find(name);
    status_.Update(InvalidArgument(
        prefix_, name, value == nullptr ? " is not set" : " = " + value->Brief(), ": ", why));
  }

  int64_t Integer(std::string_view name, int64_t fallback, int64_t low, int64_t high) const {
    if (Get(name) == nullptr) return fallback;
    const int64_t value = Get(name)->integer().value_or(low - 1);
    if (value >= low && value <= high) return value;
    Refuse(name, absl::StrCat("expected a whole number from ", low, " to ", high));
    return fallback;
  }

  int64_t Size(std::string_view name, int64_t fallback, int64_t high) const {
    return Integer(name, fallback, 1, high);
  }

  // Required if there is no fallback.
  double Positive(std::string_view name, std::optional<double> fallback = std::nullopt) const {
    const std::optional<double> value = Get(name) == nullptr ? fallback : Get(name)->number();
    if (value && *value > 0) return *value;
    Refuse(name, "expected a number above 0");
    return 1;
  }

  double Fraction(std::string_view name, double fallback) const {
    const double value = Get(name) == nullptr ? fallback : Get(name)->number().value_or(-1);
    if (value < 0 || value >= 1) Refuse(name, "expected a number at least 0 and below 1");
    return value;
  }

  double DropoutRate(std::string_view name, double fallback) const {
    return dropout_ ? *dropout_ : Fraction(name, fallback);
  }

  // A list with an item for each layer, or more if the model has been cut short. Nothing if the
  // field is absent or wrong.
  const Json::Array* PerLayer(std::string_view name, int64_t layers) const {
    if (Get(name) == nullptr) return nullptr;
    const Json::Array* list = Get(name)->array();
    if (list != nullptr && std::ssize(*list) >= layers) return list;
    Refuse(name, absl::StrCat("expected a list with an item for each of the ", layers, " layers"));
    return nullptr;
  }

  // As in Python, null counts as false.
  bool Flag(std::string_view name, bool fallback) const {
    if (Get(name) == nullptr) return fallback && !IsNull(name);
    if (!Get(name)->boolean().has_value()) Refuse(name, "expected true or false");
    return Get(name)->boolean().value_or(fallback);
  }

  std::string_view Text(std::string_view name, std::string_view fallback) const {
    if (Get(name) == nullptr) return fallback;
    if (Get(name)->string() != nullptr) return *Get(name)->string();
    Refuse(name, "expected a string");
    return fallback;
  }

  // The first of two spellings that is present.
  std::string_view Either(std::string_view first, std::string_view second) const {
    return Get(first) != nullptr ? first : second;
  }

 private:
  const Json& object_;
  absl::Status& status_;
  std::optional<double> dropout_;
  std::string prefix_;
};

Activation ReadActivation(const ConfigFields& fields, std::string_view name,
                          std::string_view fallback);

// Sets `eos_tokens` and `pad_token`, once `vocab_size` is known.
void ReadSpecialTokens(const ConfigFields& fields, const Json& default_eos,
                       std::optional<int64_t> default_pad, ModelConfig& config);

struct FamilyDef {
  std::string name;  // The config's `model_type`.
  // Sets all but `model_type` and `initializer_range`.
  std::function<ModelConfig(const ConfigFields&)> read;
};

// Adds a family for the life of the process.
class FamilyRegistration {
 public:
  explicit FamilyRegistration(FamilyDef family);
};

}  // namespace weft::trainer
