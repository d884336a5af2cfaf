#include "trainer/cli/launch.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <iostream>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/comm/mpi_communicator.h"
#include "runtime/comm/mpi_launch.h"
#include "runtime/comm/start_thread.h"
#include "trainer/checkpoint/peers.h"
#include "trainer/cli/printable.h"
#include "trainer/cli/version.h"
#include "trainer/machine/host.h"
#include "trainer/planner/run_machine.h"
#include "trainer/planner/search/layout_record.h"

namespace weft::trainer {
namespace {

constexpr char kTerminalVariable[] = "WEFT_LAUNCHED_FROM_TERMINAL";
// Passes the layout's record to the ranks that Weft launches itself, so they do not search again.
constexpr char kLayoutVariable[] = "WEFT_LAUNCHED_WITH_LAYOUT";

absl::Status PrepareAndRun(CommandLine command_line, absl::StatusOr<RunConfig> config,
                           LaunchedWork work, MpiCommunicator* launched) {
  WEFT_RETURN_IF_ERROR(config.status());
  if (launched != nullptr && config->engine.threads == 0)
    config->engine.threads = launched->cores();
  WEFT_ASSIGN_OR_RETURN(const ChosenLayout chosen, DecideLayout(*config, launched, std::cerr));
  WEFT_ASSIGN_OR_RETURN(const auto job,
                        PrepareJob(*config, launched == nullptr ? 0 : launched->size()));
  job->layout_record = chosen.record;
  EngineOptions& options = job->options;
  options.machine = chosen.machine;
  options.communicator = launched;
  if (launched == nullptr && config->parallel.processes) {
    PassOnLaunchTime();
    if (OutputIsTerminal(*job)) setenv(kTerminalVariable, "1", /*replace=*/1);
    setenv(kLayoutVariable, chosen.record.c_str(), /*replace=*/1);
    WEFT_ASSIGN_OR_RETURN(const int exit_status,
                          RelaunchUnderMpi(static_cast<int>(options.mesh->size()), command_line));
    std::exit(exit_status > 2 ? 1 : exit_status);  // The ranks have printed their own errors.
  }
  return work(*config, *job);
}

}  // namespace

absl::StatusOr<ChosenLayout> DecideLayout(RunConfig& config, Communicator* communicator,
                                          std::ostream& out) {
  const int ranks = config.parallel.auto_ranks;
  if (ranks > 0 && communicator != nullptr && communicator->size() != ranks) {
    return InvalidArgument("the launcher started ", communicator->size(),
                           " ranks, but parallel.auto_ranks is ", ranks);
  }
  WEFT_ASSIGN_OR_RETURN(const Machine machine, MachineToRunOn(config, communicator));
  if (ranks == 0) return ChosenLayout{machine};
  const Machine available = WithFreeMemory(machine, config, communicator);
  const auto choose = [&]() -> absl::StatusOr<std::string> {
    const char* passed_on = communicator == nullptr ? nullptr : std::getenv(kLayoutVariable);
    if (passed_on != nullptr && *passed_on != '\0') return passed_on;
    return RecallOrSearch({config, machine, available, absl::StrCat(kVersion, " ", kCommit)},
                          [&](std::string_view text) {
                            out << Printable(text) << '\n' << std::flush;
                          });
  };
  // A search may outlast the timeout, so the first process keeps saying that it is still at work.
  const Peers peers(communicator);
  std::packaged_task<absl::StatusOr<std::string>()> task(choose);
  std::future<absl::StatusOr<std::string>> result = task.get_future();
  absl::StatusOr<std::jthread> searcher = std::jthread();
  if (peers.leads()) searcher = runtime::StartThread<std::jthread>(std::move(task));
  const std::chrono::duration<double> pause(std::min(config.parallel.timeout_s / 4, 1.0));
  ChosenLayout chosen = {machine};
  while (chosen.record.empty()) {
    WEFT_ASSIGN_OR_RETURN(chosen.record, peers.AskLeader([&]() -> absl::StatusOr<std::string> {
      WEFT_RETURN_IF_ERROR(searcher.status());
      if (result.wait_for(pause) == std::future_status::ready) return result.get();
      return "";
    }));
  }
  WEFT_RETURN_IF_ERROR(ApplyRecord(chosen.record, config));
  return chosen;
}

absl::Status Launch(CommandLine command_line, const absl::StatusOr<RunConfig>& config,
                    LaunchedWork work) {
  WEFT_ASSIGN_OR_RETURN(const bool launched, LaunchedByMpi());
  if (!launched) return PrepareAndRun(command_line, config, work, nullptr);

  // Even with a bad run file the ranks join the job, so that only one of them reports it.
  return RunAsLaunchedRank(config.value_or(RunConfig()).parallel.timeout_s,
                           [&](MpiCommunicator& communicator) {
                             return PrepareAndRun(command_line, config, work, &communicator);
                           });
}

absl::Status RunAsLaunchedRank(double timeout_s,
                               absl::FunctionRef<absl::Status(MpiCommunicator&)> work) {
  WEFT_ASSIGN_OR_RETURN(const auto communicator, CreateMpiCommunicator(absl::Seconds(timeout_s)));
  const absl::Status status = work(*communicator);
  if (status.ok()) return status;
  communicator->Abort(status);
  communicator->FailJob(ErrorLine(status), ExitStatus(status));
}

bool OutputIsTerminal(const Job& job) {
  if (job.options.communicator != nullptr) return std::getenv(kTerminalVariable) != nullptr;
  return isatty(STDOUT_FILENO) == 1;
}

}  // namespace weft::trainer
