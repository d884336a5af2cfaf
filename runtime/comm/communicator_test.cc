// The contract of a communicator, on threads and on MPI alike.
#include "runtime/comm/communicator.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "autograd/base/random.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/testing/launch_ranks.h"

namespace weft::runtime {
namespace {

using ::testing::AllOf;
using Bytes = std::vector<uint8_t>;
using Counts = std::vector<int64_t>;

class CommunicatorTest : public testing::TestWithParam<std::string> {
 protected:
  static void OnRanks(const std::function<void(Communicator&)>& body,
                      absl::Duration timeout = kTestTimeout) {
    if (GetParam() == "Mpi") return OnMpiRanks(body, 0, "", timeout);
    OnThreadRanks(kRanks, timeout, body);
  }
};

INSTANTIATE_TEST_SUITE_P(, CommunicatorTest, testing::Values("Threads", "Mpi"),
                         [](const auto& info) { return info.param; });

template <typename T>
void Append(Bytes& bytes, T value) {
  bytes.resize(bytes.size() + sizeof(T));
  std::memcpy(&bytes[bytes.size() - sizeof(T)], &value, sizeof(T));
}

template <typename Element>
Bytes Encode(DType dtype, int64_t count, Element element) {
  Bytes bytes;
  for (int64_t i = 0; i < count; ++i) {
    const double value = element(i);
    if (dtype == DType::kF32) Append(bytes, static_cast<float>(value));
    if (dtype == DType::kBF16) Append(bytes, FloatToBF16(static_cast<float>(value)));
    if (dtype == DType::kI32) Append(bytes, static_cast<int32_t>(static_cast<int64_t>(value)));
    if (dtype == DType::kBool) Append(bytes, value != 0);
  }
  return bytes;
}

// Floats vary widely in size, so that a sum in another order has other bits.
double InputElement(DType dtype, int rank, int64_t i) {
  const uint32_t bits = RandomStream(1, 0, rank)[i];
  if (dtype == DType::kI32) return static_cast<int32_t>(bits);
  if (dtype == DType::kBool) return bits & 1;
  const float value = std::ldexp(UnitUniform(bits) - 0.5F, static_cast<int>(bits % 16) - 8);
  return dtype == DType::kF32 ? value : BF16ToFloat(FloatToBF16(value));
}

Bytes Input(DType dtype, int rank, int64_t count) {
  return Encode(dtype, count, [&](int64_t i) { return InputElement(dtype, rank, i); });
}

Bytes Reduced(DType dtype, Reduction reduction, absl::Span<const int> ranks, int64_t count) {
  return Encode(dtype, count, [&](int64_t i) {
    double result = InputElement(dtype, ranks[0], i);
    for (const int rank : ranks.subspan(1)) {
      result = Combine(reduction, result, InputElement(dtype, rank, i));
      if (IsFloat(dtype) && reduction == Reduction::kSum) result = static_cast<float>(result);
    }
    return result;
  });
}

int64_t SumOfFirst(const Counts& counts, int parts) {
  return std::reduce(counts.begin(), counts.begin() + parts);
}

// Holds both reducing collectives to the reference, out of place and in place.
void CheckReductions(Communicator& communicator, int id, const std::vector<int>& ranks, DType dtype,
                     Reduction reduction, const Counts& counts) {
  if (std::ranges::count(ranks, communicator.rank()) == 0) return;
  Channel& channel = Open(communicator, id, ranks);
  ASSERT_EQ(ranks[channel.index()], communicator.rank());
  const int64_t count = SumOfFirst(counts, channel.size());
  SCOPED_TRACE(absl::StrCat(ReductionName(reduction), " of ", count, " ", DTypeName(dtype)));
  const Bytes in = Input(dtype, communicator.rank(), count);
  const Bytes expected = Reduced(dtype, reduction, ranks, count);

  Bytes out(in.size());
  ASSERT_OK(channel.AllReduce(in.data(), out.data(), count, dtype, reduction));
  EXPECT_TRUE(out == expected);
  out = in;
  ASSERT_OK(channel.AllReduce(out.data(), out.data(), count, dtype, reduction));
  EXPECT_TRUE(out == expected);

  const int64_t offset = SumOfFirst(counts, channel.index()) * SizeOf(dtype);
  Bytes part(counts[channel.index()] * SizeOf(dtype));
  ASSERT_OK(channel.ReduceScatter(in.data(), part.data(), counts, dtype, reduction));
  EXPECT_TRUE(std::equal(part.begin(), part.end(), expected.begin() + offset));
  out = in;
  ASSERT_OK(channel.ReduceScatter(out.data(), out.data() + offset, counts, dtype, reduction));
  EXPECT_TRUE(std::equal(part.begin(), part.end(), out.begin() + offset));
}

TEST_P(CommunicatorTest, ReducesEveryTypeInTheOrderOfTheGroup) {
  OnRanks([](Communicator& communicator) {
    EXPECT_EQ(communicator.size(), kRanks);
    EXPECT_EQ(communicator.local_size(), kRanks);
    for (const DType dtype : {DType::kF32, DType::kBF16, DType::kI32, DType::kBool}) {
      for (const Reduction reduction :
           {Reduction::kSum, Reduction::kMax, Reduction::kMin, Reduction::kLogSumExp}) {
        if (reduction == Reduction::kLogSumExp && !IsFloat(dtype)) continue;
        CheckReductions(communicator, 0, {0, 1, 2}, dtype, reduction, {0, 0, 0});
        CheckReductions(communicator, 0, {0, 1, 2}, dtype, reduction, {0, 1, 0});
        CheckReductions(communicator, 0, {2, 0, 1}, dtype, reduction, {37, 0, 90});
        CheckReductions(communicator, 0, {1, 2, 0}, dtype, reduction, {1025, 5000, 3});
        CheckReductions(communicator, 1, {2, 0}, dtype, reduction, {2, 1500});
        CheckReductions(communicator, 1, {1}, dtype, reduction, {9});
      }
    }
  });
}

TEST_P(CommunicatorTest, ReducesMoreThanOnePiece) {
  OnRanks([](Communicator& communicator) {
    CheckReductions(communicator, 0, {2, 1, 0}, DType::kF32, Reduction::kSum, {300001, 7, 131072});
    CheckReductions(communicator, 0, {0, 2}, DType::kF32, Reduction::kSum, {0, 600001});
  });
}

TEST_P(CommunicatorTest, KeepsNanAndEmptyLogSumExp) {
  OnRanks([](Communicator& communicator) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    for (const Reduction reduction : {Reduction::kMax, Reduction::kMin, Reduction::kLogSumExp}) {
      std::array<float, 2> data = {communicator.rank() == 1 ? NAN : 1.0F, -kInfinity};
      ASSERT_OK(Open(communicator).AllReduce(data.data(), data.data(), 2, DType::kF32, reduction));
      EXPECT_TRUE(std::isnan(data[0]));
      EXPECT_EQ(data[1], -kInfinity);
    }
  });
}

TEST_P(CommunicatorTest, GathersUnevenParts) {
  OnRanks([](Communicator& communicator) {
    const std::vector<int> ranks = {1, 2, 0};
    Channel& channel = Open(communicator, 0, ranks);
    for (const Counts& counts : {Counts{0, 0, 0}, Counts{3, 0, 1}, Counts{5, 300001, 131072}}) {
      Bytes expected;
      for (int member = 0; member < kRanks; ++member) {
        std::ranges::copy(Input(DType::kI32, ranks[member], counts[member]),
                          std::back_inserter(expected));
      }
      const Bytes in = Input(DType::kI32, communicator.rank(), counts[channel.index()]);
      Bytes out(expected.size());
      ASSERT_OK(channel.AllGather(in.data(), out.data(), counts, DType::kI32));
      EXPECT_TRUE(out == expected);

      std::ranges::fill(out, 0);
      uint8_t* own = out.data() + (SumOfFirst(counts, channel.index()) * SizeOf(DType::kI32));
      std::ranges::copy(in, own);
      ASSERT_OK(channel.AllGather(own, out.data(), counts, DType::kI32));
      EXPECT_TRUE(out == expected);
    }
  });
}

TEST_P(CommunicatorTest, ExchangesUnevenParts) {
  OnRanks([](Communicator& communicator) {
    constexpr std::array<int64_t, 5> kSizes = {0, 1, 777, 1 << 19, 600001};
    for (int seed = 0; seed < 4; ++seed) {
      const auto message = [&](int from, int to) {
        const int pair = (from * kRanks) + to;
        return Input(DType::kBool, pair, kSizes[RandomStream(seed, 0, 0)[pair] % kSizes.size()]);
      };
      Bytes in;
      Bytes expected;
      Counts send_bytes;
      Counts receive_bytes;
      for (const int peer : kEveryone) {
        const Bytes sent = message(communicator.rank(), peer);
        const Bytes received = message(peer, communicator.rank());
        in.insert(in.end(), sent.begin(), sent.end());
        expected.insert(expected.end(), received.begin(), received.end());
        send_bytes.push_back(std::ssize(sent));
        receive_bytes.push_back(std::ssize(received));
      }
      Bytes out(expected.size());
      ASSERT_OK(Open(communicator).AllToAll(in.data(), send_bytes, out.data(), receive_bytes));
      EXPECT_TRUE(out == expected);
    }
  });
}

TEST_P(CommunicatorTest, CountsPastThirtyOneBits) {
#if __has_feature(thread_sanitizer)
  GTEST_SKIP() << "the shadow memory would be too large";
#endif
  OnRanks([](Communicator& communicator) {
    if (communicator.rank() == 2) return;
    // Pages that are only read take no memory.
    constexpr int64_t kCount = (int64_t{1} << 31) + 5;
    void* pages = mmap(nullptr, kCount, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(pages, MAP_FAILED);
    madvise(pages, kCount, MADV_HUGEPAGE);
    auto* data = static_cast<uint8_t*>(pages);
    data[kCount - 1 - communicator.rank()] = 1;
    EXPECT_OK(Open(communicator, 0, {0, 1})
                  .ReduceScatter(data, data, {kCount, 0}, DType::kBool, Reduction::kMax));
    if (communicator.rank() == 0) {
      EXPECT_EQ(Bytes(data + kCount - 3, data + kCount), (Bytes{0, 1, 1}));
    }
    munmap(pages, kCount);
  });
}

TEST_P(CommunicatorTest, ChannelsAreIndependent) {
  OnRanks([](Communicator& communicator) {
    const auto drive = [&](int id) {
      for (int round = 0; round < 200; ++round) {
        std::vector<float> data(round % 10 == 0 ? 30000 : 3, static_cast<float>(round + id));
        ASSERT_OK(Sum(Open(communicator, id), data));
        ASSERT_EQ(std::ranges::count(data, kRanks * (round + id)), std::ssize(data));
      }
    };
    // Rank 0 finishes one channel before it starts the next, while the others wait in that.
    const std::jthread second([&] {
      if (communicator.rank() != 0) drive(2);
    });
    drive(1);
    if (communicator.rank() == 0) drive(2);
    const std::jthread third(drive, Communicator::kMaxChannelId);
    drive(0);
  });
}

TEST_P(CommunicatorTest, AbortFailsPendingAndLaterCallsEverywhere) {
  OnRanks([](Communicator& communicator) {
    const absl::Status cause = absl::NotFoundError("data.txt is gone");
    if (communicator.rank() == 2) {
      absl::SleepFor(absl::Milliseconds(20));
      communicator.Abort(cause);
      communicator.Abort(absl::InternalError("a later error"));
    }
    // Ranks 0 and 1 wait in different channels, each for the other.
    if (communicator.rank() < 2) {
      std::vector<float> data(1 << 18);
      EXPECT_EQ(Sum(Open(communicator, communicator.rank(), {0, 1}), data), cause);
    }
    EXPECT_EQ(Barrier(Open(communicator, 2)), cause);
    EXPECT_EQ(Barrier(Open(communicator, 2, {communicator.rank()})), cause);
  });
}

TEST_P(CommunicatorTest, TimeoutSaysWhoWaitedForWhom) {
  OnRanks(
      [](Communicator& communicator) {
        if (communicator.rank() == 1) return;
        std::vector<float> data(6);
        const absl::Status status = Sum(Open(communicator, 7, {1, 2, 0}), data);
        EXPECT_EQ(status.code(), absl::StatusCode::kDeadlineExceeded);
        EXPECT_THAT(status.message(),
                    testing::MatchesRegex(R"(rank [02] timed out after 200ms in all_reduce\(sum\) )"
                                          R"(of f32\[6\] on channel 7, waiting for ranks? 1.*)"));
      },
      absl::Milliseconds(200));
}

TEST_P(CommunicatorTest, RefusesCallsThatDiffer) {
  OnRanks([](Communicator& communicator) {
    std::vector<float> data(communicator.rank() == 1 ? 4 : 100000);
    EXPECT_THAT(Sum(Open(communicator), data),
                AllOf(FailsWith("disagree"), FailsWith("f32[4]"), FailsWith("f32[100000]")));
  });
}

TEST_P(CommunicatorTest, RefusesSplitsThatDiffer) {
  OnRanks([](Communicator& communicator) {
    const Counts counts = communicator.rank() == 0 ? Counts{1, 2, 3} : Counts{1, 3, 2};
    Bytes data(6);
    EXPECT_THAT(Open(communicator).AllGather(Bytes(3).data(), data.data(), counts, DType::kBool),
                FailsWith("split all_gather of bool[6] differently"));
  });
}

TEST_P(CommunicatorTest, RefusesBytesThatAreNotExpected) {
  OnRanks([](Communicator& communicator) {
    Bytes out(3);
    absl::Status status = Open(communicator)
                              .AllToAll(Bytes(9).data(), {communicator.rank() == 2 ? 7 : 1, 1, 1},
                                        out.data(), {1, 1, 1});
    status.Update(Barrier(Open(communicator)));
    EXPECT_THAT(status, FailsWith("ranks 2 and 0 disagree on channel 0: in all_to_all one sends 7 "
                                  "bytes and the other expects 1"));
  });
}

TEST_P(CommunicatorTest, OneBadCallFailsEveryRank) {
  OnRanks([](Communicator& communicator) {
    const Counts counts = {0, communicator.rank() == 1 ? -4 : 0, 0};
    EXPECT_THAT(Open(communicator).AllGather(nullptr, nullptr, counts, DType::kF32),
                AllOf(FailsWith("rank 1 in all_gather"), FailsWith("count -4 is out of range")));
  });
}

}  // namespace
}  // namespace weft::runtime
