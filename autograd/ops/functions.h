// Elementwise functions beyond the arithmetic of ops.h: roundings, integer division and bits. They
// broadcast like those.
#pragma once

#include "autograd/ir/builder.h"

namespace weft {

// log(1 + x) and exp(x) - 1, which keep their digits near 0.
Tensor Log1p(Tensor x);
Tensor Expm1(Tensor x);
// The angle of the point (x, y), in [-pi, pi].
Tensor Atan2(Tensor y, Tensor x);

// These keep the element type, and their gradient is zero.
Tensor Floor(Tensor x);
Tensor Ceil(Tensor x);
Tensor Trunc(Tensor x);
// Ties go to the even number.
Tensor Round(Tensor x);

// Of floats or of integers. An integer divided by 0 gives 0, and is its own remainder.
Tensor TruncDivide(Tensor a, Tensor b);
Tensor FloorDivide(Tensor a, Tensor b);
// What TruncDivide leaves, which has the sign of `a`.
Tensor TruncRemainder(Tensor a, Tensor b);
// What FloorDivide leaves, which has the sign of `b`.
Tensor FloorRemainder(Tensor a, Tensor b);

// Of i32, in two's complement, or of bools.
Tensor BitAnd(Tensor a, Tensor b);
Tensor BitOr(Tensor a, Tensor b);
Tensor BitXor(Tensor a, Tensor b);

}  // namespace weft
