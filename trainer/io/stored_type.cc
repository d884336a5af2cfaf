#include "trainer/io/stored_type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace weft::trainer {
namespace {

// In the order of StoredType.
using TypeNames = std::array<std::string_view, 5>;
constexpr TypeNames kHeaderTypeNames = {"F32", "BF16", "F16", "I64", "BOOL"};
constexpr TypeNames kConfigTypeNames = {"float32", "bfloat16", "float16", "int64", "bool"};

std::optional<StoredType> FindFloatType(const TypeNames& names, std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found - names.begin() >= static_cast<int>(StoredType::kInt64)) return std::nullopt;
  return static_cast<StoredType>(found - names.begin());
}

}  // namespace

std::string_view NameOf(StoredType type) { return kConfigTypeNames[static_cast<int>(type)]; }

std::optional<StoredType> StoredTypeNamed(std::string_view name) {
  return FindFloatType(kConfigTypeNames, name);
}

std::string_view HeaderNameOf(StoredType type) { return kHeaderTypeNames[static_cast<int>(type)]; }

std::optional<StoredType> StoredTypeInHeader(std::string_view dtype) {
  return FindFloatType(kHeaderTypeNames, dtype);
}

float F16ToFloat(uint16_t bits) {
  // With its bits shifted into a float's, a float16 is wrong only by a constant factor, even if it
  // is subnormal.
  const uint32_t magnitude = static_cast<uint32_t>(bits & 0x7FFF) << 13;
  const bool is_finite = (bits & 0x7C00) != 0x7C00;
  const float value = is_finite ? std::bit_cast<float>(magnitude) * 0x1p112F
                                : std::bit_cast<float>(magnitude | 0x7F800000U);
  return (bits & 0x8000) != 0 ? -value : value;
}

uint16_t FloatToF16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return 0x7E00;
  if (magnitude < 0x1p-14F)
    return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return sign | std::min((bits + 0xFFF + (bits >> 13 & 1)) >> 13, 0x7C00U);
}

}  // namespace weft::trainer
