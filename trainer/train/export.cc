#include "trainer/train/export.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "autograd/base/status.h"
#include "trainer/checkpoint/disk.h"
#include "trainer/hub/hub_cache_path.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/models/folder/export_mark.h"
#include "trainer/models/transformer.h"
#include "trainer/models/weights.h"
#include "trainer/train/resume/run_record.h"

namespace weft {
namespace {

// Not "model", which would pass for one and start from random weights.
constexpr std::string_view kModelFiles = "model_files";

absl::StatusOr<ModelFolder> ModelFilesIn(const Checkpoint& checkpoint) {
  const std::string folder = JoinPath(checkpoint.path(), kModelFiles);
  if (!IsFolder(folder)) {
    return InvalidArgument(checkpoint.path(), ": has no ", kModelFiles,
                           ", so `weft train` did not save it");
  }
  return ModelFolder::Open(folder, /*ignore_weights=*/true);
}

// What not even --force allows.
absl::Status CheckMayHoldAModel(const std::string& path) {
  if (IsInHubCache(path)) {
    return InvalidArgument(path, ": is in the Hugging Face cache, whose models must stay as they ",
                           "were downloaded; export to a folder outside it");
  }
  for (std::string folder = RealPath(path); folder.size() > 1; folder = FolderOf(folder)) {
    if (PathExists(JoinPath(folder, kManifestFile)) &&
        PathExists(JoinPath(folder, run_files::kRecord))) {
      return InvalidArgument(path, ": is part of the checkpoint ", folder,
                             "; export to a folder outside it");
    }
  }
  return absl::OkStatus();
}

bool IsModelOfARun(const std::string& path) {
  const std::string real = RealPath(path);
  return FileNameOf(real) == run_files::kModel &&
         PathExists(JoinPath(FolderOf(real), run_files::kRecord));
}

// Fails if writing `files` and weights to `path` could replace what Weft did not write.
absl::Status CheckHoldsOnlyOwnFiles(const std::string& path, const ModelFiles& files) {
  if (IsModelOfARun(path)) return absl::OkStatus();
  const std::optional<ExportMark> mark = ExportMark::In(path);
  if (!mark) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(path));
    const auto other = std::ranges::find_if_not(names, IsLeftover);
    if (other == names.end()) return absl::OkStatus();
    return InvalidArgument(path, ": holds ", *other, ", and is not marked as an export of Weft's");
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> names, ModelFileNames(path));
  for (const std::string& name : names) {
    const auto stamp = mark->files.find(name);
    const std::string file = JoinPath(path, name);
    if (stamp == mark->files.end() ? files.contains(name)
                                   : FileStamp::Of(file).value_or(FileStamp()) != stamp->second) {
      return InvalidArgument(file, ": is not as Weft exported it");
    }
  }
  return absl::OkStatus();
}

// By its weights, since it may have moved. It may well be an export of an earlier run.
absl::Status CheckIsNotTheBase(const std::string& path, const LanguageModel& model,
                               const RunRecord& record) {
  const absl::StatusOr<ModelFolder> folder = ModelFolder::Open(path);
  if (!folder.ok() || !folder->has_weights() ||
      !BeganWith(record, WeightsFingerprint(model, *folder).value_or(""))) {
    return absl::OkStatus();
  }
  return InvalidArgument(path, ": holds the model that the run began with");
}

}  // namespace

absl::StatusOr<ModelFiles> FilesOfTrainedModel(const ModelFolder& base, const DataSurvey& data,
                                               const Checkpoint* start) {
  LearnedSettings learned = {data.stop_tokens, data.reads_bytes};
  // What earlier steps taught still holds, even if the data has changed since.
  if (start != nullptr) {
    if (const absl::StatusOr<ModelFolder> earlier = ModelFilesIn(*start); earlier.ok()) {
      for (const int32_t token : StopTokensOf(*earlier).value_or(std::vector<int32_t>()))
        learned.stop_tokens.insert(token);
      learned.reads_bytes |= earlier->config_json().Find(kByteTokensField) != nullptr;
    }
    for (const int32_t token : StopTokensOf(base).value_or(std::vector<int32_t>())) {
      if (!data.stop_tokens.contains(token)) learned.stop_tokens.erase(token);
    }
  }
  return ExportedFiles(base, learned);
}

Attachments AsAttachments(const ModelFiles& files) {
  Attachments attachments;
  for (const auto& [name, contents] : files) attachments[JoinPath(kModelFiles, name)] = contents;
  return attachments;
}

absl::Status ExportCheckpoint(const Checkpoint& checkpoint, const std::string& path, bool force) {
  WEFT_RETURN_IF_ERROR(CheckMayHoldAModel(path));
  WEFT_ASSIGN_OR_RETURN(const ModelFolder source, ModelFilesIn(checkpoint));
  WEFT_ASSIGN_OR_RETURN(const ModelFiles files, ExportedFiles(source));
  WEFT_ASSIGN_OR_RETURN(const RunRecord record, RecordIn(checkpoint));
  WEFT_ASSIGN_OR_RETURN(const LanguageModel model,
                        BuildTrainingModel(source.config(), /*batch=*/1, /*seq_len=*/1));
  if (!force && IsFolder(path)) {
    absl::Status status = CheckIsNotTheBase(path, model, record);
    if (status.ok()) status = CheckHoldsOnlyOwnFiles(path, files);
    if (!status.ok()) {
      return InvalidArgument(status.message(),
                             "; choose another --out, or give --force to replace the model there");
    }
  }
  return ExportWeights(model, checkpoint, files, {path, record.step});
}

}  // namespace weft
