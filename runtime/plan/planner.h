// Plans memory and streams before anything is allocated.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "runtime/plan/plan.h"

namespace weft {

// What the planner needs to know of a device.
class Device {
 public:
  virtual ~Device() = default;

  // The scratch memory that `node` needs on `rank`, or an error if the device cannot run it.
  virtual absl::StatusOr<int64_t> WorkspaceBytes(const Node& node, int rank) const = 0;
};

// Plans one arena for all `programs`, which run one at a time and share their parameters and state
// by name. They must pass the verifier, and outlive the plan unchanged.
absl::StatusOr<Plan> PlanPrograms(absl::Span<const Graph* const> programs, int rank,
                                  const Device& device);
// The same for several ranks. It is faster than planning them one by one.
absl::StatusOr<std::vector<Plan>> PlanProgramsOn(absl::Span<const Graph* const> programs,
                                                 absl::Span<const int> ranks, const Device& device);
// A plan's offsets cover the values of all pipeline stages, so many plans of a pipeline take much
// memory. Here only those of `ranks_to_run` can run. The others keep their sizes and streams, but
// have no `offsets`, `output_offsets` or `persistent`.
absl::StatusOr<std::vector<Plan>> PlanProgramsOn(absl::Span<const Graph* const> programs,
                                                 absl::Span<const int> ranks, const Device& device,
                                                 absl::Span<const int> ranks_to_run);

// A hash that is equal in all processes that compiled the same programs, whatever their ranks.
uint64_t HashPrograms(const Plan& plan);

}  // namespace weft
