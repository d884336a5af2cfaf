#pragma once

#include "runtime/cpu/kernel.h"

namespace weft {

// Runs a kernel that knows no bf16 on float32 copies in the workspace.
Kernel PrepareInFloat32(const KernelDef& kernel, KernelSetup setup);

}  // namespace weft
