#include "trainer/checkpoint/writer.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/checkpoint/disk.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/safetensors_header.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kShardPrefix = "rank-";

std::string ShardName(int rank) {
  return absl::StrFormat("%s%05d.safetensors", kShardPrefix, rank);
}

// "w" for all of it, and otherwise as in "w[0:8,4:6]".
std::string NameOfPiece(const std::string& name, const TensorType& type, const Window& window) {
  if (window.shape == type.shape) return name;
  std::vector<std::string> ranges;
  ranges.reserve(window.shape.size());
  for (int axis = 0; axis < type.rank(); ++axis)
    ranges.push_back(
        absl::StrCat(window.offset[axis], ":", window.offset[axis] + window.shape[axis]));
  return absl::StrCat(name, "[", absl::StrJoin(ranges, ","), "]");
}

absl::StatusOr<StoredFile> WriteShard(const std::string& folder, const Manifest& manifest, int rank,
                                      ShardSource& source) {
  Json::Object entries;
  int64_t data_bytes = 0;
  for (const auto& [name, tensor] : manifest.tensors) {
    const std::string dtype = absl::AsciiStrToUpper(DTypeName(tensor.type.dtype));
    for (const auto& [writer, at, window] : tensor.pieces) {
      if (writer != rank) continue;
      const int64_t bytes = window.size() * SizeOf(tensor.type.dtype);
      data_bytes += bytes;
      entries.emplace_back(NameOfPiece(name, tensor.type, window),
                           SafetensorsEntry(dtype, window.shape, at, at + bytes));
    }
  }
  const std::string header = SafetensorsHeader(std::move(entries));
  const int64_t start = std::ssize(header);
  StoredFile file = {ShardName(rank), start + data_bytes};
  const auto contents = [&](int64_t at, std::span<char> bytes) {
    const size_t copied = at < start ? header.copy(bytes.data(), bytes.size(), at) : 0;
    return source.Read(rank, std::max<int64_t>(at - start, 0), bytes.subspan(copied));
  };
  WEFT_ASSIGN_OR_RETURN(file.crc32c, WriteChecksummed(JoinPath(folder, file.name), file.bytes,
                                                      contents, [&] { return source.awaited(); }));
  return file;
}

// Returns the size and the checksum of each file, separated by spaces.
absl::StatusOr<std::string> WriteShards(const std::string& folder, const Manifest& manifest,
                                        int first, ShardSource& source) {
  if (!IsFolder(folder)) {
    return InvalidArgument("rank ", first, " cannot see ", folder,
                           "; checkpoints need a folder that all hosts share");
  }
  std::string words;
  for (int rank = first; rank < first + source.ranks(); ++rank) {
    WEFT_ASSIGN_OR_RETURN(const StoredFile file, WriteShard(folder, manifest, rank, source));
    absl::StrAppend(&words, file.bytes, " ", file.crc32c, " ");
  }
  source.Release();
  for (int rank = first; rank < first + source.ranks(); ++rank)
    WEFT_RETURN_IF_ERROR(Sync(JoinPath(folder, ShardName(rank))));
  return words;
}

absl::StatusOr<StoredFile> WriteText(const std::string& folder, const std::string& name,
                                     std::string_view text) {
  const std::string path = JoinPath(folder, name);
  const auto contents = [&](int64_t at, std::span<char> bytes) {
    text.copy(bytes.data(), bytes.size(), at);
    return absl::OkStatus();
  };
  StoredFile file = {name, std::ssize(text)};
  WEFT_RETURN_IF_ERROR(CreateFolder(std::string(FolderOf(path))));
  WEFT_ASSIGN_OR_RETURN(file.crc32c,
                        WriteChecksummed(path, file.bytes, contents, [] { return true; }));
  WEFT_RETURN_IF_ERROR(Sync(path));
  return file;
}

absl::Status Commit(const std::string& partial, const std::string& path, Manifest& manifest,
                    const std::vector<std::string>& reports, const Attachments& attachments) {
  std::istringstream words(absl::StrJoin(reports, ""));
  for (StoredFile file; words >> file.bytes >> file.crc32c;) {
    file.name = ShardName(static_cast<int>(manifest.shards.size()));
    manifest.shards.push_back(file);
  }
  std::set<std::string_view> folders = {""};
  for (const auto& [name, text] : attachments) {
    WEFT_ASSIGN_OR_RETURN(manifest.attachments.emplace_back(), WriteText(partial, name, text));
    for (std::string_view up = FolderOf(name); !up.empty(); up = FolderOf(up)) folders.insert(up);
  }
  WEFT_RETURN_IF_ERROR(
      WriteText(partial, std::string(kManifestFile), ManifestToText(manifest)).status());
  for (const std::string_view folder : folders)
    WEFT_RETURN_IF_ERROR(Sync(JoinPath(partial, folder)));
  return Publish(partial, path);
}

absl::Status CheckDestination(const std::string& path, const Attachments& attachments) {
  if (const std::string_view name = FileNameOf(path); !IsInnerPath(name))
    return InvalidArgument("\"", path, "\" does not end in a name for the checkpoint");
  for (const auto& [name, text] : attachments) {
    if (!IsInnerPath(name) || name == kManifestFile || name.starts_with(kShardPrefix))
      return InvalidArgument("a checkpoint cannot hold an attachment named \"", name, "\"");
  }
  if (!PathExists(path) || PathExists(JoinPath(path, ShardName(0)))) return absl::OkStatus();
  if (const auto names = ListFolder(path); names.ok() && names->empty()) return absl::OkStatus();
  return InvalidArgument(path, ": is not a checkpoint, so a checkpoint cannot replace it");
}

}  // namespace

absl::Status WriteCheckpoint(std::string path, Manifest manifest, ShardSource& source,
                             const Attachments& attachments, const Peers& peers) {
  while (path.ends_with('/')) path.pop_back();
  WEFT_ASSIGN_OR_RETURN(const std::string name,
                        peers.AskLeader([&]() -> absl::StatusOr<std::string> {
                          WEFT_RETURN_IF_ERROR(CheckDestination(path, attachments));
                          const std::string partial = PartialPath(path);
                          WEFT_RETURN_IF_ERROR(CreateFolder(partial));
                          return std::string(FileNameOf(partial));
                        }));
  const std::string partial = JoinPath(FolderOf(path), name);
  const auto reports = peers.Exchange(WriteShards(partial, manifest, peers.index(), source));
  absl::Status status = reports.status();
  if (peers.leads()) {
    if (status.ok()) status = Commit(partial, path, manifest, *reports, attachments);
    if (!status.ok()) RemovePath(partial).IgnoreError();
  }
  return peers.Agree(status);
}

}  // namespace weft::trainer
