#include <cstdint>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "benchmark/benchmark.h"
#include "glog/logging.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/threads.h"

namespace weft::runtime {
namespace {

// An f32 sum in place. The rate counts one rank's buffer.
void ThreadAllReduce(benchmark::State& state) {
  std::vector<int> ranks(state.range(0));
  std::iota(ranks.begin(), ranks.end(), 0);
  const int64_t count = state.range(1);
  const auto communicators =
      CreateThreadCommunicators(static_cast<int>(ranks.size()), absl::Minutes(1));
  std::vector<std::vector<float>> buffers(ranks.size(), std::vector<float>(count));
  std::vector<Channel*> channels;
  channels.reserve(ranks.size());
  for (const int rank : ranks) channels.push_back(*communicators[rank]->OpenChannel(0, ranks));

  const auto all_reduce = [&](int rank) {
    float* data = buffers[rank].data();
    CHECK(channels[rank]->AllReduce(data, data, count, DType::kF32, Reduction::kSum).ok());
  };
  std::vector<std::jthread> peers;
  for (int rank = 1; rank < std::ssize(ranks); ++rank) {
    peers.emplace_back([&, rank] {
      for (int64_t i = 0; i < state.max_iterations; ++i) all_reduce(rank);
    });
  }
  for ([[maybe_unused]] auto iteration : state) all_reduce(0);
  state.SetBytesProcessed(state.iterations() * count * SizeOf(DType::kF32));
}

BENCHMARK(ThreadAllReduce)
    ->ArgNames({"ranks", "floats"})
    ->ArgsProduct({{2, 4}, {1, 1 << 10, 1 << 15, 1 << 20, 1 << 25}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace weft::runtime
