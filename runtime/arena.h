#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

namespace weft::runtime {

// A rank's memory, and the scratch file that holds what is offloaded. Both start as zeros.
class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Call each at most once. They fail with kResourceExhausted.
  absl::Status Map(int64_t bytes);
  // The file is unnamed, so it disappears when the process ends.
  absl::Status CreateScratchFile(int64_t bytes);

  // The address of a plan's offset, or null for kNotHeld. An offloaded value's address is in the
  // mapped file, whose pages stay in memory from their first use until `Evict`.
  std::byte* At(int64_t offset) const;
  void Evict() const;

  // Copies within memory, or to or from the file without keeping its pages in memory.
  absl::Status Copy(int64_t from, int64_t to, int64_t bytes) const;

 private:
  void* mapping_ = nullptr;
  size_t mapping_bytes_ = 0;
  std::byte* base_ = nullptr;
  int file_ = -1;
  std::byte* file_base_ = nullptr;
  size_t file_bytes_ = 0;
};

}  // namespace weft::runtime
