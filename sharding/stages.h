// "complete-stages": where some nodes are marked with a pipeline stage, gives one to the rest.
//
//   %h = matmul %x, %a stage 0
//   %g = gelu %h                     stage 0, that of the last of its producers
//   %c = constant ...                stage 1: it has no producer with a stage, so its first user's
//   %y = mul %g, %c stage 1
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// Gradients already have the stage of their forward node.
Pass StageCompletionPass();

// The number of distinct stages.
int CountStages(const Graph& graph);

}  // namespace weft
