// The element types in which weights are stored, and their conversion to and from float32.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace weft::trainer {

// The last two are only written, for a program's buffers.
enum class StoredType : uint8_t { kFloat32, kBfloat16, kFloat16, kInt64, kBool };

// As config.json spells them: "bfloat16". The lookup finds only the floating-point types.
std::string_view NameOf(StoredType type);
std::optional<StoredType> StoredTypeNamed(std::string_view name);

// The same for the spelling in a safetensors header: "BF16".
std::string_view HeaderNameOf(StoredType type);
std::optional<StoredType> StoredTypeInHeader(std::string_view dtype);

float F16ToFloat(uint16_t bits);

// Rounds to the nearest, ties to even. A value that is too large becomes infinite.
uint16_t FloatToF16(float value);

}  // namespace weft::trainer
