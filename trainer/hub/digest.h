// The hashes by which the hub names files.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "trainer/io/file.h"

namespace weft::trainer::hub {

enum class DigestKind : uint8_t {
  kGitBlob,  // Of a file that Git holds itself: SHA-1 over a header and the contents.
  kSha256,   // Of a large file.
};

// In lower-case hexadecimal.
absl::StatusOr<std::string> DigestOf(const InputFile& file, DigestKind kind);

}  // namespace weft::trainer::hub
