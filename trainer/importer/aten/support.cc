#include "trainer/importer/aten/support.h"

#include <algorithm>
#include <cmath>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"

namespace weft::trainer {

Tensor Converted(Tensor x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return dtype == DType::kBool ? Not(IsEqualTo(x, 0)) : Cast(x, dtype);
}

Tensor Permuted(Tensor x, ShapeView permutation) {
  return permutation == ShapeView(AxisRange(0, x.rank())) ? x : Transpose(x, permutation);
}

Shape MovingAxis(int rank, int from, int to) {
  Shape order = AxisRange(0, rank);
  if (rank == 0) return order;
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

DType Promoted(DType a, DType b) {
  if (IsFloat(a) || IsFloat(b)) return DType::kF32;
  return a == DType::kBool ? b : a;
}

Tensor Filled(Builder& builder, const TensorType& type, double value) {
  if (type.dtype == DType::kBool) value = value != 0 ? 1 : 0;
  if (type.dtype == DType::kI32)
    value = std::isnan(value) ? 0 : std::clamp(std::trunc(value), -0x1p31, 0x1p31 - 1);
  return Constant(builder, type, {value});
}

Tensor IotaAlong(Builder& builder, int64_t size, int axis, int rank) {
  return Reshape(Iota(builder, size),
                 Join(Shape(axis, 1), {size}, Shape(std::max(rank - axis - 1, 0), 1)));
}

Tensor AlongChannels(Tensor vector, int rank) {
  return Reshape(vector, Join({NumElements(vector.shape())}, Shape(std::max(rank - 2, 0), 1)));
}

Tensor Either(Tensor a, Tensor b) { return Not(And(Not(a), Not(b))); }
Tensor IsAbove(Tensor x, double bound) { return Less(ScalarLike(x, bound), x); }
Tensor IsBelow(Tensor x, double bound) { return Less(x, ScalarLike(x, bound)); }
Tensor IsEqualTo(Tensor x, double value) { return Equal(x, ScalarLike(x, value)); }
Tensor Scaled(Tensor x, double factor) { return factor == 1 ? x : x * factor; }
Tensor LogAddExp(Tensor a, Tensor b) { return a.builder().Op("log_add_exp", {a, b}); }
Tensor Softplus(Tensor x) { return LogAddExp(x, ScalarLike(x, 0)); }

Tensor Raised(Tensor x, double exponent) {
  if (exponent == 0) return Filled(x.builder(), x.type(), 1);
  if (exponent == 1) return x;
  if (exponent == 0.5) return Sqrt(x);
  if (exponent == -0.5) return Rsqrt(x);
  if (exponent == -1) return Reciprocal(x);
  const double most_products = IsFloat(x.dtype()) ? 4 : 31;
  if (exponent > 1 && exponent <= most_products && exponent == std::floor(exponent))
    return Raised(x, exponent - 1) * x;
  return Pow(x, ScalarLike(x, exponent));
}

Tensor XLogY(Tensor x, Tensor y) {
  return x * Log(Where(And(IsEqualTo(x, 0), LessEqual(y, ScalarLike(y, 0))), ScalarLike(y, 1), y));
}

Tensor Root(Tensor x, double p) {
  const Tensor is_zero = IsEqualTo(x, 0);
  return WhereOrZero(Not(is_zero), Raised(Where(is_zero, ScalarLike(x, 1), x), 1 / p));
}

Tensor VectorNorm(Tensor x, double p, ShapeView axes, bool keep_dims) {
  if (std::isinf(p)) return (p > 0 ? Max : Min)(Abs(x), axes, keep_dims);
  if (p == 0) return Sum(Cast(Converted(x, DType::kBool), x.dtype()), axes, keep_dims);
  const Tensor sum = Sum(Raised(p == 2 ? x : Abs(x), p), axes, keep_dims);
  return p == 1 ? sum : Root(sum, p);
}

}  // namespace weft::trainer
