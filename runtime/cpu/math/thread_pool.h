// The threads that one rank computes on.
//
// Every routine in this folder keeps to these rules:
// - Arrays are dense, row-major and aligned to 4 bytes. An empty one may be null.
// - Nothing is allocated. Scratch is the caller's `workspace`: aligned to kWorkspaceAlignment,
//   sized by the routine's ...WorkspaceBytes function, with any contents.
// - The same inputs, thread count and machine give the same bits. NaN and infinity propagate.
// - An output overlaps nothing unless its routine says so; "may be" means the very same pointer.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace weft {

inline constexpr int64_t kWorkspaceAlignment = 64;

// The cores that this process may use: its affinity mask, capped by its cgroup's quota. At least 1.
int AvailableCores();

// A fork-join pool whose caller is worker 0. Calls allocate nothing and return when all their work
// is done. Several pools may coexist. One thread at a time may call a pool, except that a job may
// call its own pool, and the inner call then runs inline; so workers must never wait for each
// other. Jobs run with denormals flushed to zero, on the caller too.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return threads_; }

  // Calls job(worker) once for each worker in [0, threads()).
  void Run(absl::FunctionRef<void(int worker)> job);

  // Cuts [0, count) into at most threads() even ranges, whose ends are multiples of `grain` (or
  // `count`) and depend on nothing but these three numbers. Runs inline if count <= grain.
  void ParallelFor(int64_t count, int64_t grain,
                   absl::FunctionRef<void(int64_t begin, int64_t end)> body);

  // Hands out tasks [0, count) in order, each to whichever worker is free. `worker` picks scratch
  // memory and must not affect results. Runs inline, as worker 0, if count is 1.
  void ForEachTask(int64_t count, absl::FunctionRef<void(int worker, int64_t task)> body);

 private:
  class Team;

  const int threads_;
  const std::unique_ptr<Team> team_;
};

}  // namespace weft
