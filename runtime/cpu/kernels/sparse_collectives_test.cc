// What `dispatch` and `combine` put on the wire. experts_test.cc runs them in whole steps.
#include <algorithm>
#include <cstddef>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "glog/logging.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/threads.h"
#include "runtime/cpu/kernel.h"

namespace weft::runtime {
namespace {

// Counts the bytes of all-to-alls that go to and from other members, and refuses other calls.
class MeteredChannel : public Channel {
 public:
  explicit MeteredChannel(Channel& inner) : inner_(inner) {}

  int index() const override { return inner_.index(); }
  int size() const override { return inner_.size(); }
  absl::Status AllReduce(const void*, void*, int64_t, DType, Reduction) override {
    return absl::UnimplementedError("all-reduce");
  }
  absl::Status ReduceScatter(const void*, void*, absl::Span<const int64_t>, DType,
                             Reduction) override {
    return absl::UnimplementedError("reduce-scatter");
  }
  absl::Status AllGather(const void*, void*, absl::Span<const int64_t>, DType) override {
    return absl::UnimplementedError("all-gather");
  }
  absl::Status AllToAll(const void* in, absl::Span<const int64_t> send, void* out,
                        absl::Span<const int64_t> receive) override {
    sent += std::reduce(send.begin(), send.end()) - send[index()];
    received += std::reduce(receive.begin(), receive.end()) - receive[index()];
    return inner_.AllToAll(in, send, out, receive);
  }

  int64_t sent = 0;
  int64_t received = 0;

 private:
  Channel& inner_;
};

// Rank r uses every (r + 1)th row. The rows are so wide that they take two rounds.
class SparseTraffic : public testing::Test {
 protected:
  static constexpr int kRanks = 3;
  static constexpr int64_t kOwnRows = 12;
  static constexpr int64_t kRows = kRanks * kOwnRows;
  static constexpr int64_t kWidth = 65536;

  static bool RankUses(int rank, int64_t row) { return row % (rank + 1) == 0; }

  // The bytes of the others' rows that `rank` uses, and of its rows that they use, with the marks.
  static int64_t AsUser(int rank) { return Bytes(2 * kOwnRows / (rank + 1)); }
  static int64_t AsOwner(int rank) { return Bytes(12 + 6 + 4 - (kOwnRows / (rank + 1))); }
  static int64_t Bytes(int64_t rows) { return (rows * kWidth * 4) + (2 * kOwnRows); }

  struct Rank {
    std::vector<float> operand;
    std::vector<float> result;
    int64_t sent = 0;
    int64_t received = 0;
    int64_t link_bytes = 0;
  };

  // Each element of an operand is 100 * its rank + its row there.
  static void RunRank(const Node& node, Communicator& communicator, Rank& rank) {
    const int me = communicator.rank();
    for (int64_t row = 0; row < node.operand(0)->LargestShard()[0]; ++row)
      rank.operand.resize((row + 1) * kWidth, static_cast<float>((100 * me) + row));
    rank.result.resize(NumElements(node.result()->LargestShard()), -1);
    std::vector<float> mask(kRows);
    for (int64_t row = 0; row < kRows; ++row) mask[row] = RankUses(me, row) ? 2 : 0;
    ASSERT_OK_AND_ASSIGN(const Kernel kernel, PrepareKernel(node, me, 1));
    ASSERT_OK_AND_ASSIGN(Channel * channel, communicator.OpenChannel(0, {0, 1, 2}));
    MeteredChannel metered(*channel);
    ThreadPool pool(1);
    std::vector<std::byte> workspace(kernel.workspace_bytes);
    EXPECT_OK(kernel.run({pool,
                          {rank.operand.data(), mask.data()},
                          {rank.result.data()},
                          workspace.data(),
                          &metered,
                          &rank.link_bytes}));
    rank.sent = metered.sent;
    rank.received = metered.received;
  }

  static std::vector<Rank> RunOnRanks(std::string_view op) {
    const auto graph = ParseGraph(R"(
        mesh [a=3]
        partitioned
        %own = input : f32[36,65536]<a, _>
        %terms = state : f32[36,65536]<_, _ | sum a>
        %mask = state : f32[36]<_ | sum a>
        %sending = dispatch %own, %mask : f32[36,65536]<_, _>
        %all = wait %sending : f32[36,65536]<_, _>
        %summing = combine %terms, %mask : f32[36,65536]<a, _>
        %sums = wait %summing : f32[36,65536]<a, _>)");
    CHECK(graph.ok()) << graph.status();
    const auto communicators = CreateThreadCommunicators(kRanks, absl::Minutes(1));
    std::vector<Rank> ranks(kRanks);
    std::vector<std::thread> threads;
    for (const Node& node : (*graph)->nodes()) {
      for (int r = 0; r < kRanks && node.Is(op); ++r)
        threads.emplace_back([&, r] { RunRank(node, *communicators[r], ranks[r]); });
    }
    for (std::thread& thread : threads) thread.join();
    return ranks;
  }
};

TEST_F(SparseTraffic, DispatchSendsARowOnlyToTheRanksThatUseIt) {
  const std::vector<Rank> ranks = RunOnRanks("dispatch");
  for (int r = 0; r < kRanks; ++r) {
    EXPECT_EQ(ranks[r].sent, AsOwner(r));
    EXPECT_EQ(ranks[r].received, AsUser(r));
    EXPECT_EQ(ranks[r].link_bytes, std::max(AsOwner(r), AsUser(r)));
    for (int64_t row = 0; row < kRows; ++row) {
      const int64_t expected = RankUses(r, row) ? (row / kOwnRows * 100) + (row % kOwnRows) : -1;
      EXPECT_EQ(ranks[r].result[(row * kWidth) + kWidth - 1], expected) << r << ", row " << row;
    }
  }
}

TEST_F(SparseTraffic, CombineReturnsOnlyTheRowsThatARankUsed) {
  const std::vector<Rank> ranks = RunOnRanks("combine");
  for (int r = 0; r < kRanks; ++r) {
    EXPECT_EQ(ranks[r].sent, AsUser(r));
    EXPECT_EQ(ranks[r].received, AsOwner(r));
  }
  for (int64_t row = 0; row < kRows; ++row) {
    int64_t expected = 0;
    for (int r = 0; r < kRanks; ++r) expected += RankUses(r, row) ? (100 * r) + row : 0;
    EXPECT_EQ(ranks[row / kOwnRows].result[(row % kOwnRows * kWidth) + kWidth - 1], expected);
  }
}

}  // namespace
}  // namespace weft::runtime
