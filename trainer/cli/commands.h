// The commands of `weft`.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "trainer/cli/arguments.h"

namespace weft::trainer {

absl::Status TrainCommand(Arguments& arguments);
absl::Status EvalCommand(Arguments& arguments);
absl::Status ExportCommand(Arguments& arguments);
absl::Status SampleCommand(Arguments& arguments);
absl::Status DownloadCommand(Arguments& arguments);
absl::Status TokenizeCommand(Arguments& arguments);
absl::Status DataCommand(Arguments& arguments);
absl::Status PlanCommand(Arguments& arguments);
absl::Status CalibrateCommand(Arguments& arguments);
absl::Status VerifyCommand(Arguments& arguments);
absl::Status ScheduleCommand(Arguments& arguments);
absl::Status OptCommand(Arguments& arguments);
absl::Status SelfTestCommand(Arguments& arguments);

// 0 for done, 2 for bad input, 1 for anything else.
int ExitStatus(const absl::Status& status);
// The one line that reports a failure.
std::string ErrorLine(const absl::Status& status);

}  // namespace weft::trainer
