// The registry of kinds of job. A task is what `model.path` names: a graph, where its batches come
// from, and the files that are exported with its weights. The training loop and the planner see a
// model only through this header. The kinds are the causal language model, in language/, and a
// PyTorch program, in program/.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/data/survey.h"
#include "trainer/engine/batch.h"
#include "trainer/io/json.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/models/model.h"

namespace weft::trainer {

enum class DataSplit : uint8_t { kTrain, kValid };

// An endless series of examples in a fixed order. A position counts examples from the start of the
// run, on through the epochs. What it holds does not depend on what was read before.
class Feed {
 public:
  virtual ~Feed() = default;

  // The examples in one epoch. At least 1.
  virtual int64_t size() const = 0;
  // Changes whenever the examples do. Checkpoints store it.
  virtual std::string fingerprint() const = 0;
  // What opening the data found that the user should hear of.
  virtual const DataSurvey& survey() const = 0;

  // Fails if BatchAt would for any of these positions.
  virtual absl::Status Check(int64_t first, int64_t count) const = 0;
  // A batch of train.batch rows: the examples at `count` positions from `first`, then padding that
  // is not scored. It points into the feed, and is valid until the next call.
  virtual absl::StatusOr<Batch> BatchAt(int64_t first, int64_t count) = 0;
  // How many terms the latest batch's loss is the mean of.
  virtual int64_t scored() const = 0;
};

// The sizes that bound the layouts which the planner tries.
struct TaskShape {
  int64_t layers = 1;   // The most pipeline stages.
  int64_t heads = 1;    // The most tp ranks.
  int64_t tokens = 1;   // In one example. The most cp ranks, and the unit of speeds.
  int64_t width = 1;    // The values for each token that pass from one stage to the next.
  int64_t experts = 0;  // In a sparse layer. 0 for a dense model.
  // A program is one graph without marks. It can be built only whole, and only for train.batch.
  bool is_program = false;
  bool has_sequence = true;  // For cp and sequence parallelism to split.

  // False for a program whose examples are not text, such as images.
  bool has_tokens() const { return !is_program || tokens > 1; }
};

// It does not depend on the layout, so one task serves a whole search. Thread-safe.
class TrainingTask {
 public:
  virtual ~TrainingTask() = default;

  virtual const std::string& path() const = 0;
  // If not, training starts from random weights.
  virtual bool has_weights() const = 0;
  virtual TaskShape shape() const = 0;

  // The graph for `batch` examples. The planner gives `layers` to time a copy that has only the
  // layers with those numbers, which may repeat.
  virtual absl::StatusOr<Model> Build(int64_t batch, const ModelLayout& layout,
                                      const std::optional<std::vector<int64_t>>& layers) const = 0;
  // The task and the model must outlive the result.
  virtual absl::StatusOr<Initializer> InitializerOf(const Model& model, uint64_t seed) const = 0;

  // Wildcards in the data's paths skip the files and folders in `not_data`.
  virtual absl::StatusOr<std::unique_ptr<Feed>> OpenFeed(
      DataSplit split, std::vector<std::string> not_data) const = 0;

  // The files that are exported beside the weights, after training on `data`. Each checkpoint has a
  // copy, which OpenTask must be able to open. `earlier`, unless it is empty, is the folder of that
  // copy in the checkpoint that the run goes on from.
  virtual absl::StatusOr<ModelFiles> FilesToExport(const DataSurvey& data,
                                                   const std::string& earlier) const = 0;

  // A resume is refused if either of these has changed. The first is an object with the settings
  // that decide what the model computes. The second identifies the weights that it starts from.
  virtual Json ConfigFingerprint() const = 0;
  virtual absl::StatusOr<std::string> WeightsFingerprint(const Model& model) const = 0;

  // Says how its inputs differ in meaning from those of the task whose files are in `earlier`.
  virtual std::optional<std::string> InputChangeSince(const std::string& earlier) const = 0;

  // For the lines that a run prints before its first step.
  virtual std::string DescribeDropout() const = 0;
  virtual std::vector<std::string> Warnings(const Model& model) const = 0;
};

enum class Weights : uint8_t { kRead, kIgnore };

struct TaskKind {
  std::string name;
  // Whether `model.path` is of this kind. Unset for the one kind that takes whatever no other does.
  std::function<bool(const RunConfig::Model&)> recognizes;
  std::function<absl::StatusOr<std::shared_ptr<const TrainingTask>>(const RunConfig&, Weights)>
      open;
};

// Adds a kind for the life of the process.
class TaskRegistration {
 public:
  explicit TaskRegistration(TaskKind kind);
};

// Opens `config.model.path`, after downloading it if need be. Loads no weights yet.
absl::StatusOr<std::shared_ptr<const TrainingTask>> OpenTask(const RunConfig& config,
                                                             Weights weights);

}  // namespace weft::trainer
