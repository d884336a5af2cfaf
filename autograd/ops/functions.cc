#include "autograd/ops/functions.h"

#include "autograd/ops/ops.h"

namespace weft {
namespace {

Tensor IsBelowZero(Tensor x) { return Less(x, ScalarLike(x, 0)); }

// Whether flooring a quotient gives one less than truncating it, from what truncation leaves.
Tensor FloorsLower(Tensor remainder, Tensor divisor) {
  const Tensor zero = ScalarLike(divisor, 0);
  return Where(IsBelowZero(divisor), Less(zero, remainder),
               And(Less(zero, divisor), IsBelowZero(remainder)));
}

}  // namespace

Tensor Log1p(Tensor x) { return x.builder().Op("log1p", {x}); }
Tensor Expm1(Tensor x) { return x.builder().Op("expm1", {x}); }
Tensor Atan2(Tensor y, Tensor x) { return y.builder().Op("atan2", {y, x}); }

Tensor Floor(Tensor x) { return IsFloat(x.dtype()) ? x.builder().Op("floor", {x}) : x; }
Tensor Ceil(Tensor x) { return IsFloat(x.dtype()) ? -Floor(-x) : x; }
Tensor Trunc(Tensor x) { return IsFloat(x.dtype()) ? Where(IsBelowZero(x), Ceil(x), Floor(x)) : x; }

Tensor Round(Tensor x) {
  if (!IsFloat(x.dtype())) return x;
  const Tensor below = Floor(x);
  const Tensor half = ScalarLike(x, 0.5);
  const Tensor even = Equal(Floor(below * 0.5) * 2, below);
  const Tensor up = Where(even, Less(half, x - below), LessEqual(half, x - below));
  return below + Cast(up, x.dtype());
}

Tensor TruncDivide(Tensor a, Tensor b) {
  return IsFloat(a.dtype()) ? Trunc(StopGradient(a / b)) : a.builder().Op("quotient", {a, b});
}

Tensor FloorDivide(Tensor a, Tensor b) {
  const Tensor remainder = TruncRemainder(a, b);
  const Tensor lower = Cast(FloorsLower(remainder, b), a.dtype());
  if (!IsFloat(a.dtype())) return TruncDivide(a, b) - lower;
  // Not Floor(a / b): that quotient can round up to a whole number, as 1 / 0.1 does.
  const Tensor whole = Round((a - remainder) / b) - lower;
  return StopGradient(Where(Equal(b, ScalarLike(b, 0)), a / b, whole));
}

Tensor TruncRemainder(Tensor a, Tensor b) {
  return IsFloat(a.dtype()) ? a.builder().Op("fmod", {a, b}) : a - TruncDivide(a, b) * b;
}

Tensor FloorRemainder(Tensor a, Tensor b) {
  const Tensor remainder = TruncRemainder(a, b);
  return remainder + WhereOrZero(FloorsLower(remainder, b), b);
}

Tensor BitAnd(Tensor a, Tensor b) {
  return a.dtype() == DType::kBool ? And(a, b) : a.builder().Op("bit_and", {a, b});
}

// Neither sum can carry, since its terms have no bit in common.
Tensor BitOr(Tensor a, Tensor b) {
  return a.dtype() == DType::kBool ? Not(And(Not(a), Not(b))) : a + (b - BitAnd(a, b));
}

Tensor BitXor(Tensor a, Tensor b) {
  if (a.dtype() == DType::kBool) return Not(Equal(a, b));
  const Tensor both = BitAnd(a, b);
  return (a - both) + (b - both);
}

}  // namespace weft
