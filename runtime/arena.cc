#include "runtime/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "autograd/base/types.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

Arena::~Arena() {
  if (mapping_ != nullptr) munmap(mapping_, mapping_bytes_);
  if (file_base_ != nullptr) munmap(file_base_, file_bytes_);
  if (file_ >= 0) close(file_);
}

absl::Status Arena::Map(int64_t bytes) {
  // One extra huge page leaves room to align the arena. What is never touched takes no memory.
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

absl::Status Arena::CreateScratchFile(int64_t bytes) {
  const char* variable = std::getenv("TMPDIR");
  const std::string folder = variable != nullptr && *variable != '\0' ? variable : "/tmp";
  const auto refuse = [&](int error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot offload ", BytesToString(bytes), " to a file in ", folder, ": ",
                     std::generic_category().message(error), "; TMPDIR names the folder"));
  };
  std::string path = folder + "/weft-offload-XXXXXX";
  file_ = mkostemp(path.data(), O_CLOEXEC);
  if (file_ < 0) return refuse(errno);
  unlink(path.c_str());
  // Reserve the space now, so that a full disk is reported here and not in the middle of a step.
  if (const int error = posix_fallocate(file_, 0, bytes); error != 0) return refuse(error);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  if (start == MAP_FAILED) return refuse(errno);
  file_base_ = static_cast<std::byte*>(start);
  file_bytes_ = bytes;
  return absl::OkStatus();
}

std::byte* Arena::At(int64_t offset) const {
  if (offset == kNotHeld) return nullptr;
  return offset >= kOffloadBase ? file_base_ + (offset - kOffloadBase) : base_ + offset;
}

void Arena::Evict() const {
  if (file_base_ != nullptr) madvise(file_base_, file_bytes_, MADV_DONTNEED);
}

absl::Status Arena::Copy(int64_t from, int64_t to, int64_t bytes) const {
  if (from < kOffloadBase && to < kOffloadBase) {
    std::memcpy(At(to), At(from), bytes);
    return absl::OkStatus();
  }
  for (int64_t done = 0; done < bytes;) {
    const ssize_t moved =
        to >= kOffloadBase ? pwrite(file_, At(from + done), bytes - done, to + done - kOffloadBase)
                           : pread(file_, At(to + done), bytes - done, from + done - kOffloadBase);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0)
      return absl::DataLossError(absl::StrCat(
          "the scratch file failed: ", std::generic_category().message(moved < 0 ? errno : EIO)));
    done += moved;
  }
  return absl::OkStatus();
}

}  // namespace weft::runtime
