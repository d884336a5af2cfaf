#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "complete-stages": where some nodes are marked with a pipeline stage, gives one to all the
// others. A node joins the last of its producers; one that has none in a stage, such as a constant,
// joins its first user. Gradients already have the stage of their forward node.
Pass StageCompletionPass();

// The number of distinct stages.
int CountStages(const Graph& graph);

}  // namespace weft
