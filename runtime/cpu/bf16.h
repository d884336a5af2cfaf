#pragma once

#include "runtime/cpu/kernel.h"

namespace weft {

// Prepares a float32 kernel to run a bf16 node, on float32 copies in the workspace.
Kernel PrepareInFloat32(const std::function<Kernel(const KernelSetup&)>& prepare,
                        KernelSetup setup);

}  // namespace weft
