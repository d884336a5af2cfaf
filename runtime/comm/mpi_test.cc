// How an MPI job starts, and how it ends when something goes wrong.
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/comm/mpi_communicator.h"
#include "runtime/comm/mpi_launch.h"
#include "runtime/comm/op_label.h"
#include "runtime/testing/launch_ranks.h"

namespace weft::runtime {
namespace {

using ::testing::AllOf;

TEST(MpiJobTest, PrintsOneMessageWhenAllRanksFail) {
  OnMpiRanks([](MpiCommunicator& job) { job.FailJob(absl::StrCat("bad at ", job.rank()), 2); }, 2,
             "bad at 0\n");
}

TEST(MpiJobTest, FailsWhenTheOtherRanksHaveFinished) {
  OnMpiRanks(
      [](MpiCommunicator& job) {
        if (job.rank() == 2) job.FailJob("bad at 2", 2);
      },
      2, "bad at 2\n");
}

TEST(MpiJobTest, LetsTheOtherRanksLeaveBeforeItFails) {
  OnMpiRanks(
      [](MpiCommunicator& job) {
        if (job.rank() == 0) job.FailJob("bad at 0", 2);
        if (job.rank() != 1) return;
        std::atexit([] {
          absl::SleepFor(absl::Seconds(1));
          std::fputs("rank 1 left\n", stderr);
        });
      },
      2, "bad at 0\nrank 1 left\n");
}

TEST(MpiJobTest, FailsWhileAnotherRankIsStuck) {
  OnMpiRanks(
      [](MpiCommunicator& job) {
        if (job.rank() == 0) absl::SleepFor(absl::InfiniteDuration());
        if (job.rank() == 1) job.FailJob("bad at 1", 3);
        job.FailJob(Barrier(Open(job)).message(), 3);
      },
      3, "bad at 1\n");
}

TEST(MpiJobTest, ReportsARankThatWasKilled) {
  if (LaunchedByMpi().value()) std::raise(SIGKILL);
  const JobResult job = RelaunchThisTest();
  EXPECT_EQ(job.exit_status, 128 + SIGKILL);
  EXPECT_THAT(job.errors, testing::HasSubstr("signal 9"));
}

TEST(MpiJobTest, ArgumentsReachTheRanksUnchanged) {
  const std::vector<std::string> arguments = {":",
                                              "--mca",
                                              "a",
                                              "b",
                                              "",
                                              "-n",
                                              "--",
                                              "--version",
                                              "'one' \"two\"",
                                              "$HOME `x` *;\\",
                                              "two\nlines\n",
                                              "a=b,c",
                                              "\xFF",
                                              "--output.dir=runs/ymca"};
  if (LaunchedByMpi().value()) {
    std::ifstream command_line("/proc/self/cmdline");
    std::vector<std::string> words;
    for (std::string word; std::getline(command_line, word, '\0');) words.push_back(word);
    EXPECT_EQ(std::vector(words.begin() + 2, words.end()), arguments);
    return;
  }
  const JobResult job = RelaunchThisTest({}, arguments);
  EXPECT_EQ(job.exit_status, 0) << job.output << job.errors;
  EXPECT_THAT(job.output, testing::HasSubstr("Running 1 test"));
}

TEST(MpiJobTest, AnUnfinishedLineStaysOnItsStream) {
  OnMpiRanks(
      [](MpiCommunicator& job) {
        if (job.rank() != 0) return;
        for (const auto& [text, stream] :
             {std::pair("half ", stderr), {"data\n", stdout}, {"a line\n", stderr}}) {
          std::fputs(text, stream);
          std::fflush(stream);
          absl::SleepFor(absl::Milliseconds(100));  // So that the launcher reads each alone.
        }
      },
      0, "half a line\n");
}

TEST(MpiJobTest, SharedMemoryHasNoNameThatAnotherJobCouldOpen) {
  OnMpiRanks([](MpiCommunicator&) {
    std::ifstream file("/proc/self/maps");
    const std::string mappings(std::istreambuf_iterator<char>(file), {});
    EXPECT_THAT(mappings, AllOf(testing::HasSubstr("/SYSV00000000 (deleted)"),
                                testing::Not(testing::HasSubstr("sm_segment"))));
  });
}

TEST(MpiJobTest, RelaunchesInsideASlurmAllocation) {
  OnMpiRanks(
      [](MpiCommunicator& job) {
        EXPECT_EQ(job.local_size(), kRanks);
        EXPECT_GE(job.cores(), 1);
        EXPECT_THAT(CreateMpiCommunicator(kTestTimeout), FailsWith("only once"));
      },
      0, "", kTestTimeout,
      {{"SLURM_JOBID", "1"},
       {"SLURM_JOB_ID", "1"},
       {"SLURM_NODELIST", "localhost"},
       {"SLURM_NTASKS", "1"},
       {"SLURM_TASKS_PER_NODE", "1"}});
}

// In a rank, runs `body` once all have started, and does not return. Elsewhere, runs the job.
JobResult RunJob(absl::Duration timeout, const std::function<absl::Status(Communicator&)>& body) {
  if (!LaunchedByMpi().value()) return RelaunchThisTest();
  const auto job = CreateMpiCommunicator(timeout).value();
  absl::Status status = Barrier(Open(*job));
  if (status.ok()) status = body(*job);
  job->FailJob(status.message(), 3);
}

pid_t Relauncher() { return std::stoi(std::getenv("WEFT_RELAUNCHER")); }

TEST(MpiFailureTest, ADeathIsReportedWithTheCollectiveAndTheOp) {
  const JobResult job = RunJob(absl::InfiniteDuration(), [](Communicator& communicator) {
    const OpLabel label("the test's sum");
    std::vector<float> data(6);
    // Lets the watchdogs end their first sleep. Until then the launcher could report a death first.
    absl::SleepFor(absl::Milliseconds(100));
    WEFT_RETURN_IF_ERROR(Sum(Open(communicator), data));
    if (communicator.rank() == 1) std::raise(SIGKILL);
    return Sum(Open(communicator), data);
  });
  EXPECT_NE(job.exit_status, 0);
  EXPECT_THAT(job.errors,
              testing::ContainsRegex(
                  R"(rank 1 \(process [0-9]+\) died; rank 0 had reached all_reduce\(sum\) )"
                  R"(of f32\[6\] on channel 0 \(op: the test's sum\))"));
}

TEST(MpiFailureTest, AStoppedRankIsNamedThoughOthersWaitInLine) {
  const JobResult job = RunJob(absl::Seconds(2), [](Communicator& communicator) {
    const int rank = communicator.rank();
    if (rank == 2) std::raise(SIGSTOP);
    if (rank == 1) absl::SleepFor(absl::Milliseconds(500));
    return Barrier(Open(communicator, 1, {rank, rank + 1}));
  });
  EXPECT_EQ(job.exit_status, 3);
  EXPECT_THAT(job.errors, AllOf(testing::HasSubstr("timed out after 2s"),
                                testing::HasSubstr("; no answer from rank 2\n")));
}

TEST(MpiFailureTest, RanksDoNotOutliveTheProcessThatStartedThem) {
  const JobResult job = RunJob(absl::InfiniteDuration(), [](Communicator& communicator) {
    std::signal(SIGTERM, SIG_IGN);
    if (communicator.rank() == 1) std::raise(SIGSTOP);
    if (communicator.rank() == 0) kill(Relauncher(), SIGKILL);
    return Barrier(Open(communicator));
  });
  EXPECT_EQ(job.exit_status, -1);
}

TEST(MpiFailureTest, ALauncherThatDiesIsNamedWithItsSignal) {
  const JobResult job = RunJob(absl::InfiniteDuration(), [](Communicator& communicator) {
    if (communicator.rank() == 0) kill(getppid(), SIGKILL);
    absl::SleepFor(absl::InfiniteDuration());
    return absl::OkStatus();
  });
  EXPECT_EQ(job.exit_status, 128 + SIGKILL);
  EXPECT_THAT(job.errors, testing::HasSubstr("mpiexec was ended by signal 9 (Killed)"));
}

TEST(MpiFailureTest, RequestsToStopReachTheRanksAndTheirStatusComesBack) {
  static std::atomic<int> received = 0;
  const JobResult job = RunJob(kTestTimeout, [](Communicator& communicator) {
    for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
      std::signal(signal, [](int number) { received = number; });
      WEFT_RETURN_IF_ERROR(Barrier(Open(communicator)));
      // To the whole group, as a terminal does.
      if (communicator.rank() == 0) kill(signal == SIGUSR1 ? Relauncher() : -Relauncher(), signal);
      while (received != signal) absl::SleepFor(absl::Milliseconds(1));
    }
    absl::SleepFor(absl::Seconds(1));  // Longer than mpiexec would let them live.
    return absl::CancelledError("saved");
  });
  EXPECT_EQ(job.exit_status, 3);
  EXPECT_EQ(job.errors, "saved\n");
}

absl::StatusOr<bool> LaunchedWith(const Environment& environment) {
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  absl::StatusOr<bool> launched = LaunchedByMpi();
  for (const auto& [name, value] : environment) unsetenv(name.c_str());
  return launched;
}

TEST(MpiLaunchTest, TellsALaunchFromAShell) {
  EXPECT_FALSE(LaunchedWith({}).value());
  EXPECT_FALSE(LaunchedWith({{"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "0"}}).value());
  EXPECT_FALSE(LaunchedWith({{"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}).value());
  EXPECT_FALSE(
      LaunchedWith({{"SLURM_STEP_ID", "4294967290"}, {"SLURM_STEP_NUM_TASKS", "4"}}).value());
  EXPECT_TRUE(LaunchedWith({{"OMPI_COMM_WORLD_SIZE", "2"}}).value());
  EXPECT_TRUE(LaunchedWith({{"PMIX_RANK", "1"}, {"SLURM_STEP_NUM_TASKS", "4"}}).value());
}

TEST(MpiLaunchTest, RefusesWhatCannotWork) {
  EXPECT_THAT(LaunchedWith({{"SLURM_STEP_NUM_TASKS", "4"}}), FailsWith("srun --mpi=pmix"));
  EXPECT_THAT(LaunchedWith({{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}}), FailsWith("bin/mpiexec"));
  EXPECT_THAT(CreateMpiCommunicator(kTestTimeout), FailsWith("not started by mpirun"));
  EXPECT_THAT(RelaunchUnderMpi(0, {"weft"}), FailsWith("cannot start 0 processes"));
}

}  // namespace
}  // namespace weft::runtime
