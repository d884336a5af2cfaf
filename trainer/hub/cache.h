// One repository's part of the Hugging Face cache, which other programs and users share:
//
//   models--org--name/blobs/ETAG             a file's contents
//   models--org--name/snapshots/COMMIT/FILE  a link to its blob
//   models--org--name/refs/REVISION          the commit that a branch or tag was last seen at
//   models--org--name/.no_exist/COMMIT/FILE  says that there is no such file
//   .locks/models--org--name/ETAG.lock       held by whoever downloads that blob
//
// Weft adds one kind of note, which other programs ignore:
//
//   models--org--name/.complete_refs/REVISION   the commit at which it last fetched the whole model
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/io/file.h"

namespace weft::trainer::hub {

// Every name given to it must have been checked (see hub_name.h).
class Cache {
 public:
  Cache(std::string root, std::string_view repository);

  std::string Snapshot(std::string_view commit) const;
  std::string Blob(std::string_view etag) const;

  std::optional<std::string> CommitOf(std::string_view revision) const;
  std::optional<std::string> CompleteCommitOf(std::string_view revision) const;
  std::vector<std::string> Commits() const;  // Of all the snapshots.
  bool Has(std::string_view commit, std::string_view file) const;
  bool IsKnownAbsent(std::string_view commit, std::string_view file) const;

  // These are only hints, so they fail silently on a read-only cache.
  void NoteCommit(std::string_view revision, std::string_view commit) const;
  void NoteCompleteCommit(std::string_view revision, std::string_view commit) const;
  void NoteAbsent(std::string_view commit, std::string_view file) const;

  // Takes the lock of a blob. If another process holds it, calls `on_wait` and waits. The lock is
  // released when the result is destroyed or the process ends.
  absl::StatusOr<Descriptor> Lock(std::string_view etag, absl::FunctionRef<void()> on_wait) const;

  // Puts a blob into a snapshot.
  absl::Status Link(std::string_view commit, std::string_view file, std::string_view etag) const;

 private:
  std::string Path(std::string_view section, std::string_view name) const;
  std::optional<std::string> ReadRef(std::string_view section, std::string_view revision) const;

  std::string root_;
  std::string name_;
};

}  // namespace weft::trainer::hub
