// Max pooling and resampling, a vector of channels at a time. Each routine computes a range of the
// rows of its result, so that threads can share them out.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "autograd/ops/convolution.h"
#include "runtime/cpu/math/float_pointer.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime {

// A row is the channels of one position. Along each axis, the result's position i is made from
// windows[i] of the operand's positions.
struct PoolWalk {
  std::array<autograd::PoolAxis, autograd::kPositionAxes> axes;
  int64_t channels;
};

void MaxPoolRows(const PoolWalk& walk, Range rows, ConstFloatPointer x, FloatPointer maxima,
                 int32_t* positions);

// Here each window holds the pooled positions that may have chosen one position of x.
void MaxPoolGradRows(const PoolWalk& walk, Range rows, ConstFloatPointer dy,
                     const int32_t* positions, FloatPointer dx);

// A row is `matrix.inner` elements.
void ResampleRows(const autograd::Resampling& matrix, Range rows, ConstFloatPointer x,
                  FloatPointer y);

}  // namespace weft::runtime
