// The sizes that the planner needs of a model, read from its graph where no config states them.
#pragma once

#include <cstdint>

#include "autograd/ir/graph.h"
#include "trainer/models/task.h"

namespace weft::trainer {

// The graph takes `batch` examples of `tokens` each. Its layers are counted by their attention, or
// else by their matrices.
TaskShape ShapeOfProgram(const Graph& graph, int64_t batch, int64_t tokens);

}  // namespace weft::trainer
