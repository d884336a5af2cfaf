// From a run file's settings to a model and the options of its engine.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/engine/engine.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/models/transformer.h"

namespace weft {

// `options` points into the other two, so a job stays where it is made.
struct Job {
  ModelFolder folder;
  LanguageModel model;
  EngineOptions options;
};

// Reads the model's folder but none of its weights. `launched_ranks` is the number of processes
// under a launcher, which the layout must fill, and otherwise 0.
absl::StatusOr<std::unique_ptr<Job>> PrepareJob(const RunConfig& config, int launched_ranks);

// The same with a folder that is open already.
absl::StatusOr<std::unique_ptr<Job>> PrepareJob(const RunConfig& config, ModelFolder folder,
                                                int launched_ranks);

// Of the weights' elements.
double TrainedShare(const LanguageModel& model, const ParameterFilter& frozen);

absl::StatusOr<ModelFolder> OpenModelWithoutWeights(const RunConfig& config);

// Only the options that concern the device, its memory and its links.
EngineOptions DeviceOptionsOf(const RunConfig& config);

absl::StatusOr<ScheduleChoice> ScheduleNamed(const std::string& name_or_path);

}  // namespace weft
