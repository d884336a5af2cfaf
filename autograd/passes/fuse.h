// "fuse": folds an addition into the op that computes one of its terms.
//
//   %a = matmul %x, %w        =>     %y = matmul_add %x, %w, %bias
//   %y = add %a, %bias
//
// It applies to every op that another op `adds_to`. Biases, residuals and gradient accumulation
// then cost no pass over memory of their own. Run it after backward has been split: it does not
// fuse across stages, or across the parts of a step.
#pragma once

#include "autograd/passes/pass.h"

namespace weft::autograd {

Pass FusePass();

}  // namespace weft::autograd
