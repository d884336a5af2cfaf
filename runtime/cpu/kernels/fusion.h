#pragma once

#include "autograd/passes/fusion_target.h"

namespace weft::runtime {

// Tells the "fuse" pass what the CPU can fuse: every op that a tape can compute, except those for
// which a user has registered a kernel of higher priority.
autograd::FusionTarget CpuFusionTarget();

}  // namespace weft::runtime
