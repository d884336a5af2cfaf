#include "runtime/cpu/math/thread_pool.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/cpu/math/cores.h"

namespace weft::runtime {
namespace {

TEST(ThreadPoolTest, RunsEachWorkerOnItsOwnThread) {
  ThreadPool pool(4);
  std::vector<std::thread::id> ids(4);
  pool.Run([&](int worker) { ids[worker] = std::this_thread::get_id(); });
  EXPECT_EQ(ids[0], std::this_thread::get_id());
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 4);
}

TEST(ThreadPoolTest, CoversEachIndexOnce) {
  for (const int threads : {1, 3}) {
    ThreadPool pool(threads);
    for (const int64_t count : {0, 1, 2, 7, 100}) {
      std::vector<int> visits(count);
      for (const int64_t grain : {1, 4, 1000}) {
        pool.ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
          EXPECT_TRUE(begin < end && begin % grain == 0);
          for (int64_t i = begin; i < end; ++i) ++visits[i];
        });
      }
      pool.ForEachTask(count, [&](int /*worker*/, int64_t task) { ++visits[task]; });
      EXPECT_EQ(visits, std::vector<int>(count, 4));
    }
  }
}

TEST(ThreadPoolTest, AJobMayCallItsOwnPool) {
  ThreadPool pool(3);
  std::atomic<int> calls = 0;
  pool.Run([&](int /*worker*/) {
    pool.ForEachTask(5, [&](int /*worker*/, int64_t /*task*/) { ++calls; });
  });
  EXPECT_EQ(calls, 15);
}

TEST(ThreadPoolTest, WakesThreadsThatFellAsleep) {
  ThreadPool pool(2);
  int calls = 0;
  for (int round = 0; round < 5; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    pool.Run([&](int worker) {
      if (worker == 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      ++calls;
    });
  }
  EXPECT_EQ(calls, 5);
}

TEST(ThreadPoolTest, PoolsCoexistAndPublishTheirWrites) {
  const auto rank = [] {
    constexpr int kRounds = 300;
    ThreadPool pool(3);
    std::vector<int> counts(3);
    for (int round = 0; round < kRounds; ++round)
      pool.Run([&](int worker) { ++counts[(worker + round) % 3]; });
    EXPECT_EQ(counts, std::vector<int>(3, kRounds));
  };
  const std::jthread other(rank);
  rank();
}

#ifdef __SSE2__
TEST(ThreadPoolTest, FlushesDenormalsOnlyInsideJobs) {
  ThreadPool pool(2);
  const volatile float tiny = 1e-20F;
  std::vector<float> squares(2, 1);
  pool.Run([&](int worker) { squares[worker] = tiny * tiny; });
  EXPECT_EQ(squares, std::vector<float>(2, 0));
  EXPECT_GT(tiny * tiny, 0);
}
#endif

class CgroupTest : public testing::Test {
 protected:
  ~CgroupTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  std::optional<int> Cores() const { return CgroupCores(root_ / "membership", root_); }

 private:
  std::filesystem::path root_ = std::filesystem::path(testing::TempDir()) / "cgroup";
};

TEST_F(CgroupTest, TakesTheTightestAncestorOfVersion2) {
  EXPECT_EQ(Cores(), std::nullopt);
  Write("membership", "0::/jobs/7\n");
  Write("jobs/7/cpu.max", "max 100000\n");
  EXPECT_EQ(Cores(), std::nullopt);
  Write("jobs/cpu.max", "250000 100000\n");
  Write("cpu.max", "800000 100000\n");
  EXPECT_EQ(Cores(), 3);
}

TEST_F(CgroupTest, ReadsTheRootOfVersion1InAContainer) {
  Write("membership", "3:cpuset:/other\n2:cpu,cpuacct:/docker/1f\n");
  Write("cpu/cpu.cfs_period_us", "100000\n");
  Write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(Cores(), std::nullopt);
  Write("cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(Cores(), 1);
}

TEST(AvailableCoresTest, IsWithinTheMachine) {
  EXPECT_GE(AvailableCores(), 1);
  EXPECT_LE(AvailableCores(), std::thread::hardware_concurrency());
}

}  // namespace
}  // namespace weft::runtime
