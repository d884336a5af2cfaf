#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "trainer/io/file.h"

namespace weft::trainer {

// As absl::ExtendCrc32c, but on the processor's own instruction, which a prebuilt Abseil leaves
// unused. A save shares its cores with training, and the portable code would be most of its cost.
absl::crc32c_t ExtendChecksum(absl::crc32c_t crc, std::string_view bytes);

// The CRC-32C of the first `size` bytes of a file, which do not stay in the resident set.
uint32_t ChecksumOf(const MappedFile& file, size_t size = SIZE_MAX);

}  // namespace weft::trainer
