#include "trainer/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

// A clone made without Git LFS holds short notes in place of its large files.
bool IsLfsPointer(const InputFile& file) {
  constexpr std::string_view kStart = "version https://git-lfs";
  return file.size() < 1024 && file.Read(0, kStart.size()).value_or("") == kStart;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (descriptor.get() < 0 || fstat(descriptor.get(), &info) != 0) {
    return FileError(path, "open", errno);
  }
  if (S_ISDIR(info.st_mode)) return InvalidArgument(path, ": is a folder, not a file");
  if (!S_ISREG(info.st_mode)) return InvalidArgument(path, ": is a pipe or a device, not a file");
  InputFile file(path, std::move(descriptor), info.st_size);
  if (IsLfsPointer(file)) {
    return InvalidArgument(path, ": is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  return file;
}

absl::Status InputFile::Read(int64_t offset, int64_t count, void* destination) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor_.get(), static_cast<char*>(destination) + done,
                              count - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return FileError(path_, "read", errno);
    if (got == 0) return InvalidArgument(path_, ": is cut off before byte ", offset + count);
    done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::Read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  WEFT_RETURN_IF_ERROR(Read(offset, count, bytes.data()));
  return bytes;
}

void InputFile::LockShared() const { flock(descriptor_.get(), LOCK_SH | LOCK_NB); }

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  return Of(file);
}

absl::StatusOr<MappedFile> MappedFile::Of(const InputFile& file) {
  MappedFile mapped;
  const size_t size = file.size();
  if (size == 0) return mapped;
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor_.get(), 0);
  if (start == MAP_FAILED) return FileError(file.path(), "map", errno);
  mapped.start_.reset(static_cast<char*>(start), [size](char* bytes) { munmap(bytes, size); });
  mapped.size_ = size;
  return mapped;
}

void MappedFile::Evict(std::string_view part) const {
  // One fault may map a whole huge page's worth of neighbours.
  constexpr size_t kSpan = size_t{2} << 20;
  if (size_ <= kSpan) return;  // Reading so little back in would cost more than it saves.
  const size_t offset = part.data() - start_.get();
  const size_t begin = (std::max(offset, kSpan) - kSpan) / kSpan * kSpan;
  const size_t end = std::min(offset + part.size() + kSpan, size_);
  madvise(start_.get() + begin, end - begin, MADV_DONTNEED);
}

absl::Status CheckReplaceable(const std::string& path,
                              absl::FunctionRef<bool(std::string_view)> is_own) {
  if (!PathExists(path)) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  if (file.bytes().empty() || is_own(file.bytes())) return absl::OkStatus();
  return InvalidArgument(path, ": exists, and Weft cannot tell that it wrote it; remove it or ",
                         "choose another name");
}

std::string PartialPath(std::string_view path) {
  static std::atomic<uint64_t> count = 0;
  // Process ids repeat across hosts and containers that share a disk; the clock tells those apart.
  const uint64_t now = std::chrono::steady_clock::now().time_since_epoch().count();
  return absl::StrCat(path, ".partial-", absl::Hex(Mix64(Mix64(Mix64(getpid()) ^ now) ^ count++)));
}

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::string& path, int mode) {
  if (IsFolder(path)) return FileError(path, "write", EISDIR);
  std::string partial = PartialPath(path);
  Descriptor descriptor(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (descriptor.get() < 0) return FileError(path, "write", errno);
  return AtomicFile(path, std::move(partial), std::move(descriptor));
}

AtomicFile::~AtomicFile() {
  if (descriptor_.get() >= 0) unlink(partial_path_.c_str());
}

absl::Status AtomicFile::Append(std::string_view bytes) {
  return Overwrite(std::exchange(size_, size_ + std::ssize(bytes)), bytes);
}

absl::Status AtomicFile::Overwrite(int64_t offset, std::string_view bytes) {
  return WriteAt(descriptor_, path_, offset, bytes);
}

absl::Status AtomicFile::Commit() {
  // A network file system may report a full disk only here.
  if (fsync(descriptor_.get()) != 0) return FileError(path_, "write", errno);
  WEFT_RETURN_IF_ERROR(Rename(partial_path_, path_));
  descriptor_ = Descriptor(-1);
  return absl::OkStatus();
}

absl::Status WriteAt(const Descriptor& file, const std::string& path, int64_t offset,
                     std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), offset));
    if (written < 0) return FileError(path, "write", errno);
    bytes.remove_prefix(written);
    offset += written;
  }
  return absl::OkStatus();
}

absl::Status WriteFile(const std::string& path, std::string_view contents) {
  WEFT_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  WEFT_RETURN_IF_ERROR(file.Append(contents));
  return file.Commit();
}

}  // namespace weft::trainer
