// One stream of one program, with its kernels prepared and its addresses resolved.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/arena.h"
#include "runtime/comm/communicator.h"
#include "runtime/cpu/kernel.h"
#include "runtime/plan/plan.h"
#include "runtime/profile.h"
#include "runtime/stream_thread.h"

namespace weft {

class PreparedStream {
 public:
  // What all the streams of an executor work with.
  struct Resources {
    int rank;
    int threads;
    const Arena& arena;
    absl::Span<Channel* const> channels;
  };

  static absl::StatusOr<PreparedStream> Create(const ProgramPlan& program, Stream stream,
                                               const Resources& resources);

  bool empty() const { return instructions_.empty(); }
  // Stops at its first failure, or at an event after a failure of another stream.
  absl::Status Run(ThreadPool& pool, Events& events, bool profiling);

  // What the last run spent in collectives and waiting for events.
  double stall_seconds() const { return std::chrono::duration<double>(stalled_).count(); }
  void AddProfile(std::map<std::string, OpProfile>& by_op) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Launch {
    const Node* node;
    std::function<absl::Status(const KernelCall&)> kernel;
    size_t first_pointer;  // Its operands, then its results.
    std::byte* workspace;
    Channel* channel;
    int64_t timed_calls = 0;
    Clock::duration time{};
  };

  PreparedStream(absl::Span<const Instruction> instructions, const Arena& arena)
      : instructions_(instructions), arena_(&arena) {}

  absl::Status RunKernel(Launch& launch, ThreadPool& pool, bool profiling);

  absl::Span<const Instruction> instructions_;
  const Arena* arena_;
  std::vector<Launch> launches_;
  std::vector<void*> pointers_;
  Clock::duration stalled_{};
};

}  // namespace weft
