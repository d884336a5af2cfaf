#include "trainer/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/base/status.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"

namespace weft::trainer::hub {
namespace {

absl::Status CreateFolderOf(std::string_view path) {
  return CreateFolder(std::string(FolderOf(path)));
}

void WriteNote(const std::string& path, std::string_view contents) {
  if (CreateFolderOf(path).ok()) WriteFile(path, contents).IgnoreError();
}

}  // namespace

Cache::Cache(std::string root, std::string_view repository)
    : root_(std::move(root)), name_("models--" + absl::StrReplaceAll(repository, {{"/", "--"}})) {}

std::string Cache::Path(std::string_view section, std::string_view name) const {
  return JoinPath(root_, absl::StrCat(name_, "/", section, "/", name));
}

std::string Cache::Snapshot(std::string_view commit) const { return Path("snapshots", commit); }
std::string Cache::Blob(std::string_view etag) const { return Path("blobs", etag); }

std::optional<std::string> Cache::ReadRef(std::string_view section,
                                          std::string_view revision) const {
  if (IsCommit(revision)) return std::string(revision);
  std::string commit = ReadText(Path(section, revision)).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

std::optional<std::string> Cache::CommitOf(std::string_view revision) const {
  return ReadRef("refs", revision);
}

std::optional<std::string> Cache::CompleteCommitOf(std::string_view revision) const {
  return ReadRef(".complete_refs", revision);
}

std::vector<std::string> Cache::Commits() const {
  std::vector<std::string> names = ListFolder(Snapshot("")).value_or(std::vector<std::string>());
  std::erase_if(names, [](const std::string& name) { return !IsCommit(name); });
  return names;
}

bool Cache::Has(std::string_view commit, std::string_view file) const {
  return access(JoinPath(Snapshot(commit), file).c_str(), F_OK) == 0;  // Its blob may be gone.
}

bool Cache::IsKnownAbsent(std::string_view commit, std::string_view file) const {
  return PathExists(Path(".no_exist", JoinPath(commit, file)));
}

void Cache::NoteCommit(std::string_view revision, std::string_view commit) const {
  if (CommitOf(revision) != commit) WriteNote(Path("refs", revision), commit);
}

void Cache::NoteCompleteCommit(std::string_view revision, std::string_view commit) const {
  if (CompleteCommitOf(revision) != commit) WriteNote(Path(".complete_refs", revision), commit);
}

void Cache::NoteAbsent(std::string_view commit, std::string_view file) const {
  WriteNote(Path(".no_exist", JoinPath(commit, file)), "");
}

absl::StatusOr<Descriptor> Cache::Lock(std::string_view etag,
                                       absl::FunctionRef<void()> on_wait) const {
  const std::string path = JoinPath(root_, absl::StrCat(".locks/", name_, "/", etag, ".lock"));
  WEFT_RETURN_IF_ERROR(CreateFolderOf(path));
  WEFT_RETURN_IF_ERROR(CreateFolderOf(Blob(etag)));
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.get() < 0) return FileError(path, "write", errno);
  // Some cluster file systems have no locks. Processes then race, but write the same bytes.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    on_wait();
    TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX));
  }
  return lock;
}

absl::Status Cache::Link(std::string_view commit, std::string_view file,
                         std::string_view etag) const {
  const std::string path = JoinPath(Snapshot(commit), file);
  WEFT_RETURN_IF_ERROR(CreateFolderOf(path));
  std::string target = absl::StrCat("../../blobs/", etag);  // Relative, so that the cache can move.
  for (auto depth = std::ranges::count(file, '/'); depth > 0; --depth) target.insert(0, "../");
  const std::string partial = PartialPath(Blob(etag));
  std::error_code error;
  std::filesystem::create_symlink(target, partial, error);
  // For a file system without links.
  if (error) std::filesystem::copy_file(Blob(etag), partial, error);
  const absl::Status status =
      error ? FileError(path, "write", error.value()) : Rename(partial, path);
  if (!status.ok()) RemovePath(partial).IgnoreError();
  return status;
}

}  // namespace weft::trainer::hub
