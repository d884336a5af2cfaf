// The settings of a run. Structs and fields are named as the sections and keys of the run file,
// which docs/run-file.md describes. The defaults are here.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft {

// What to do with a row of data that is longer than a sequence.
enum class Overflow : uint8_t { kError, kTruncate, kDrop };

// What a data file holds.
enum class DataKind : uint8_t { kAuto, kText, kRows, kTokens };

// How a token file with no header stores each token.
enum class TokenType : uint8_t { kAuto, kUint16, kUint32, kInt32, kInt64 };

// How to read data files, where the files themselves do not say.
struct DataFormat {
  DataKind kind = DataKind::kAuto;
  TokenType token_type = TokenType::kAuto;
  std::string encoding = "utf-8";
};

struct RunConfig {
  struct Model {
    enum class Init : uint8_t { kAuto, kRandom };

    std::string path;  // A hub name stays as it was written.
    std::string base;  // The folder that it was written relative to.
    Init init = Init::kAuto;
    std::vector<std::string> freeze;  // Globs over Hugging Face parameter names.
  } model;

  struct Data {
    std::vector<std::string> train;  // Files or globs.
    std::vector<std::string> valid;
    DataFormat format;  // The keys data.kind, data.token_type and data.encoding.
    bool shuffle = true;
    bool pack = false;
    Overflow overflow = Overflow::kError;
  } data;

  struct Train {
    enum class Device : uint8_t { kAuto, kCpu, kCuda };
    enum class Precision : uint8_t { kAuto, kFloat32, kBFloat16 };
    enum class Recompute : uint8_t { kNone, kFull, kAuto };

    int64_t steps = 100;
    std::optional<double> epochs;  // If set, it takes the place of `steps`: see TotalSteps.
    double max_minutes = 0;
    int64_t stop_after = 0;
    int64_t batch = 8;
    int64_t seq_len = 256;
    int microbatches = 1;
    int64_t seed = 0;
    Device device = Device::kAuto;
    Precision dtype = Precision::kAuto;
    int threads = 0;  // Per rank; 0 shares out the cores.
    Recompute recompute = Recompute::kNone;
    std::string machine = "auto";
    std::optional<int64_t> memory_limit;  // Bytes per rank; unset for "auto".
  } train;

  struct Optim {
    enum class Name : uint8_t { kAdamW, kSgd };
    enum class Schedule : uint8_t { kConstant, kCosine, kLinear };

    Name name = Name::kAdamW;
    double lr = 3e-4;
    double min_lr = 0;
    Schedule schedule = Schedule::kConstant;
    int64_t warmup_steps = 0;
    std::array<double, 2> betas = {0.9, 0.95};
    double eps = 1e-8;
    double weight_decay = 0.1;
    double clip_norm = 1;  // 0: off.
    bool skip_non_finite = true;
    int64_t max_skipped_steps = 10;  // In a row.
  } optim;

  struct Parallel {
    enum class Overlap : uint8_t { kNone, kStep, kFull };

    std::optional<int> dp;  // If unset: whatever fills a launcher's ranks, or else 1.
    int tp = 1;
    int cp = 1;
    int pp = 1;
    bool sequence_parallel = false;
    int zero = 0;
    int zero_group = 0;
    std::vector<std::string> offload;
    std::string schedule = "1f1b";
    std::optional<int> chunks;  // If unset: the schedule's own number.
    Overlap overlap = Overlap::kFull;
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
    std::string dir = "runs/run";  // A run file's default is runs/<its name>, beside it.
    bool trace = false;
  } output;

  struct Debug {
    double link_mb_per_s = 0;
  } debug;

  // The keys that the file or a flag set, as "section.key".
  std::set<std::string, std::less<>> given;
};

// Reads a TOML run file, then `flags` of the form --section.key=value, which win over it, and
// validates the result. `path` and the paths in flags are relative to where the user stands, those
// in the file to the file; all come back absolute.
absl::StatusOr<RunConfig> LoadRunConfig(const std::string& path,
                                        std::span<const std::string> flags = {});

absl::Status ApplyFlags(std::span<const std::string> flags, RunConfig& config);

// The error for a key that does not exist, with the key that was probably meant, if there is one.
absl::Status UnknownKey(std::string_view name);

// Holds a config that was built in code to the same rules as one that was loaded.
absl::Status ValidateRunConfig(const RunConfig& config);

// Whether `parallel.schedule` is a path rather than a name.
bool IsScheduleFile(std::string_view schedule);

// `steps`, or the fewest steps that cover `epochs` passes over `num_sequences`.
int64_t TotalSteps(const RunConfig::Train& train, int64_t num_sequences);

// The rate of `step`, counted from 1, in a run of `steps`.
double LearningRate(const RunConfig::Optim& optim, int64_t step, int64_t steps);

}  // namespace weft
