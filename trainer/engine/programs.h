// The two programs of an engine, which share their parameters and state.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "runtime/plan/plan.h"
#include "trainer/engine/engine.h"

namespace weft {

struct Programs {
  std::unique_ptr<Graph> step;
  std::unique_ptr<Graph> evaluate;
};

absl::StatusOr<Programs> CompilePrograms(const Graph& model, const EngineOptions& options);

// The most ranks that are threads of one process, or whose collectives are matched before launch.
inline constexpr int kMaxLocalRanks = 1024;

// The plans of all ranks, in order, after checking that their collectives match. On a larger mesh,
// only those of rank 0, which holds the largest shards, and of this process.
absl::StatusOr<std::vector<Plan>> PlanRanks(const Programs& programs, const EngineOptions& options);

// The one with the largest arena.
const Plan& LargestPlan(const std::vector<Plan>& plans);

// For each rank, as the options give them or as this host affords.
int ThreadsOf(const EngineOptions& options, const Mesh& mesh);
int64_t MemoryLimit(const EngineOptions& options, const Mesh& mesh);

}  // namespace weft
