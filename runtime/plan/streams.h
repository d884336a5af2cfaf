// Assigns a program's kernels to streams, and adds the events that order them.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "runtime/plan/buffers.h"
#include "runtime/plan/graph_index.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {

// Fills the streams of `program` with `work`, an instruction for each of `tasks`, and adds any
// channels that they need. The compute stream ends only after all the others have.
void PlanStreams(const GraphIndex& graph_index, absl::Span<const Task> tasks,
                 absl::Span<const Instruction> work, int rank, ProgramPlan& program,
                 std::vector<ChannelPlan>& channels);

}  // namespace weft::runtime
