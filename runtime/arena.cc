#include "runtime/arena.h"

#include <sys/mman.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "runtime/plan/plan.h"

namespace weft {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

Arena::~Arena() {
  if (mapping_ != nullptr) munmap(mapping_, mapping_bytes_);
}

absl::Status Arena::Map(int64_t bytes) {
  // The spare page lets the arena start on a boundary. It is never touched, so it costs nothing.
  size_t space = bytes + kHugePage;
  void* start = mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    return absl::ResourceExhaustedError(std::generic_category().message(errno));
  mapping_ = start;
  mapping_bytes_ = space;
  base_ = static_cast<std::byte*>(std::align(kHugePage, bytes, start, space));
  madvise(base_, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  return absl::OkStatus();
}

std::byte* Arena::At(int64_t offset) const { return offset == kNotHeld ? nullptr : base_ + offset; }

}  // namespace weft
