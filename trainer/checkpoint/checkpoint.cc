#include "trainer/checkpoint/checkpoint.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/io/checksum.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"

namespace weft {
namespace {

using trainer::InputFile;
using trainer::JoinPath;

constexpr int64_t kMaxManifestBytes = int64_t{1} << 30;

// How many files a checkpoint may have open. The rest of the process needs descriptors too.
size_t OpenFileBudget() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 4, 1, 256);
}

// Hundreds of ranks may be threads that read at once. A thread holds this lock while it has a
// rank's file open, so that the process stays within the budget.
std::mutex& LockForShard(int rank) {
  static std::array<std::mutex, 16> locks;
  return locks[rank % std::min(locks.size(), OpenFileBudget())];
}

absl::Status Damage(std::string_view path, std::string_view how) {
  return absl::DataLossError(absl::StrCat(path, ": ", how));
}

// Only a missing file counts as damage. Lack of permission, for example, does not.
absl::StatusOr<InputFile> OpenPart(const std::string& path) {
  absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (absl::IsNotFound(file.status())) return Damage(path, "is missing");
  return file;
}

absl::StatusOr<Manifest> ReadManifest(const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(const InputFile file, OpenPart(JoinPath(folder, kManifestFile)));
  if (file.size() > kMaxManifestBytes) return Damage(file.path(), "is too large for a manifest");
  WEFT_ASSIGN_OR_RETURN(const std::string text, file.Read(0, file.size()));
  absl::StatusOr<Manifest> manifest = ParseManifest(text);
  WEFT_RETURN_IF_ERROR(WithContext(manifest.status(), file.path()));
  return manifest;
}

absl::Status Verify(const std::string& folder, const StoredFile& stored) {
  WEFT_ASSIGN_OR_RETURN(const InputFile file, OpenPart(JoinPath(folder, stored.name)));
  if (file.size() != stored.bytes)
    return Damage(file.path(), absl::StrCat("has ", file.size(), " bytes, not ", stored.bytes));
  constexpr int64_t kBytesAtOnce = 1 << 20;
  std::string bytes;
  absl::crc32c_t crc{0};
  for (int64_t at = 0; at < file.size(); at += kBytesAtOnce) {
    bytes.resize(std::min(file.size() - at, kBytesAtOnce));
    const absl::Status read = file.Read(at, std::ssize(bytes), bytes.data());
    if (!read.ok()) return absl::DataLossError(read.message());
    crc = trainer::ExtendChecksum(crc, bytes);
  }
  if (crc == absl::crc32c_t{stored.crc32c}) return absl::OkStatus();
  return Damage(file.path(), "does not match its checksum");
}

absl::Status VerifyShare(const std::string& folder, const Manifest& manifest, const Peers& peers) {
  for (const auto* files : {&manifest.attachments, &manifest.shards}) {
    for (size_t i = peers.index(); i < files->size(); i += peers.size())
      WEFT_RETURN_IF_ERROR(Verify(folder, (*files)[i]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& path, const Peers& peers) {
  absl::StatusOr<Manifest> manifest =
      absl::NotFoundError(absl::StrCat(path, ": no such checkpoint"));
  if (trainer::IsFolder(path)) manifest = ReadManifest(path);
  if (!manifest.ok()) return peers.Agree(manifest.status());
  Checkpoint checkpoint(path, *std::move(manifest));
  if (const size_t ranks = checkpoint.manifest_.shards.size(); ranks <= OpenFileBudget()) {
    for (int rank = 0; std::cmp_less(rank, ranks); ++rank)
      checkpoint.held_.push_back(checkpoint.Shard(rank).value_or(nullptr));
  }
  WEFT_RETURN_IF_ERROR(peers.Agree(VerifyShare(path, checkpoint.manifest_, peers)));
  return checkpoint;
}

absl::StatusOr<std::shared_ptr<const InputFile>> Checkpoint::Shard(int rank) const {
  if (rank < std::ssize(held_) && held_[rank] != nullptr) return held_[rank];
  WEFT_ASSIGN_OR_RETURN(InputFile file, OpenPart(JoinPath(path_, manifest_.shards[rank].name)));
  return std::make_shared<const InputFile>(std::move(file));
}

absl::Status Checkpoint::Read(std::string_view name, const Window& window, void* elements) const {
  const auto found = manifest_.tensors.find(name);
  if (found == manifest_.tensors.end()) return InvalidArgument(path_, ": has no tensor ", name);
  const StoredTensor& tensor = found->second;
  const Window whole = Window::Whole(tensor.type.shape);
  if (window.shape.size() != whole.shape.size() || window.offset.size() != whole.shape.size() ||
      !whole.Contains(window)) {
    return InvalidArgument(path_, ": ", name, " is ", tensor.type.ToString(),
                           ", so it has no part ", ShapeToString(window.shape), " at ",
                           ShapeToString(window.offset));
  }
  const int64_t size = SizeOf(tensor.type.dtype);
  for (const Piece& piece : tensor.pieces) {
    if (Intersect(piece.window, window).size() == 0) continue;
    std::unique_lock<std::mutex> lock;
    if (held_.empty()) lock = std::unique_lock(LockForShard(piece.rank));
    WEFT_ASSIGN_OR_RETURN(const auto file, Shard(piece.rank));
    uint64_t header = 0;
    absl::Status status = file->Read(0, sizeof(header), &header);
    const int64_t start = sizeof(header) + std::min<uint64_t>(header, file->size()) + piece.at;
    ForEachSharedRun(piece.window, window, [&](int64_t from, int64_t to, int64_t length) {
      if (!status.ok()) return;
      status = file->Read(start + (from * size), length * size,
                          static_cast<std::byte*>(elements) + (to * size));
    });
    WEFT_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Checkpoint::Attachment(std::string_view name) const {
  if (std::ranges::count(manifest_.attachments, name, &StoredFile::name) == 0)
    return absl::NotFoundError(absl::StrCat(path_, ": was saved without ", name));
  WEFT_ASSIGN_OR_RETURN(const InputFile file, OpenPart(JoinPath(path_, name)));
  return file.Read(0, file.size());
}

}  // namespace weft
