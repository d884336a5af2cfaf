// Controls the fake cuDNN of the emulated device. It tests that Weft selects, checks and calls
// cuDNN correctly, and shows nothing about cuDNN itself.
#pragma once

#include <atomic>
#include <cstdint>

namespace weft::runtime::cuda {

struct FakeCudnn {
  enum class Fault : uint8_t { kNone, kMissing, kGreedy, kFailsToRun, kWrongMask, kWritesNothing };

  std::atomic<Fault> fault = Fault::kNone;
  std::atomic<int> runs = 0;
};

FakeCudnn& TheFakeCudnn();

}  // namespace weft::runtime::cuda
