// What launchers and the host code that calls them share.
#pragma once

#include <cstdint>

namespace weft::runtime::cuda {

// In the order of DType, so that static_cast converts.
enum class Element : uint8_t { kF32, kBF16, kI32, kBool };

}  // namespace weft::runtime::cuda
