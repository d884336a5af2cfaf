// `weft eval` and `weft export`, which read a checkpoint and leave its run alone.
#include <cmath>
#include <iostream>
#include <optional>
#include <string>

#include "autograd/base/status.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/launch.h"
#include "trainer/config/spelling.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/train/export.h"
#include "trainer/train/resume/base_model.h"
#include "trainer/train/resume/start.h"
#include "trainer/train/validation.h"

namespace weft::trainer {
namespace {

struct EvalFlags {
  bool json = false;
  bool untrained = false;
  std::optional<std::string> checkpoint;
};

absl::StatusOr<RunConfig> ParseEvalFlags(Arguments& arguments, EvalFlags& flags) {
  flags.json = arguments.TakeSwitch("json");
  flags.untrained = arguments.TakeSwitch("untrained");
  WEFT_ASSIGN_OR_RETURN(flags.checkpoint, arguments.TakeText("checkpoint"));
  if (flags.untrained && flags.checkpoint)
    return InvalidArgument("give --untrained or --checkpoint, not both");
  WEFT_ASSIGN_OR_RETURN(RunConfig config, arguments.FinishWithRunFile());
  PinBaseCommit(flags.checkpoint ? ResolvePath(*flags.checkpoint) : config.output.dir, config);
  return config;
}

absl::Status Evaluate(const RunConfig& config, const EvalFlags& flags, Job& job) {
  const Peers peers(job.options.communicator);
  std::ostream nowhere(nullptr);
  WEFT_ASSIGN_OR_RETURN(Validation validation, Validation::Open(config, job));
  std::optional<Checkpoint> checkpoint;
  RunRecord record;
  if (!flags.untrained) {
    WEFT_ASSIGN_OR_RETURN(
        checkpoint,
        OpenNamedCheckpoint(flags.checkpoint ? ResolvePath(*flags.checkpoint) : config.output.dir,
                            peers, peers.leads() ? std::cerr : nowhere));
    WEFT_ASSIGN_OR_RETURN(record, RecordIn(*checkpoint));
    WEFT_ASSIGN_OR_RETURN(const std::string base, BaseChecksumOf(job));
    WEFT_RETURN_IF_ERROR(CheckHasItsBase(*checkpoint, record, job, base));
    if (const auto changes = ModelChangesSince(*checkpoint, record, job); !changes.empty())
      return InvalidArgument(checkpoint->path(), ": is of a different model: ", changes[0]);
  }
  // It takes no step, so it needs no optimizer state.
  job.options.training->optimizer = Sgd();
  job.options.training->groups.clear();
  const Checkpoint* start = checkpoint ? &*checkpoint : nullptr;
  WEFT_ASSIGN_OR_RETURN(const WeightSources sources, WeightSources::Find(job, start));
  WEFT_ASSIGN_OR_RETURN(const auto engine, sources.StartEngine(start));
  WEFT_ASSIGN_OR_RETURN(const auto result, validation.Run(*engine, [] { return false; }));
  if (result->tokens == 0) return InvalidArgument("data.valid scores no token");
  if (!peers.leads()) return absl::OkStatus();
  if (flags.json) {
    const Json json =
        Json::Object{{"checkpoint", checkpoint ? Json(checkpoint->path()) : Json()},
                     {"step", record.step},
                     {"valid_loss", std::isfinite(result->loss) ? Json(result->loss) : Json()},
                     {"tokens", result->tokens}};
    std::cout << json.Dump() << '\n';
  } else {
    std::cout << (checkpoint ? checkpoint->path() : job.task->path()) << ": " << result->ToString()
              << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status EvalCommand(Arguments& arguments) {
  EvalFlags flags;
  const absl::StatusOr<RunConfig> config = ParseEvalFlags(arguments, flags);
  return Launch(arguments.command_line(), config,
                [&](const RunConfig& decided, Job& job) { return Evaluate(decided, flags, job); });
}

absl::Status ExportCommand(Arguments& arguments) {
  ExportRequest request = {.force = arguments.TakeSwitch("force"),
                           .adapter_only = arguments.TakeSwitch("adapter")};
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> dtype, arguments.TakeText("dtype"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> base, arguments.TakeText("base"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> shard,
                        arguments.TakeText("max_shard_size"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> out, arguments.TakeText("out"));
  WEFT_ASSIGN_OR_RETURN(const std::string named, arguments.TakeFile("a checkpoint"));
  WEFT_RETURN_IF_ERROR(arguments.Finish());
  if (!out || out->empty()) return InvalidArgument("name the folder to write, as in --out=DIR");
  const std::optional<int64_t> shard_bytes = shard ? ParseByteCount(*shard) : kMaxShardBytes;
  if (!shard_bytes) return InvalidArgument("--max_shard_size: expected a size such as 5GB");
  if (request.adapter_only && dtype.value_or("float32") != "float32")
    return InvalidArgument("--dtype is for the merged model; an adapter is always float32");
  request.path = ResolvePath(*out);
  request.dtype = dtype.value_or("");
  request.max_shard_bytes = *shard_bytes;
  request.base = base.value_or("");
  WEFT_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                        OpenNamedCheckpoint(ResolvePath(named), Peers(), std::cerr));
  return ExportCheckpoint(checkpoint, request, std::cout);
}

}  // namespace weft::trainer
