#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "fuse": folds an addition into the op that makes one of its terms, where that op has an
// "<op>_add" form. So biases, residuals and gradient totals cost no pass over memory of their own.
Pass FusePass();

}  // namespace weft
