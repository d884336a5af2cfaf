// Writes a checkpoint's weights as a Hugging Face folder, without the folder that the run began
// with.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "trainer/checkpoint/checkpoint.h"

namespace weft::trainer {

// Unless `force` is set, `path` must be new, empty or an earlier export, and not the model that the
// run began with. Holds only a few rows of the model at a time.
absl::Status ExportCheckpoint(const Checkpoint& checkpoint, const std::string& path, bool force);

}  // namespace weft::trainer
