// Lets a test of a whole program give the emulated host a fault. docs/gpu.md lists them.
#pragma once

#include <cstdlib>
#include <string_view>

namespace weft::runtime::cuda::emulator {

inline bool HasFault(std::string_view name) {
  const char* fault = std::getenv("WEFT_EMULATED_FAULT");
  return fault != nullptr && name == fault;
}

}  // namespace weft::runtime::cuda::emulator
