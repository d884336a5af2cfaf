#include "trainer/checkpoint/disk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string_view>

#include "autograd/base/status.h"
#include "trainer/io/checksum.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

constexpr int64_t kChunkBytes = 4 << 20;

// Direct writes need their memory on a block boundary.
struct alignas(2 << 20) Chunk {
  char bytes[kChunkBytes];
};

// Returns errno, or 0. Where the file system refuses a direct write, it gets an ordinary one.
int WriteAll(int descriptor, std::string_view bytes, bool direct) {
  while (!bytes.empty()) {
    fcntl(descriptor, F_SETFL, direct ? O_DIRECT : 0);
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR && !(direct && errno == EINVAL)) return errno;
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
    direct = false;
  }
  return 0;
}

}  // namespace

absl::StatusOr<uint32_t> WriteChecksummed(const std::string& path, int64_t bytes, ByteSource source,
                                          absl::FunctionRef<bool()> hurried) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) return FileError(path, "write", errno);
  const auto chunk = std::make_unique_for_overwrite<Chunk>();
  // The kernel pins one huge page far faster than 512 small ones.
  if (bytes >= kChunkBytes) madvise(chunk->bytes, kChunkBytes, MADV_HUGEPAGE);
  absl::crc32c_t crc{0};
  for (int64_t at = 0; at < bytes; at += kChunkBytes) {
    const size_t size = std::min(bytes - at, kChunkBytes);
    WEFT_RETURN_IF_ERROR(source(at, {chunk->bytes, size}));
    crc = ExtendChecksum(crc, {chunk->bytes, size});
    const int error = WriteAll(file.get(), {chunk->bytes, size}, size == kChunkBytes && !hurried());
    if (error != 0) return FileError(path, "write", error);
  }
  // A network file system may report a full disk only here.
  if (close(file.Release()) != 0) return FileError(path, "write", errno);
  return static_cast<uint32_t>(crc);
}

absl::Status Sync(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // EINVAL: some file systems have no way to sync a folder.
  if (file.get() >= 0 && (fsync(file.get()) == 0 || errno == EINVAL)) return absl::OkStatus();
  return FileError(path, "write", errno);
}

absl::Status Publish(const std::string& from, const std::string& to) {
  std::string old = from;
  if (!PathExists(to)) {
    WEFT_RETURN_IF_ERROR(Rename(from, to));
  } else if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_EXCHANGE) != 0) {
    old = PartialPath(to);  // Not every file system can swap two names.
    WEFT_RETURN_IF_ERROR(Rename(to, old));
    if (absl::Status status = Rename(from, to); !status.ok()) {
      Rename(old, to).IgnoreError();  // Put it back, or the next start would remove it.
      return status;
    }
  }
  WEFT_RETURN_IF_ERROR(Sync(JoinPath(FolderOf(to), ".")));
  return RemovePath(old);
}

absl::Status Discard(const std::string& path) {
  const std::string leftover = PartialPath(path);
  WEFT_RETURN_IF_ERROR(Rename(path, leftover));
  return RemovePath(leftover);
}

bool IsLeftover(std::string_view name) {
  // PartialPath ends in a number in hexadecimal, which a user's "step-5.partial-copy" does not.
  const size_t before_digits = name.find_last_not_of("0123456789abcdef");
  return before_digits + 1 < name.size() &&
         name.substr(0, before_digits + 1).ends_with(".partial-");
}

}  // namespace weft::trainer
