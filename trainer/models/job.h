// A job is a task under one layout: its graph, and the options for the engine that will run it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/engine/options.h"
#include "trainer/models/adapters.h"
#include "trainer/models/task.h"

namespace weft::trainer {

// `options` points into the other members, so a job must not be moved.
struct Job {
  std::shared_ptr<const TrainingTask> task;
  Model model;
  EngineOptions options;
  std::optional<Adaptation> lora;
  std::string layout_record;  // The text of weft-layout.json, if a search chose the layout.
};

// Opens the task but loads none of its weights. `launched_ranks` is the number of processes under a
// launcher, which the layout must use all of, and otherwise 0.
absl::StatusOr<std::unique_ptr<Job>> PrepareJob(const RunConfig& config, int launched_ranks);

// The same with a task that is open already.
absl::StatusOr<std::unique_ptr<Job>> PrepareJob(const RunConfig& config,
                                                std::shared_ptr<const TrainingTask> task,
                                                int launched_ranks);

// The optimizer of each weight, and which are frozen. The model must outlive the result.
absl::StatusOr<TrainingSpec> TrainingOf(const RunConfig& config, const Model& model);

// The fraction of the weights' elements that are in the `chosen` ones.
double ShareOf(const Model& model, const ParameterFilter& chosen);

// Only the options that concern the device, its memory and its links.
EngineOptions DeviceOptionsOf(const RunConfig& config);

absl::StatusOr<ScheduleChoice> ScheduleNamed(const std::string& name_or_path);

}  // namespace weft::trainer
