// Reads a file that may be compressed with gzip or zstd, as a stream.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/io/file.h"

namespace weft::trainer {

// The most that a file may unpack to: 512 MiB, and `ratio` bytes for each of its own. A small file
// past that is a mistake or an attack, which would otherwise fill the token cache's disk.
class UnpackLimit {
 public:
  UnpackLimit(int64_t file_bytes, int64_t ratio) : file_bytes_(file_bytes), ratio_(ratio) {}

  int64_t bytes() const { return (int64_t{512} << 20) + (ratio_ * file_bytes_); }
  absl::Status Check(int64_t unpacked_bytes) const;

 private:
  int64_t file_bytes_;
  int64_t ratio_;
};

// The file's first bytes, not its name, say whether it is compressed. Errors name the file.
class Unpacker {
 public:
  class Codec;

  static absl::StatusOr<Unpacker> Open(const std::string& path, size_t block_bytes);

  bool is_compressed() const { return codec_ != nullptr; }
  double share_read() const;

  // The next block, which lasts until the next call. Only the last is short, and then all are
  // empty.
  absl::StatusOr<std::string_view> Next();

 private:
  Unpacker(std::string path, MappedFile file, size_t block_bytes);
  absl::StatusOr<std::string_view> Decompress();

  std::string path_;
  MappedFile file_;
  size_t block_bytes_;
  std::string_view rest_;  // Of the file.
  size_t evicted_ = 0;     // The bytes of the file that have left the resident set.
  std::shared_ptr<Codec> codec_;
  std::string block_;
  int64_t unpacked_bytes_ = 0;
};

}  // namespace weft::trainer
