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
#include "runtime/link.h"
#include "runtime/plan/plan.h"
#include "runtime/profile.h"
#include "runtime/stream_thread.h"

namespace weft::runtime {

class PreparedStream {
 public:
  // What all the streams of an executor work with.
  struct Resources {
    int rank;
    int threads;
    const Arena& arena;
    EmulatedLink& link;
    Communicator& communicator;
    absl::Span<Channel* const> channels;
  };

  static absl::StatusOr<PreparedStream> Create(const ProgramPlan& program, Stream stream,
                                               const Resources& resources);

  // Stops at its first failure, or soon after that of another stream or rank.
  absl::Status Run(ThreadPool& pool, Events& events, bool profiling);

  // What the last run spent in transfers and waiting for events.
  double stall_seconds() const { return std::chrono::duration<double>(stalled_).count(); }
  void AddProfile(std::map<std::string, OpProfile>& by_op) const;
  // Of the last run, which must have been profiled.
  void AddSpans(std::vector<TimedSpan>& spans) const;

 private:
  using Clock = std::chrono::steady_clock;

  // One for each instruction.
  struct Step {
    const Node* node = nullptr;
    std::function<absl::Status(const KernelCall&)> kernel;
    size_t first_pointer = 0;  // Its operands, then its results.
    std::byte* workspace = nullptr;
    Channel* channel = nullptr;
    int64_t link_bytes = 0;
    std::string label;  // Of a transfer.
    bool stalls = false;
    Clock::time_point start;
    Clock::time_point end;
    int64_t timed_calls = 0;
    Clock::duration time{};
  };

  PreparedStream(const ProgramPlan& program, Stream stream, const Resources& resources)
      : stream_(stream),
        instructions_(program.streams[stream]),
        arena_(&resources.arena),
        link_(&resources.link),
        communicator_(&resources.communicator) {}

  absl::Status Prepare(const LaunchKernel& launch, const ProgramPlan& program,
                       const Resources& resources, Step& step);
  absl::Status Execute(const Instruction& instruction, Step& step, ThreadPool& pool,
                       Events& events);
  absl::Status RunKernel(Step& step, ThreadPool& pool);

  Stream stream_;
  absl::Span<const Instruction> instructions_;
  const Arena* arena_;
  EmulatedLink* link_;
  Communicator* communicator_;
  std::vector<Step> steps_;
  std::vector<void*> pointers_;
  Clock::duration stalled_{};
};

}  // namespace weft::runtime
