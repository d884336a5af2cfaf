// The types in which PyTorch stores a tensor's elements.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "autograd/base/types.h"

namespace weft::trainer {

// The numbers are those of torch.export's schema. Types that Weft cannot compute with are left out.
enum class ScalarType : uint8_t {
  kUnsupported = 0,
  kUint8 = 1,
  kInt8 = 2,
  kInt16 = 3,
  kInt32 = 4,
  kInt64 = 5,
  kFloat16 = 6,
  kFloat32 = 7,
  kFloat64 = 8,
  kBool = 12,
  kBFloat16 = 13,
};

// In Weft's graph, every float is f32 and every integer i32.
inline DType DTypeFor(ScalarType type) {
  if (type == ScalarType::kBool) return DType::kBool;
  return type >= ScalarType::kUint8 && type <= ScalarType::kInt64 ? DType::kI32 : DType::kF32;
}

// Calls `visit` with a zero of the C++ type that holds an element's bits.
auto WithStoredType(ScalarType type, auto visit) {
  switch (type) {
    case ScalarType::kInt8:
      return visit(int8_t{});
    case ScalarType::kInt16:
      return visit(int16_t{});
    case ScalarType::kInt32:
      return visit(int32_t{});
    case ScalarType::kInt64:
      return visit(int64_t{});
    case ScalarType::kFloat16:
      return visit(_Float16{});
    case ScalarType::kBFloat16:
      return visit(uint16_t{});
    case ScalarType::kFloat32:
      return visit(float{});
    case ScalarType::kFloat64:
      return visit(double{});
    default:
      return visit(uint8_t{});
  }
}

inline int64_t ScalarBytes(ScalarType type) {
  return WithStoredType(type, [](auto zero) { return int64_t{sizeof(zero)}; });
}

// Fills `values`, which are floats or doubles, from the elements at `bytes`.
template <typename T>
void ReadScalars(ScalarType type, const char* bytes, std::span<T> values) {
  WithStoredType(type, [&]<typename Stored>(Stored element) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, bytes + (i * sizeof(Stored)), sizeof(Stored));
      if constexpr (std::is_same_v<Stored, uint16_t>) {
        values[i] = BF16ToFloat(element);
      } else {
        values[i] = static_cast<T>(element);
      }
    }
  });
}

}  // namespace weft::trainer
