// Reads the entries of a zip file. PyTorch stores them uncompressed, so a part of one can be read
// without touching the rest.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/io/file.h"

namespace weft::trainer {

// Thread-safe; copies share the file.
class ZipArchive {
 public:
  static constexpr int64_t kMostEntries = int64_t{1} << 20;
  static constexpr int64_t kMostInflatedBytes = int64_t{1} << 30;  // Of one compressed entry.

  struct Entry {
    int64_t size = 0;
    uint32_t crc = 0;
    uint32_t index = 0;
    bool is_compressed = false;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  enum class Checksum : uint8_t { kCheck, kSkip };

  static absl::StatusOr<ZipArchive> Open(const std::string& path);

  // How many entries of the archive in `bytes` have `part` in their names. 0 if it is not one.
  static int64_t CountEntries(std::string_view bytes, std::string_view part);

  const Entries& entries() const;

  // Calls `use` with the entry's bytes. Checking them reads them all.
  absl::Status Read(std::string_view name, Checksum checksum,
                    absl::FunctionRef<absl::Status(std::string_view)> use) const;

 private:
  struct Directory;

  std::shared_ptr<Directory> directory_;
};

}  // namespace weft::trainer
