// Starting ranks, with awkward arguments and under the system's limits.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

class Launching : public TinyRun {
 protected:
  // `limit` is an option of the shell's ulimit, with its value.
  static Outcome RunUnder(std::string_view limit, const Words& arguments) {
    const std::string script = absl::StrCat("ulimit ", limit, R"( && exec trainer/weft "$@")");
    return RunWeft(Words{"-c", script, "sh"} + arguments, "/bin/sh");
  }
};

TEST_F(Launching, TheLauncherDoesNotReadTheUsersArguments) {
  EXPECT_THAT(Train({"--parallel.dp=2", "--parallel.processes=true", Into("ymca")}), Succeeds());
  EXPECT_EQ(Column("ymca", "loss").size(), 12);
}

// A user's mpirun would move part of a line to standard output.
TEST_F(Launching, StandardErrorIsWrittenInWholeLines) {
  std::array<int, 2> ends;
  ASSERT_EQ(pipe2(ends.data(), O_DIRECT), 0);  // Each read gets what one write gave.
  RunWeft({"-c", absl::StrCat("exec trainer/weft nonsense 2>&", ends[1])}, "/bin/bash");
  close(ends[1]);
  std::vector<std::string> writes;
  std::array<char, 4096> bytes;
  for (ssize_t size = 0; (size = read(ends[0], bytes.data(), bytes.size())) > 0;)
    writes.emplace_back(bytes.data(), size);
  close(ends[0]);
  EXPECT_THAT(writes, testing::ElementsAre("weft: nonsense: unknown command (see weft --help)\n"));
}

// Tests otherwise see loopback alone, unlike any real host. This interface leads nowhere.
TEST_F(Launching, ProcessesStartOnAHostThatHasANetworkInterface) {
  const auto run_on_host = [](const Words& command) {
    return RunWeft(Words{"-c", R"(PATH=$PATH:/usr/sbin:/sbin exec unshare -rn sh -ec "$0" sh "$@")",
                         R"(ip link set lo up
                            ip link add near type veth peer name far
                            ip address add 192.0.2.1/24 dev near
                            ip link set near up
                            ip link set far up
                            exec "$@")"} +
                       command,
                   "/bin/sh");
  };
  if (const Outcome trial = run_on_host({"true"}); trial.exit_status != 0)
    GTEST_SKIP() << "cannot make a network namespace: " << trial.err;
  EXPECT_THAT(run_on_host(Words{"trainer/weft"} +
                          Command("train", {"--parallel.dp=2", "--parallel.processes=true"})),
              Succeeds());
}

TEST_F(Launching, MoreThreadsThanMemoryAllowsIsAnError) {
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  GTEST_SKIP() << "A sanitizer reserves terabytes of addresses.";
#endif
  // The threads' stacks alone would take 8 GiB.
  EXPECT_THAT(RunUnder("-s 8192 && ulimit -v 2000000",
                       Command("train", {"--parallel.dp=1024", "--train.batch=1024"})),
              IsRefused("of 1024: cannot start a thread"));
}

TEST_F(Launching, ACheckpointMayHaveMoreRanksThanFilesMayBeOpen) {
  const Words wide = {"--parallel.dp=200", "--train.batch=200", "--parallel.zero=1",
                      "--optim.schedule=constant"};
  ASSERT_THAT(RunUnder("-n 128", Command("train", wide + Words{"--train.steps=1"})), Succeeds());
  ASSERT_THAT(RunUnder("-n 128", Command("train", wide + Words{"--train.steps=2"})), Succeeds());
  ExpectUnbrokenBits(wide + Words{"--train.steps=2"});
  EXPECT_THAT(RunUnder("-n 128", Command("eval", wide + Words{Valid()})), Succeeds());
  ASSERT_THAT(RunUnder("-n 128", {"export", Path("out"), "--out=" + Path("copy/model")}),
              Succeeds());
  EXPECT_TRUE(Weights("copy") == Weights("out"));
}

}  // namespace
}  // namespace weft::trainer
