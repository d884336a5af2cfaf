// Runs a command on the ranks that its run file or its launcher asks for.
#pragma once

#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/comm/mpi_communicator.h"
#include "trainer/cli/commands.h"
#include "trainer/config/run_config.h"
#include "trainer/models/job.h"

namespace weft::trainer {

struct ChosenLayout {
  Machine machine;
  std::string record;  // As in layout_record.h. Empty unless a search chose the layout.
};

// Finds the machine and, for `parallel.auto_ranks`, puts the fastest layout into `config` and says
// why on `out`. That is the one which output.dir remembers, if it still holds. With a communicator
// this is collective, and the first process decides.
absl::StatusOr<ChosenLayout> DecideLayout(RunConfig& config, Communicator* communicator,
                                          std::ostream& out);

// The config is the one that the job was made from, with any layout that a search chose.
using LaunchedWork = absl::FunctionRef<absl::Status(const RunConfig&, Job&)>;

// Calls `work` once in each process that has ranks, which may be new ones. Under a launcher a
// failure, or a `config` that is one, ends the whole job with one report.
absl::Status Launch(CommandLine command_line, const absl::StatusOr<RunConfig>& config,
                    LaunchedWork work);

// Joins the launcher's job and calls `work`. A failure ends the whole job with one report.
absl::Status RunAsLaunchedRank(double timeout_s,
                               absl::FunctionRef<absl::Status(MpiCommunicator&)> work);

// Whether a person is watching standard output. A launcher gives its ranks a terminal of its own,
// even when its output goes to a file.
bool OutputIsTerminal(const Job& job);

}  // namespace weft::trainer
