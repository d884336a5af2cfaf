#include <iostream>

#include "autograd/base/status.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/printable.h"
#include "trainer/models/job.h"
#include "trainer/train/data_report.h"

namespace weft {

absl::Status DataCommand(CommandLine command_line) {
  Arguments arguments(command_line.subspan(2));
  const bool json = arguments.TakeSwitch("json");
  int64_t rows = 3;
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("rows", rows));
  WEFT_ASSIGN_OR_RETURN(RunConfig config, arguments.FinishWithRunFile());
  config.model.init = RunConfig::Model::Init::kRandom;  // So that no weights are opened.
  WEFT_ASSIGN_OR_RETURN(const auto job, PrepareJob(config, 0));
  WEFT_ASSIGN_OR_RETURN(const DataReport report, ReportData(config, *job, rows));
  std::cout << (json ? report.ToJson().Dump() + "\n" : Printable(report.ToString()));
  return absl::OkStatus();
}

}  // namespace weft
