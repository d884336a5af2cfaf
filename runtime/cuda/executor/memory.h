// One rank's memory: the arena on the GPU, and the pinned memory that goes with it on the host.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "runtime/backend.h"
#include "runtime/cuda/executor/handles.h"
#include "runtime/plan/plan.h"

namespace weft::runtime::cuda {

class Memory {
 public:
  // Makes the arena, with `constants` after it. `stream` carries all later reads and writes.
  absl::Status Allocate(const Plan& plan, const std::vector<std::byte>& constants,
                        cudaStream_t stream);

  // Null for kNotHeld, and a host address for what is offloaded.
  std::byte* At(int64_t offset) const;
  const std::byte* constants() const { return constants_; }

  absl::Status EnqueueCopy(const CopyBytes& copy, cudaStream_t stream) const;
  // Brings a program's small outputs to the host, so that reading them needs no further call.
  absl::Status EnqueueOutputs(int program) const;
  // Records that the copies of EnqueueOutputs have finished.
  void set_finished(int program) { finished_ = program; }

  // Between runs. Writing a program's input does not wait for the device.
  absl::Status Write(int64_t offset, int64_t bytes, LoadedPlan::Filler fill);
  absl::Status Read(int64_t offset, int64_t bytes, LoadedPlan::Reader read) const;

 private:
  static constexpr int kNone = -1;

  // Two pinned buffers for an input: the host fills one while the other may still be in transit.
  struct InputBuffers {
    int64_t pinned_at;
    int64_t bytes;
    std::array<OwnedEvent, 2> emptied;
    int next = 0;
  };
  struct OutputBuffer {
    int64_t offset;
    int64_t bytes;
    int64_t pinned_at;
  };

  absl::Status AllocatePinned(const Plan& plan);
  absl::Status CopyAndWait(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) const;

  cudaStream_t stream_ = nullptr;
  DeviceBytes arena_;
  std::byte* constants_ = nullptr;
  PinnedBytes pinned_;  // Offloaded values, then the buffers for inputs and outputs.
  std::map<int64_t, InputBuffers> input_buffers_;          // By offset.
  std::vector<std::vector<OutputBuffer>> output_buffers_;  // By program.
  int finished_ = kNone;
};

}  // namespace weft::runtime::cuda
