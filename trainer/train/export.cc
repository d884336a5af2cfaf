#include "trainer/train/export.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "autograd/base/status.h"
#include "trainer/checkpoint/disk.h"
#include "trainer/hub/names/hub_cache_path.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/models/folder/export_mark.h"
#include "trainer/models/task.h"
#include "trainer/models/weights.h"
#include "trainer/train/resume/run_record.h"

namespace weft::trainer {
namespace {

absl::StatusOr<std::shared_ptr<const TrainingTask>> OpenFolder(const std::string& path,
                                                               Weights weights) {
  return OpenTask({.model = {.path = path}, .train = {.seq_len = 1}}, weights);
}

// Refuses the places where not even --force may write.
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

// Whether `path` holds the run's base model, which may itself be an earlier export. It is
// recognised by its place, and also by its weights, since it may have been moved.
bool IsTheBase(const std::string& path, const Model& model, const Checkpoint& checkpoint,
               const RunRecord& record) {
  const std::filesystem::path base = JoinPath(checkpoint.path() + "/../..", record.base);
  if (!record.base.empty() && IdOf(base.lexically_normal()) == IdOf(path)) return true;
  const auto there = OpenFolder(path, Weights::kRead);
  return there.ok() && (*there)->has_weights() &&
         BeganWith(record, (*there)->WeightsFingerprint(model).value_or(""));
}

}  // namespace

absl::Status ExportCheckpoint(const Checkpoint& checkpoint, const std::string& path, bool force) {
  WEFT_RETURN_IF_ERROR(CheckMayHoldAModel(path));
  const std::string saved = JoinPath(checkpoint.path(), run_files::kModelFiles);
  if (!IsFolder(saved)) {
    return InvalidArgument(checkpoint.path(), ": has no ", run_files::kModelFiles,
                           ", so `weft train` did not save it");
  }
  WEFT_ASSIGN_OR_RETURN(const auto task, OpenFolder(saved, Weights::kIgnore));
  WEFT_ASSIGN_OR_RETURN(const ModelFiles files, task->FilesToExport({}, ""));
  WEFT_ASSIGN_OR_RETURN(const RunRecord record, RecordIn(checkpoint));
  WEFT_ASSIGN_OR_RETURN(const Model model, task->Build(/*batch=*/1, {}, std::nullopt));
  if (!force && IsFolder(path)) {
    const absl::Status status =
        IsTheBase(path, model, checkpoint, record)
            ? InvalidArgument(path, ": holds the model that the run began with")
            : CheckHoldsOnlyOwnFiles(path, files);
    if (!status.ok()) {
      return InvalidArgument(status.message(),
                             "; choose another --out, or give --force to replace the model there");
    }
  }
  return ExportWeights(model, checkpoint, files, {path, record.step});
}

}  // namespace weft::trainer
