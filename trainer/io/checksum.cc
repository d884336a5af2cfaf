#include "trainer/io/checksum.h"

#include <nmmintrin.h>

#include <array>
#include <cstring>

namespace weft::trainer {
namespace {

// The instruction has a latency of three, so it takes several sums at once to keep it busy.
constexpr size_t kParts = 4;

[[gnu::target("sse4.2")]] absl::crc32c_t ExtendByParts(absl::crc32c_t crc, std::string_view bytes,
                                                       size_t part_bytes) {
  std::array<uint64_t, kParts> sums;
  sums.fill(0xFFFFFFFF);
  for (size_t at = 0; at < part_bytes; at += sizeof(uint64_t)) {
    for (size_t part = 0; part < kParts; ++part) {
      uint64_t word = 0;
      std::memcpy(&word, &bytes[(part * part_bytes) + at], sizeof(word));
      sums[part] = _mm_crc32_u64(sums[part], word);
    }
  }
  for (const uint64_t sum : sums)
    crc = absl::ConcatCrc32c(crc, absl::crc32c_t{~static_cast<uint32_t>(sum)}, part_bytes);
  return crc;
}

}  // namespace

absl::crc32c_t ExtendChecksum(absl::crc32c_t crc, std::string_view bytes) {
  if (__builtin_cpu_supports("sse4.2")) {
    const size_t part_bytes = bytes.size() / kParts / sizeof(uint64_t) * sizeof(uint64_t);
    crc = ExtendByParts(crc, bytes, part_bytes);
    bytes.remove_prefix(kParts * part_bytes);
  }
  return absl::ExtendCrc32c(crc, bytes);
}

uint32_t ChecksumOf(const MappedFile& file, size_t size) {
  constexpr size_t kBlockBytes = size_t{4} << 20;
  const std::string_view bytes = file.bytes().substr(0, size);
  absl::crc32c_t checksum{0};
  for (size_t at = 0; at < bytes.size(); at += kBlockBytes) {
    checksum = ExtendChecksum(checksum, bytes.substr(at, kBlockBytes));
    file.Evict(bytes.substr(at, kBlockBytes));
  }
  return static_cast<uint32_t>(checksum);
}

}  // namespace weft::trainer
