#include <iostream>

#include "absl/strings/str_format.h"
#include "autograd/base/status.h"
#include "autograd/text/text.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/launch.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"
#include "trainer/train/resume/base_model.h"
#include "trainer/train/resume/signals.h"
#include "trainer/train/train.h"

namespace weft::trainer {
namespace {

struct TrainFlags {
  bool profile = false;
  OtherRun other_run = OtherRun::kRefuse;
  std::optional<std::string> dump_folder;
};

absl::StatusOr<RunConfig> ParseTrainFlags(Arguments& arguments, TrainFlags& flags) {
  flags.profile = arguments.TakeSwitch("profile");
  if (arguments.TakeSwitch("accept_changes")) flags.other_run = OtherRun::kAcceptChanges;
  if (arguments.TakeSwitch("start_over")) {
    if (flags.other_run != OtherRun::kRefuse)
      return InvalidArgument("give --accept_changes or --start_over, not both");
    flags.other_run = OtherRun::kStartOver;
  }
  WEFT_ASSIGN_OR_RETURN(flags.dump_folder, arguments.TakeText("dump"));
  WEFT_ASSIGN_OR_RETURN(RunConfig config, arguments.FinishWithRunFile());
  if (flags.other_run == OtherRun::kStartOver || !PinBaseCommit(config.output.dir, config))
    PinBaseCommit(config.checkpoint.from, config);
  return config;
}

constexpr std::string_view kDumpMark = "# Written by weft train --dump.\n";

// Writes the graph after each pass as a numbered file.
PassOptions DumpingTo(const std::string& folder) {
  return {.verify = true,
          .observer = [folder, count = 0](std::string_view pass, const Graph& graph) mutable {
            WEFT_RETURN_IF_ERROR(CreateFolder(folder));
            const std::string path = absl::StrFormat("%s/%02d-%s.weft", folder, count++, pass);
            WEFT_RETURN_IF_ERROR(CheckReplaceable(
                path, [](std::string_view text) { return text.starts_with(kDumpMark); }));
            return WriteFile(path, absl::StrCat(kDumpMark, ToText(graph)));
          }};
}

}  // namespace

absl::Status TrainCommand(Arguments& arguments) {
  HandleStopSignals();
  TrainFlags flags;
  const absl::StatusOr<RunConfig> config = ParseTrainFlags(arguments, flags);
  return Launch(arguments.command_line(), config, [&](const RunConfig& decided, Job& job) {
    if (flags.dump_folder && Peers(job.options.communicator).leads())
      job.options.passes = DumpingTo(ResolvePath(*flags.dump_folder));
    return Train(decided, job, {std::cout, OutputIsTerminal(job), flags.profile}, flags.other_run);
  });
}

}  // namespace weft::trainer
