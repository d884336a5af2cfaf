#include "trainer/data/token_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "trainer/io/checksum.h"
#include "trainer/io/environment.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

// Tokens decode to the corpus, which others may have no right to read.
constexpr int kPrivateFile = 0600;
constexpr int kPrivateFolder = 0700;

// An entry is its bytes and then this. Raise the version if the same files would give other bytes.
struct Trailer {
  uint64_t magic = 0x534B4F5454464557;  // "WEFTTOKS"
  uint64_t version = 5;
  uint64_t stamp = 0;
  uint64_t checksum = 0;

  bool operator==(const Trailer&) const = default;
};

std::optional<TokenBytes> ReadEntry(const std::string& path, uint64_t stamp) {
  const absl::StatusOr<InputFile> input = InputFile::Open(path);
  if (!input.ok()) return std::nullopt;
  input->LockShared();  // Tells Trim that it is in use.
  absl::StatusOr<MappedFile> file = MappedFile::Of(*input);
  if (!file.ok() || file->bytes().size() < sizeof(Trailer)) return std::nullopt;
  const size_t size = file->bytes().size() - sizeof(Trailer);
  Trailer trailer;
  std::memcpy(&trailer, file->bytes().data() + size, sizeof(Trailer));
  if (trailer.stamp != stamp ||
      trailer != Trailer{.stamp = stamp, .checksum = ChecksumOf(*file, size)}) {
    return std::nullopt;
  }
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // Its date is that of its latest use.
  return TokenBytes(*std::move(file), size);
}

// A lock on making one entry. The kernel releases it if its process dies.
class EntryLock {
 public:
  explicit EntryLock(const std::string& path)
      : file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kPrivateFile)) {}

  // Waits while the holder makes progress. False if it stalls, or the file system has no locks; the
  // caller then makes the entry too, which is only slower.
  bool Acquire() const {
    using Clock = std::chrono::steady_clock;
    constexpr auto kStallTimeout = std::chrono::seconds(60);
    Clock::time_point deadline = Clock::now() + kStallTimeout;
    for (time_t touched = 0; flock(file_.get(), LOCK_EX | LOCK_NB) != 0;) {
      struct stat info{};
      if (errno != EWOULDBLOCK || fstat(file_.get(), &info) != 0) return false;
      if (std::exchange(touched, info.st_mtime) != info.st_mtime)
        deadline = Clock::now() + kStallTimeout;
      if (Clock::now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return true;
  }

  void ShowProgress() const { futimens(file_.get(), nullptr); }

 private:
  Descriptor file_;
};

// Removes the partial files of an entry that killed processes left behind.
void RemovePartials(const std::string& path) {
  const std::string folder(FolderOf(path));
  const std::string start = absl::StrCat(FileNameOf(path), ".partial-");
  for (const std::string& name : ListFolder(folder).value_or(std::vector<std::string>())) {
    if (name.starts_with(start)) RemovePath(JoinPath(folder, name)).IgnoreError();
  }
}

// An entry is named as "0123456789abcdef.v3". Its lock and its partial files add to that name.
std::string_view EntryOf(std::string_view name) {
  constexpr size_t kDigits = 16;
  const bool is_ours = name.size() > kDigits + 2 && name.substr(kDigits, 2) == ".v" &&
                       std::ranges::all_of(name.substr(0, kDigits), absl::ascii_isxdigit);
  return is_ours ? name.substr(0, name.find('.', kDigits + 1)) : "";
}

bool IsLocked(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  return flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

// Removes the least recently used entries, and partial files, until the rest fit. `kept` stays.
void Trim(const TokenCache& cache, const std::string& kept) {
  struct Stored {
    std::pair<time_t, int64_t> used;
    int64_t bytes;
    std::string path, lock;
  };
  std::vector<Stored> files;
  int64_t total = 0;
  for (const std::string& name : ListFolder(cache.folder).value_or(std::vector<std::string>())) {
    const std::string path = JoinPath(cache.folder, name);
    struct stat info{};
    if (EntryOf(name).empty() || name.ends_with(".lock") || stat(path.c_str(), &info) != 0)
      continue;
    files.push_back({{info.st_mtim.tv_sec, info.st_mtim.tv_nsec},
                     info.st_size,
                     path,
                     JoinPath(cache.folder, absl::StrCat(EntryOf(name), ".lock"))});
    total += info.st_size;
  }
  std::ranges::sort(files, {}, &Stored::used);
  for (const auto& [used, bytes, path, lock] : files) {
    if (total <= cache.limit) return;
    if (path == kept || IsLocked(path) || IsLocked(lock) || !RemovePath(path).ok()) continue;
    RemovePath(lock).IgnoreError();
    total -= bytes;
  }
}

// Sets `bad_input` if the fault is `make`'s own, which another folder would not mend.
absl::StatusOr<TokenBytes> WriteEntry(const std::string& path, uint64_t stamp, ByteSource make,
                                      const EntryLock& lock, bool& bad_input) {
  WEFT_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path, kPrivateFile));
  absl::crc32c_t checksum{0};
  absl::Status written;
  const absl::Status made = make([&](std::string_view bytes) {
    lock.ShowProgress();
    checksum = ExtendChecksum(checksum, bytes);
    return written = file.Append(bytes);
  });
  bad_input = !made.ok() && written.ok();
  WEFT_RETURN_IF_ERROR(made);
  const Trailer trailer = {.stamp = stamp, .checksum = static_cast<uint32_t>(checksum)};
  WEFT_RETURN_IF_ERROR(file.Append({reinterpret_cast<const char*>(&trailer), sizeof(trailer)}));
  WEFT_RETURN_IF_ERROR(file.Commit());
  if (std::optional<TokenBytes> entry = ReadEntry(path, stamp)) return *std::move(entry);
  return absl::UnavailableError(absl::StrCat(path, ": does not hold what was just written to it"));
}

}  // namespace

absl::StatusOr<TokenBytes> ReadOrMake(const TokenCache& cache, const CacheKey& key, ByteSource make,
                                      absl::FunctionRef<void(std::string_view)> warn) {
  const std::string& folder = cache.folder;
  const std::string path = JoinPath(
      folder, absl::StrCat(absl::Hex(key.name, absl::kZeroPad16), ".v", Trailer().version));
  if (std::optional<TokenBytes> entry = ReadEntry(path, key.stamp)) return *std::move(entry);
  // The write reports a failure.
  if (CreateFolder(folder).ok()) chmod(folder.c_str(), kPrivateFolder);
  const EntryLock lock(path + ".lock");
  if (lock.Acquire()) RemovePartials(path);
  if (std::optional<TokenBytes> entry = ReadEntry(path, key.stamp)) return *std::move(entry);

  bool bad_input = false;
  absl::StatusOr<TokenBytes> entry = WriteEntry(path, key.stamp, make, lock, bad_input);
  if (entry.ok()) Trim(cache, path);
  if (entry.ok() || bad_input) return entry;
  warn(absl::StrCat("warning: the tokens are not cached: ", entry.status().message(),
                    "; set WEFT_CACHE to another folder"));
  const std::string temporary =
      PartialPath(JoinPath(FirstVariable({"TMPDIR"}, "/tmp"), "weft-tokens"));
  const absl::Cleanup remove = [&] { RemovePath(temporary).IgnoreError(); };  // It stays mapped.
  return WriteEntry(temporary, key.stamp, make, lock, bad_input);
}

absl::StatusOr<uint64_t> StampOfFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  return Mix64(file.bytes().size()) ^ ChecksumOf(file);
}

}  // namespace weft::trainer
