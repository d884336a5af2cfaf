// One program on one GPU: its kernels in launch order, enqueued directly or captured as a graph.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/cuda/executor/handles.h"
#include "runtime/cuda/executor/memory.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/nccl/channels.h"
#include "runtime/plan/plan.h"
#include "runtime/profile.h"

namespace weft::runtime::cuda {

// What all the programs of a rank work with.
struct Resources {
  cudaStream_t compute() const { return streams[kComputeStream].get(); }

  std::vector<OwnedStream> streams;
  std::vector<OwnedEvent> events;
  // Forks the streams at the start of a program, and joins them at its end.
  OwnedEvent fork_and_join;
  Memory memory;
  NcclChannels channels;
};

struct Enqueued {
  Stream stream;
  const Instruction* instruction;
};

class Program {
 public:
  // Makes no CUDA call. Adds the kernels' constants to `constants`.
  static absl::StatusOr<Program> Prepare(const Plan& plan, int number, const Resources& resources,
                                         std::vector<std::byte>& constants);
  // Once the resources exist: resolves addresses, and lets kernels set up their libraries.
  absl::Status Load();

  // Leaves out the collectives whose channels are not open.
  absl::StatusOr<OwnedGraph> Capture();

  // Enqueues everything directly, between events that time it.
  absl::Status EnqueueTimed();
  // After that run has ended.
  absl::Status CollectTimes();

  double stall_seconds() const { return stall_seconds_; }
  std::vector<TimedSpan> Timeline() const;
  void AddProfile(std::map<std::string, OpProfile>& by_op) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Step : Enqueued {
    const Node* node = nullptr;
    Kernel kernel;
    size_t constants_at = 0;
    std::vector<void*> pointers;  // Its operands, then its results.
    OwnedEvent started;           // This and `ended` exist only if the step is timed.
    OwnedEvent ended;
    Clock::time_point start;
    Clock::time_point end;
    double total_seconds = 0;

    bool stalls() const;
  };

  Program(const ProgramPlan& planned, int number, const Resources& resources)
      : planned_(&planned), number_(number), resources_(&resources) {}

  cudaStream_t StreamOf(Stream stream) const { return resources_->streams[stream].get(); }
  KernelCall CallOf(const Step& step) const;
  absl::Status Enqueue(bool timed) const;
  absl::Status Enqueue(const Step& step) const;
  // Makes `later` wait for all that `earlier` has been given.
  absl::Status Order(Stream earlier, Stream later) const;

  const ProgramPlan* planned_;
  int number_;
  const Resources* resources_;
  std::vector<Step> steps_;
  std::vector<Stream> side_streams_;
  OwnedEvent origin_;
  Clock::time_point origin_time_;
  int64_t timed_runs_ = 0;
  double stall_seconds_ = 0;
};

}  // namespace weft::runtime::cuda
