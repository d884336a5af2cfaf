// The CPU, as the compiler and the planner see it.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "runtime/plan/planner.h"

namespace weft {

// Whether the CPU runs `node` as it is; if not, decompose it.
bool HasCpuKernel(const Node& node);

// An equal share of the cores that this process may use, and at least 1.
int ThreadsPerRank(int ranks);

class CpuDevice : public Device {
 public:
  // `threads` is what each executor will be given.
  explicit CpuDevice(int threads) : threads_(threads) {}

  absl::StatusOr<int64_t> WorkspaceBytes(const Node& node, int rank) const override;

 private:
  int threads_;
};

}  // namespace weft
