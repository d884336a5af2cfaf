// Small expressions that several families of ATen ops share.
#pragma once

#include <cstdint>
#include <limits>

#include "autograd/base/types.h"
#include "autograd/ir/builder.h"

namespace weft::trainer {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// As PyTorch converts. These two add no node where nothing would change.
Tensor Converted(Tensor x, DType dtype);
Tensor Permuted(Tensor x, ShapeView permutation);
// The order of axes that takes `from` out and puts it at `to`. Both must be in [0, rank).
Shape MovingAxis(int rank, int from, int to);

// The type in which PyTorch combines two: a float over an integer, and that over a bool.
DType Promoted(DType a, DType b);
// Weft has no arithmetic on bool.
inline DType ForArithmetic(DType dtype) { return dtype == DType::kBool ? DType::kI32 : dtype; }

Tensor Filled(Builder& builder, const TensorType& type, double value);
// 0, 1, ... along `axis` of a tensor of `rank` axes, all the others of extent 1.
Tensor IotaAlong(Builder& builder, int64_t size, int axis, int rank);
// A vector, shaped to broadcast along axis 1 of a tensor of `rank` axes.
Tensor AlongChannels(Tensor vector, int rank);

Tensor Either(Tensor a, Tensor b);
Tensor IsAbove(Tensor x, double bound);
Tensor IsBelow(Tensor x, double bound);
Tensor IsEqualTo(Tensor x, double value);
// x * factor, with no node if the factor is 1.
Tensor Scaled(Tensor x, double factor);
Tensor LogAddExp(Tensor a, Tensor b);
// log(1 + exp(x)), without overflow.
Tensor Softplus(Tensor x);
// x ^ exponent, by products or roots where it can.
Tensor Raised(Tensor x, double exponent);
// x * log(y), which is 0 where x is.
Tensor XLogY(Tensor x, Tensor y);
// x ^ (1 / p), whose gradient at 0 is 0 and not infinite.
Tensor Root(Tensor x, double p);
// The p-norm. Its gradient is 0 where the norm is, as in PyTorch.
Tensor VectorNorm(Tensor x, double p, ShapeView axes, bool keep_dims);

}  // namespace weft::trainer
