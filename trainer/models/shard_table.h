// `parallel.shard`: from a table of globs to the splits of a program's weights, and back.
#pragma once

#include "absl/status/statusor.h"
#include "sharding/tensor_parallel.h"
#include "trainer/config/run_config.h"
#include "trainer/models/task.h"

namespace weft::trainer {

// What the compiler needs to lay out a program. Refuses a key that cannot apply to the model. Of
// several globs that match one weight, that with the most plain characters decides.
absl::StatusOr<TensorParallelOptions> TensorParallelOf(const RunConfig::Parallel& parallel,
                                                       const TaskShape& shape, const Model& model);

// The table that gives the splits over tp which `step` has. It lists a whole weight only if `given`
// does. Weights that differ only in their numbers share a glob where they agree.
ShardTable ShardTableOf(const Graph& step, const ShardTable& given);

}  // namespace weft::trainer
