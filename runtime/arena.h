#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

namespace weft {

// One mapping of zeros, on huge pages where the system gives them.
class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Call once. Fails with kResourceExhausted.
  absl::Status Map(int64_t bytes);

  // Null for kNotHeld.
  std::byte* At(int64_t offset) const;

 private:
  void* mapping_ = nullptr;
  size_t mapping_bytes_ = 0;
  std::byte* base_ = nullptr;
};

}  // namespace weft
