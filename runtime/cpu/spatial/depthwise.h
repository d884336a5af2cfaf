// The weight's gradient of a convolution with one channel in each group. For a window wider than
// three, oneDNN pads each group to a block of 16 x 16 channels, and takes many times as long.
#pragma once

#include <cstdint>

#include "autograd/ops/convolution.h"
#include "runtime/cpu/math/float_pointer.h"

namespace weft::runtime {

// Adds the gradient to sums[window..., groups]. The rows of `dy` and `x` are `pitch` apart.
void AddDepthwiseWeightGrad(const autograd::ConvolutionShape& shape, int64_t pitch,
                            ConstFloatPointer dy, ConstFloatPointer x, float* sums);

}  // namespace weft::runtime
