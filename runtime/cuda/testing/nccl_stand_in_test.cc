// The stand-in must refuse what NCCL does, or tests that pass on it would prove little.
#include <array>
#include <string>
#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/cuda/nccl/library.h"

namespace weft::runtime::cuda {
namespace {

using ::testing::HasSubstr;

// Two ranks, with two communicators each, all driven from one thread.
class StandIn : public ::testing::Test {
 protected:
  static constexpr size_t kFloats = 8;

  struct Rank {
    std::array<ncclComm_t, 2> comms;
    cudaStream_t stream;
    float* data;
  };

  std::array<ncclResult_t, 2> Open(int comm, std::array<int, 2> devices) {
    ncclUniqueId id;
    nccl_.get_unique_id(&id);
    std::array<ncclResult_t, 2> results;
    const auto join = [&](int rank) {
      cudaSetDevice(devices[rank]);
      results[rank] = nccl_.comm_init_rank(&ranks_[rank].comms[comm], 2, id, rank);
    };
    std::thread second(join, 1);
    join(0);
    second.join();
    return results;
  }

  void SetUp() override {
    for (const int comm : {0, 1}) ASSERT_THAT(Open(comm, {0, 1}), ::testing::Each(ncclSuccess));
    for (const int rank : {0, 1}) {
      cudaStreamCreate(&On(rank).stream);
      cudaMalloc(reinterpret_cast<void**>(&On(rank).data), kFloats * sizeof(float));
    }
  }

  void TearDown() override {
    for (const int rank : {0, 1}) {
      for (ncclComm_t comm : On(rank).comms) nccl_.comm_abort(comm);
      EXPECT_EQ(cudaStreamSynchronize(On(rank).stream), cudaSuccess);
      cudaStreamDestroy(On(rank).stream);
      cudaFree(On(rank).data);
    }
  }

  Rank& On(int rank) {
    cudaSetDevice(rank);
    return ranks_[rank];
  }

  ncclResult_t Sum(int rank, size_t count, int comm = 0, size_t out_at = 0) {
    const Rank& own = On(rank);
    return nccl_.all_reduce(own.data, own.data + out_at, count, ncclFloat32, ncclSum,
                            own.comms[comm], own.stream);
  }

  // Each rank sends, and then receives.
  void Swap(bool grouped) {
    for (const int rank : {0, 1}) {
      const Rank& own = On(rank);
      if (grouped) nccl_.group_start();
      nccl_.send(own.data, 4, ncclFloat32, 1 - rank, own.comms[0], own.stream);
      nccl_.recv(own.data + 4, 4, ncclFloat32, 1 - rank, own.comms[0], own.stream);
      if (grouped) nccl_.group_end();
    }
  }

  std::string Why(ncclResult_t result) const {
    return result == ncclSuccess ? "" : nccl_.get_last_error(nullptr);
  }

  const Nccl& nccl_ = **LoadNccl();
  std::array<Rank, 2> ranks_ = {};
};

TEST_F(StandIn, SendsAreNotBuffered) {
  Swap(/*grouped=*/true);
  EXPECT_EQ(cudaStreamQuery(On(0).stream), cudaSuccess);
  Swap(/*grouped=*/false);
  EXPECT_EQ(cudaStreamQuery(On(0).stream), cudaErrorNotReady);
}

TEST_F(StandIn, CallsThatDifferHangWithAnError) {
  ASSERT_EQ(Sum(0, 4), ncclSuccess);
  ASSERT_EQ(Sum(1, 5), ncclSuccess);
  EXPECT_EQ(cudaStreamQuery(On(0).stream), cudaErrorNotReady);
  ncclResult_t late = ncclSuccess;
  nccl_.comm_get_async_error(On(0).comms[0], &late);
  EXPECT_THAT(Why(late), HasSubstr("different counts"));
}

TEST_F(StandIn, RefusesWhatTheManualForbids) {
  EXPECT_THAT(Why(Sum(0, kFloats + 1)), HasSubstr("not within device memory"));
  EXPECT_THAT(Why(Sum(0, 4, 0, /*out_at=*/2)), HasSubstr("not in place"));
  EXPECT_THAT(Why(nccl_.group_end()), HasSubstr("no group is open"));
  EXPECT_THAT(Why(Open(0, {1, 1})[0]), HasSubstr("a device of its own"));
  ASSERT_EQ(Sum(0, 4, /*comm=*/0), ncclSuccess);
  EXPECT_THAT(Why(Sum(1, 4, /*comm=*/1)), HasSubstr("different orders"));
}

}  // namespace
}  // namespace weft::runtime::cuda
