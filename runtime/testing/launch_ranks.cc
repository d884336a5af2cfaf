#include "runtime/testing/launch_ranks.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/comm/mpi_launch.h"
#include "runtime/comm/threads.h"

namespace weft::runtime {
namespace {

std::string ReadFile(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

JobResult RelaunchThisTest(Environment environment, const std::vector<std::string>& arguments) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string filter =
      absl::StrCat("--gtest_filter=", test.test_suite_name(), ".", test.name());
  const std::string log = absl::StrCat(testing::TempDir(), "/job-", getpid());
  environment["ASAN_OPTIONS"] = "detect_leaks=0";  // Open MPI leaks.
  environment["PATH"] = "/nonexistent";
  // Set by --config=tsan.
  for (const char* name : {"TSAN_OPTIONS", "PMIX_MCA_gds"}) {
    if (const char* value = std::getenv(name)) environment[name] = value;
  }
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = fork();
  if (child == 0) {
    setpgid(0, 0);
    clearenv();
    for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
    dup2(creat((log + ".out").c_str(), 0600), STDOUT_FILENO);
    dup2(creat((log + ".err").c_str(), 0600), STDERR_FILENO);
    std::vector<std::string> argv = {"test", filter};
    argv.insert(argv.end(), arguments.begin(), arguments.end());
    std::_Exit(RelaunchUnderMpi(kRanks, argv).value());
  }
  int status = -1;
  waitpid(child, &status, 0);
  while (wait(nullptr) > 0) {  // Hangs if the job left a process behind.
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, ReadFile(log + ".out"),
          ReadFile(log + ".err")};
}

void OnMpiRanks(const std::function<void(MpiCommunicator&)>& body, int exit_status,
                const std::string& errors, absl::Duration timeout, const Environment& environment) {
  ASSERT_OK_AND_ASSIGN(const bool launched, LaunchedByMpi());
  if (launched) {
    ASSERT_OK_AND_ASSIGN(const auto communicator, CreateMpiCommunicator(timeout));
    body(*communicator);
    return;
  }
  const JobResult job = RelaunchThisTest(environment);
  EXPECT_EQ(job.exit_status, exit_status) << job.output;
  EXPECT_EQ(job.errors, errors);
  EXPECT_THAT(job.output, testing::HasSubstr("Running 1 test"));
}

void OnThreadRanks(int ranks, absl::Duration timeout,
                   const std::function<void(Communicator&)>& body) {
  std::vector<std::jthread> threads;
  for (auto& communicator : CreateThreadCommunicators(ranks, timeout)) {
    threads.emplace_back([&body, owned = std::move(communicator)] { body(*owned); });
  }
}

Channel& Open(Communicator& communicator, int id, absl::Span<const int> ranks) {
  return *communicator.OpenChannel(id, ranks).value();
}

absl::Status Barrier(Channel& channel) {
  return channel.AllReduce(nullptr, nullptr, 0, DType::kF32, Reduction::kSum);
}

absl::Status Sum(Channel& channel, std::vector<float>& data) {
  return channel.AllReduce(data.data(), data.data(), std::ssize(data), DType::kF32,
                           Reduction::kSum);
}

}  // namespace weft::runtime
