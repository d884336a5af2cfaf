// The settings of a run, with their defaults. Structs and fields are named as the sections and keys
// of the run file, which docs/run-file.md describes.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/config/data_format.h"
#include "trainer/engine/options.h"

namespace weft::trainer {

// From globs over parameters' names to the axis that tp splits. A negative
// axis counts from the end, and none keeps the weight whole.
using ShardTable = std::map<std::string, std::optional<int64_t>>;

struct RunConfig {
  struct Model {
    enum class Init : uint8_t { kAuto, kRandom };

    std::string path;  // A folder is made absolute, and a hub name is left as it is.
    std::string base;  // The folder that a relative `path` was given from.
    Init init = Init::kAuto;
    std::vector<std::string> freeze;  // Globs over Hugging Face parameter names.
    std::optional<double> dropout;    // Replaces every dropout rate of the config.
    std::string weights;  // For a program: a folder or a hub name, made absolute as `path` is.
    std::string chat_template;  // A .jinja file or a model, made absolute as `path` is.
    // No key: a hub name in `path` at the commit that a stored LoRA run began with, or empty.
    std::string pinned;
  } model;

  struct Lora {
    int64_t rank = 0;  // 0: off, unless `from` is set.
    double alpha = 0;  // 0: twice the rank.
    double dropout = 0;
    std::vector<std::string> targets = {"all-linear"};  // PEFT's target_modules.
    std::vector<std::string> also_train;                // PEFT's modules_to_save.
    bool rslora = false;
    std::string from;  // A PEFT adapter's folder.
  } lora;

  struct Data {
    bool has_validation() const { return !valid.empty() || valid_fraction > 0; }

    std::vector<DataEntry> train;
    std::vector<DataEntry> valid;
    double valid_fraction = 0;
    DataFormat format;  // The keys data.kind, data.token_type, data.encoding and data.fields.
    bool shuffle = true;
    bool pack = false;
    Overflow overflow = Overflow::kError;
  } data;

  struct Train {
    int64_t steps = 100;
    std::optional<double> epochs;  // If set, it takes the place of `steps`: see TotalSteps.
    double max_minutes = 0;
    int64_t stop_after = 0;
    int64_t batch = 8;
    int64_t seq_len = 256;
    int microbatches = 1;
    int64_t seed = 0;
    std::string machine = "auto";
  } train;

  struct Optim {
    enum class Schedule : uint8_t { kConstant, kCosine, kLinear, kWsd };

    std::string name = "adamw";  // Of a registered optimizer.
    double lr = 3e-4;
    double min_lr = 0;
    Schedule schedule = Schedule::kConstant;
    int64_t warmup_steps = 0;
    double warmup_ratio = 0;  // If above 0, it takes the place of `warmup_steps`.
    int64_t decay_steps = 0;  // Of kWsd.
    // Those of the optimizer's settings that were given. optim.betas gives beta1 and beta2.
    std::map<std::string, double> settings;
    double weight_decay = 0.1;
    double clip_norm = 1;  // 0: off.
    bool skip_non_finite = true;
    int64_t max_skipped_steps = 10;  // In a row.
  } optim;

  struct Moe {
    std::optional<double> balance;  // Unset: the config's router_aux_loss_coef.
  } moe;

  struct Parallel {
    std::optional<int> dp;  // If unset: enough to use all of a launcher's ranks, or else 1.
    int tp = 1;
    int cp = 1;
    int pp = 1;
    int ep = 1;  // Among the dp * cp ranks.
    bool sequence_parallel = false;
    ShardTable shard;  // Empty: Weft chooses.
    std::string schedule = "1f1b";
    std::optional<int> chunks;  // If unset: the schedule's own number.
    int auto_ranks = 0;
    bool processes = false;
    double timeout_s = 300;
  } parallel;

  struct Checkpoint {
    int64_t every = 0;
    double every_minutes = 30;
    int64_t keep = 3;
    int64_t keep_every = 0;
    bool keep_best = true;
    std::string from;
  } checkpoint;

  struct Eval {
    int64_t every = 0;
    int64_t max_batches = 0;
  } eval;

  struct Output {
    enum class Dtype : uint8_t { kFloat32, kBfloat16, kFloat16, kSource };

    std::string dir = "runs/run";   // A run file's default is runs/<its name>, beside it.
    Dtype dtype = Dtype::kFloat32;  // Of the exported model.
    bool trace = false;
  } output;

  struct Debug {
    double link_mb_per_s = 0;
  } debug;

  // The keys that mean to the engine just what they say, such as train.dtype and parallel.zero.
  // PrepareJob fills in the other options, which it works out from several keys.
  EngineOptions engine;

  // The keys that the file or a flag set, as "section.key".
  std::set<std::string, std::less<>> given;
};

// Reads a TOML run file, then `flags` of the form --section.key=value, which win over it, and
// validates the result. `path` and the paths in flags are relative to the user's working
// folder, and paths in the file are relative to the file. All come back absolute.
absl::StatusOr<RunConfig> LoadRunConfig(const std::string& path,
                                        std::span<const std::string> flags = {});

absl::Status ApplyFlags(std::span<const std::string> flags, RunConfig& config);

// The error for a key that does not exist, with the key that was probably meant, if there is one.
absl::Status UnknownKey(std::string_view name);

// Holds a config that was built in code to the same rules as one that was loaded.
absl::Status ValidateRunConfig(const RunConfig& config);

// The optimizer of that name, with those of the section's settings that it has.
NamedOptimizer OptimizerNamed(const std::string& name, const RunConfig::Optim& optim);

// Whether `parallel.schedule` is a path rather than a name.
bool IsScheduleFile(std::string_view schedule);

// `steps`, or the fewest steps that cover `epochs` passes over `num_sequences`.
int64_t TotalSteps(const RunConfig::Train& train, int64_t num_sequences);

// The rate of `step`, counted from 1, in a run of `steps`.
double LearningRate(const RunConfig::Optim& optim, int64_t step, int64_t steps);

}  // namespace weft::trainer
