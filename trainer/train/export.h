// Writes a checkpoint's weights as a Hugging Face folder, without the folder that the run began
// with.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/data/survey.h"
#include "trainer/models/task.h"

namespace weft {

// The files that go with the weights of a run on this data. `start`, unless it is null, is the
// checkpoint that the run goes on from.
absl::StatusOr<ModelFiles> FilesOfTrainedModel(const TrainingTask& task, const DataSurvey& data,
                                               const Checkpoint* start);

// Those files, for each checkpoint to carry.
Attachments AsAttachments(const ModelFiles& files);

// Unless `force` is set, `path` must be new, empty or an earlier export, and not the model that the
// run began with. Holds only a few rows of the model at a time.
absl::Status ExportCheckpoint(const Checkpoint& checkpoint, const std::string& path, bool force);

}  // namespace weft
