// The checkpoints of one run: a folder that holds step-N for some steps.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/peers.h"

namespace weft {

// A checkpoint that holds a file of this name is never pruned.
inline constexpr std::string_view kKeepFile = "keep";

struct DamagedCheckpoint {
  std::string path;
  std::string how;

  std::string ToString() const;
};

struct NewestCheckpoint {
  std::optional<Checkpoint> checkpoint;
  std::vector<DamagedCheckpoint> passed_over;  // Newer checkpoints that were damaged.
};

class CheckpointSeries {
 public:
  // The folder need not exist.
  explicit CheckpointSeries(std::string folder) : folder_(std::move(folder)) {}

  std::string PathOf(int64_t step) const;
  // Newest first.
  absl::StatusOr<std::vector<int64_t>> Steps() const;

  // The newest that is sound, and is named for the step that it was saved as. Fails if there are
  // some and all are damaged. Every process calls this.
  absl::StatusOr<NewestCheckpoint> Newest(const Peers& peers) const;

  // The calls below are for the one process that owns the folder.

  // Renames a damaged checkpoint out of the series, and returns its new path.
  absl::StatusOr<std::string> SetAside(const DamagedCheckpoint& damaged) const;
  // Removes what a crash left half written or half removed.
  absl::Status RemoveLeftovers() const;
  // Removes all but the newest `keep`, those of the steps in `spared` and those with a kKeepFile.
  // A folder that was not saved under its name, such as a copy, is neither counted nor removed.
  absl::Status Prune(int64_t keep, const std::set<int64_t>& spared = {}) const;

 private:
  absl::StatusOr<std::vector<std::string>> Names() const;

  std::string folder_;
};

}  // namespace weft
