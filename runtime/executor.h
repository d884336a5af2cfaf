// Runs one rank's plan on any device.
//
//   CpuBackend backend(threads);
//   plan = PlanPrograms({&train, &evaluate}, rank, backend);
//   executor = Executor::Create(std::move(plan), communicator, backend);
//   executor->WriteFromWhole(*executor->Input(0, "x"), batch);
//   executor->Run(0);
//   loss = executor->Gather(*executor->Output(0, "loss"));
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/backend.h"
#include "runtime/comm/communicator.h"
#include "runtime/plan/plan.h"
#include "runtime/profile.h"
#include "runtime/shard.h"

namespace weft {

// One thread at a time may call an executor. A call marked "collective" is made by all ranks, at
// once and in the same order; if it fails it aborts the communicator, so that no peer hangs.
class Executor {
 public:
  // Collective: the ranks compare their programs. Makes the arena, filled with zeros, or fails with
  // kResourceExhausted. `communicator` and the plan's graphs must outlive the executor.
  static absl::StatusOr<std::unique_ptr<Executor>> Create(Plan plan, Communicator* communicator,
                                                          const Backend& backend);
  ~Executor();

  const Plan& plan() const;
  // The device's copy of the plan, for reading shards in place.
  LoadedPlan& loaded() const;

  // Programs are numbered as they were given to the planner. An unknown name is kNotFound.

  // A parameter or state.
  absl::StatusOr<Shard> Persistent(std::string_view name) const;
  // An input of any kind. One that is not persistent keeps its contents until the caller writes it.
  absl::StatusOr<Shard> Input(int program, std::string_view name) const;
  // Holds its value from a run of `program` until the next run of any program.
  absl::StatusOr<Shard> Output(int program, std::string_view name) const;

  // Has `fill` set all of a shard's elements, on the host. Does nothing if the rank has no shard.
  absl::Status Write(const Shard& shard, LoadedPlan::Filler fill);
  absl::Status WriteFromWhole(const Shard& shard, const void* whole);

  // Collective if the program has collectives. Returns when the program has ended, and allocates
  // nothing. After a failure parameters and state are undefined, and every later run fails.
  absl::Status Run(int program);
  // The time that compute spent waiting for transfers in the last run. A GPU measures this only
  // while profiling, and otherwise gives 0.
  double stall_seconds() const;

  // Collective: gives each rank the whole tensor. A replicated one needs no communication.
  absl::StatusOr<WholeTensor> Gather(const Shard& shard);
  // The same for a part of it, so that a large tensor can be read in little memory.
  absl::StatusOr<WholeTensor> Gather(const Shard& shard, const Window& part);
  // Collective: replaces each of `values` by its maximum over the ranks.
  absl::Status MaxOverRanks(absl::Span<double> values);
  // Collective.
  absl::Status Barrier();

  // While this is on, runs time each kernel. On GPUs, all ranks must have the same setting.
  void set_profiling(bool profiling);
  // Totals over all timed runs, slowest op first.
  std::vector<OpProfile> Profile() const;
  // What each stream did in the last run of `program`, which must have been timed.
  std::vector<TimedSpan> Timeline(int program) const;

 private:
  struct State;

  explicit Executor(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace weft
