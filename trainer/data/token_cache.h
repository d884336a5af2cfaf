// Keeps what was tokenized on disk, so that restarts and other ranks need not do it again.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/io/file.h"

namespace weft::trainer {

// Bytes in memory, or at the start of a mapped file.
class TokenBytes {
 public:
  explicit TokenBytes(std::string bytes) : owned_(std::move(bytes)) {}
  TokenBytes(MappedFile file, size_t size) : file_(std::move(file)), mapped_size_(size) {}

  std::string_view bytes() const {
    return owned_.empty() ? file_.bytes().substr(0, mapped_size_) : owned_;
  }
  void Evict(std::string_view part) const { file_.Evict(part); }

 private:
  std::string owned_;
  MappedFile file_;
  size_t mapped_size_ = 0;
};

using ByteSink = absl::FunctionRef<absl::Status(std::string_view)>;
using ByteSource = absl::FunctionRef<absl::Status(ByteSink)>;

struct TokenCache {
  std::string folder;
  int64_t limit = std::numeric_limits<int64_t>::max();  // In bytes.
};

struct CacheKey {
  uint64_t name;   // Which entry.
  uint64_t stamp;  // What it was made from. An entry with another is replaced.
};

// The entry, which `make` writes if it is missing, stale or damaged. Of processes that want it at
// once, one makes it and the others wait. If the cache cannot hold it, `warn` is told, and a
// temporary file does. A new entry pushes out those that have gone unused longest, until the cache
// is within its limit. Entries that a process is reading stay.
absl::StatusOr<TokenBytes> ReadOrMake(const TokenCache& cache, const CacheKey& key, ByteSource make,
                                      absl::FunctionRef<void(std::string_view)> warn);

// The size and checksum of a file, for a stamp.
absl::StatusOr<uint64_t> StampOfFile(const std::string& path);

}  // namespace weft::trainer
