// What the bindings of the general ops share.
#pragma once

#include <functional>
#include <string>

#include "autograd/base/types.h"
#include "runtime/cuda/device/types.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {

// For an op whose kernel walks axes. It declines tensors with more than kMaxAxes of them.
KernelRegistration RegisterStrided(std::string op, std::function<Kernel(const BoundNode&)> prepare);

// A kernel that sets every element of its first result, which is `shard`, to `value`.
Kernel Filling(const ShardType& shard, double value);

}  // namespace weft::runtime::cuda
