#include "trainer/checkpoint/series.h"

#include <algorithm>
#include <functional>
#include <sstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/checkpoint/disk.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"

namespace weft {
namespace {

using trainer::FileNameOf;
using trainer::JoinPath;

constexpr std::string_view kPrefix = "step-";

// Fails with kDataLoss if the checkpoint was saved as another step's.
absl::Status CheckName(const std::string& path, const Manifest& manifest) {
  std::string saved_as = manifest.name;
  // If the manifest does not hold its folder's name, take the step from the run's record.
  if (saved_as.empty()) {
    const trainer::Json record =
        trainer::ReadJsonObject(JoinPath(path, trainer::run_files::kRecord))
            .value_or(trainer::Json());
    if (const trainer::Json* step = record.Find("step"))
      saved_as = absl::StrCat(kPrefix, step->Dump());
  }
  if (!saved_as.starts_with(kPrefix) || saved_as == FileNameOf(path)) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("it was saved as ", saved_as, ", so it has been copied or renamed"));
}

bool WasSavedAs(const std::string& path) {
  const absl::StatusOr<trainer::MappedFile> file =
      trainer::MappedFile::Open(JoinPath(path, kManifestFile));
  const absl::StatusOr<Manifest> manifest =
      file.ok() ? ParseManifest(file->bytes()) : file.status();
  return manifest.ok() && CheckName(path, *manifest).ok();
}

}  // namespace

std::string DamagedCheckpoint::ToString() const {
  return absl::StrCat("checkpoint ", FileNameOf(path), " is damaged: ", how);
}

std::string CheckpointSeries::PathOf(int64_t step) const {
  return JoinPath(folder_, absl::StrCat(kPrefix, step));
}

absl::StatusOr<std::vector<std::string>> CheckpointSeries::Names() const {
  if (!trainer::PathExists(folder_)) return std::vector<std::string>();
  WEFT_ASSIGN_OR_RETURN(std::vector<std::string> names, trainer::ListFolder(folder_));
  std::erase_if(names, [](const std::string& name) { return !name.starts_with(kPrefix); });
  return names;
}

absl::StatusOr<std::vector<int64_t>> CheckpointSeries::Steps() const {
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> names, Names());
  std::vector<int64_t> steps;
  for (const std::string& name : names) {
    int64_t step = 0;
    if (absl::SimpleAtoi(name.substr(kPrefix.size()), &step) && name == FileNameOf(PathOf(step)))
      steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

absl::StatusOr<NewestCheckpoint> CheckpointSeries::Newest(const Peers& peers) const {
  // One process lists the folder for all, since hosts may briefly see different contents.
  WEFT_ASSIGN_OR_RETURN(const std::string listed,
                        peers.AskLeader([&]() -> absl::StatusOr<std::string> {
                          WEFT_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, Steps());
                          return absl::StrJoin(steps, " ");
                        }));
  NewestCheckpoint newest;
  std::istringstream steps(listed);
  for (int64_t step = 0; steps >> step;) {
    absl::StatusOr<Checkpoint> opened = Checkpoint::Open(PathOf(step), peers);
    if (opened.ok()) {
      const absl::Status named = CheckName(opened->path(), opened->manifest());
      if (!named.ok()) opened = named;
    }
    if (!absl::IsDataLoss(opened.status())) {
      WEFT_ASSIGN_OR_RETURN(newest.checkpoint, std::move(opened));
      return newest;
    }
    newest.passed_over.push_back({PathOf(step), std::string(opened.status().message())});
  }
  if (newest.passed_over.empty()) return newest;
  return InvalidArgument(newest.passed_over[0].ToString(), ", and no sound one comes before it");
}

absl::StatusOr<std::string> CheckpointSeries::SetAside(const DamagedCheckpoint& damaged) const {
  const std::string first = JoinPath(folder_, absl::StrCat("damaged-", FileNameOf(damaged.path)));
  std::string aside = first;
  for (int number = 2; trainer::PathExists(aside); ++number)
    aside = absl::StrCat(first, "-", number);
  WEFT_RETURN_IF_ERROR(trainer::Rename(damaged.path, aside));
  return aside;
}

absl::Status CheckpointSeries::RemoveLeftovers() const {
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> names, Names());
  for (const std::string& name : names) {
    if (trainer::IsLeftover(name))
      WEFT_RETURN_IF_ERROR(trainer::RemovePath(JoinPath(folder_, name)));
  }
  return absl::OkStatus();
}

absl::Status CheckpointSeries::Prune(int64_t keep, const std::set<int64_t>& spared) const {
  WEFT_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, Steps());
  int64_t kept = 0;
  for (const int64_t step : steps) {
    const std::string path = PathOf(step);
    if (kept < keep) {
      kept += WasSavedAs(path) ? 1 : 0;
    } else if (!spared.contains(step) && !trainer::PathExists(JoinPath(path, kKeepFile)) &&
               WasSavedAs(path)) {
      WEFT_RETURN_IF_ERROR(trainer::Discard(path));
    }
  }
  return absl::OkStatus();
}

}  // namespace weft
