// For kernels that are written once for float32, bfloat16 and i32.
#pragma once

#include <cstdint>
#include <type_traits>

#include "autograd/base/types.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime {

// Calls body(T()), where T is float, BF16 or int32_t.
template <typename Body>
auto WithNumberType(DType dtype, Body body) {
  return dtype == DType::kI32 ? body(int32_t{}) : WithFloatType(dtype, body);
}

// An element in a type that has arithmetic.
inline float NumberOf(float element) { return element; }
inline float NumberOf(BF16 element) { return BF16ToFloat(static_cast<uint16_t>(element)); }
inline int32_t NumberOf(int32_t element) { return element; }

// Converts a number back to an element. An integer wraps.
template <typename T, typename Number>
T ElementFrom(Number number) {
  if constexpr (std::is_same_v<T, BF16>) {
    return BF16{FloatToBF16(static_cast<float>(number))};
  } else {
    return static_cast<T>(number);
  }
}

}  // namespace weft::runtime
