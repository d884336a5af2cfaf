// Roundings, division with a remainder, bits, and the rarer functions of one or two numbers.
#include "autograd/ops/functions.h"

#include <cmath>
#include <numbers>
#include <string>
#include <string_view>
#include <utility>

#include "autograd/ops/ops.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// An op with one operand, or with two. The operands are first converted to the result's type.
AtenOp OfOne(std::string names, Tensor (*apply)(Tensor)) {
  return {std::move(names), [=](AtenCall& c) { return apply(c.As(c.ResultType().dtype)); }};
}

AtenOp OfTwo(std::string names, Tensor (*apply)(Tensor, Tensor)) {
  return {std::move(names), [=](AtenCall& c) {
            const Tensor a = c.As(c.ResultType().dtype);
            return apply(a, c.As(a.dtype(), "other"));
          }};
}

Tensor RoundedQuotient(AtenCall& c) {
  const Tensor a = c.As(c.ResultType().dtype);
  const Tensor b = c.As(a.dtype(), "other");
  const std::string_view mode = c.Text("rounding_mode", "");
  if (mode.empty()) return a / b;
  return mode == "floor" ? FloorDivide(a, b) : TruncDivide(a, b);
}

Tensor RoundedToDecimals(AtenCall& c) {
  const double decimals = c.Number("decimals", 0);
  const Tensor x = c.Get();
  if (decimals == 0) return Round(x);
  const double scale = std::pow(10, std::abs(decimals));
  return decimals > 0 ? Round(x * scale) / scale : Round(x / scale) * scale;
}

// A shift by 1, 2, 4, 8 and 16 places for each bit of `places` that is set.
Tensor Shifted(Tensor x, Tensor places, Tensor (*apply)(Tensor, Tensor)) {
  for (int bit = 1; bit < 32; bit *= 2) {
    const Tensor is_set = IsAbove(BitAnd(places, ScalarLike(places, bit)), 0);
    x = apply(x, Where(is_set, ScalarLike(x, 1 << bit), ScalarLike(x, 1)));
  }
  return x;
}

// sqrt(1 - x^2), without cancellation near 1.
Tensor OtherLeg(Tensor x) {
  const Tensor below = 1 - x;
  return Sqrt(below * (x + 1));
}

// Extends `positive`, which is accurate only for x >= 0, to an odd function.
Tensor Mirrored(Tensor x, Tensor (*positive)(Tensor)) {
  const Tensor sign = Where(IsBelow(x, 0), ScalarLike(x, -1), ScalarLike(x, 1));
  return sign * positive(sign * x);
}

// Uses `moderate` up to 2^28. Beyond that its squares could overflow, and log(2x) equals both asinh
// and acosh to within rounding.
Tensor InverseHyperbolic(Tensor x, Tensor (*moderate)(Tensor)) {
  const Tensor is_huge = IsAbove(x, 0x1p28);
  const Tensor two = ScalarLike(x, 2);
  const Tensor far = Log(Where(is_huge, x, two)) + std::numbers::ln2;
  return Where(is_huge, far, moderate(Where(is_huge, two, x)));
}

Tensor Asinh(Tensor x) {
  return Mirrored(x, [](Tensor size) {
    return InverseHyperbolic(size, [](Tensor y) {
      const Tensor square = y * y;
      return Log1p(y + square / (Sqrt(square + 1) + 1));
    });
  });
}

Tensor Acosh(Tensor x) {
  return InverseHyperbolic(x, [](Tensor y) {
    const Tensor excess = y - 1;
    return Log1p(excess + Sqrt(excess * (y + 1)));
  });
}

// (f(x) + sign * f(-x)) / 2
Tensor Hyperbolic(Tensor x, Tensor (*f)(Tensor), double sign) {
  const Tensor rising = f(x) * 0.5;
  return rising + f(-x) * (sign / 2);
}

// log((1 + x) / (1 - x)) / 2
Tensor Atanh(Tensor x) { return Hyperbolic(x, Log1p, -1); }

Tensor Logit(AtenCall& c) {
  Tensor x = c.Float();
  if (c.Has("eps")) {
    const double eps = c.Number("eps");
    x = Where(IsAbove(x, 1 - eps), ScalarLike(x, 1 - eps), x);
    x = Where(IsBelow(x, eps), ScalarLike(x, eps), x);
  }
  return Log(x / (1 - x));
}

Tensor Sinc(Tensor x) {
  const Tensor is_zero = IsEqualTo(x, 0);
  const Tensor angle = Where(is_zero, ScalarLike(x, 1), x * std::numbers::pi);
  const Tensor ratio = Sin(angle) / angle;
  return Where(is_zero, ScalarLike(x, 1), ratio);
}

// The reciprocal tells -0 from 0.
Tensor HasSignBit(Tensor x) {
  const Tensor is_negative = IsBelow(x, 0);
  return Either(is_negative, IsBelow(Reciprocal(x), 0));
}

// The larger of two, or with `sign` -1 the smaller. If one is NaN it gives the other.
Tensor ExtremeNumber(Tensor a, Tensor b, double sign) {
  a = Converted(a, ForArithmetic(a.dtype()));
  b = Converted(b, a.dtype());
  const Tensor wins = sign > 0 ? LessEqual(b, a) : LessEqual(a, b);
  return Where(Either(wins, Not(Equal(b, b))), a, b);
}

Tensor IsClose(AtenCall& c) {
  const Tensor a = c.Float();
  const Tensor b = c.Float("other");
  const Tensor allowed = Abs(b) * c.Number("rtol", 1e-5) + c.Number("atol", 1e-8);
  const Tensor error = Abs(a - b);
  const Tensor is_near = And(LessEqual(error, allowed), IsBelow(error, kInfinity));
  const Tensor is_close = Either(Equal(a, b), is_near);
  return c.Flag("equal_nan") ? Either(is_close, Not(Either(Equal(a, a), Equal(b, b)))) : is_close;
}

const AtenOps kFunctions({
    OfOne("floor", Floor),
    OfOne("ceil", Ceil),
    OfOne("trunc fix", Trunc),
    OfOne("frac", [](Tensor x) { return x - Trunc(x); }),
    {"round", RoundedToDecimals},
    {"div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode", RoundedQuotient},
    OfTwo("floor_divide", FloorDivide),
    OfTwo("remainder", FloorRemainder),
    OfTwo("fmod", TruncRemainder),

    OfTwo("bitwise_and __and__", BitAnd),
    OfTwo("bitwise_or __or__", BitOr),
    OfTwo("bitwise_xor __xor__", BitXor),
    {"bitwise_left_shift __lshift__",
     [](AtenCall& c) {
       const Tensor x = c.As(DType::kI32);
       return c.Within32Bits(
           Shifted(x, c.As(DType::kI32, "other"), [](Tensor a, Tensor b) { return a * b; }));
     }},
    OfTwo("bitwise_right_shift __rshift__",
          [](Tensor x, Tensor places) {
            return Shifted(x, Minimum(places, ScalarLike(places, 31)), FloorDivide);
          }),

    OfOne("log1p special_log1p", Log1p),
    OfOne("expm1 special_expm1", Expm1),
    OfOne("asin arcsin", [](Tensor x) { return Atan2(x, OtherLeg(x)); }),
    OfOne("acos arccos", [](Tensor x) { return Atan2(OtherLeg(x), x); }),
    OfOne("atan arctan", [](Tensor x) { return Atan2(x, ScalarLike(x, 1)); }),
    OfTwo("atan2 arctan2", Atan2),
    OfOne("sinh", [](Tensor x) { return Hyperbolic(x, Expm1, -1); }),
    OfOne("cosh", [](Tensor x) { return Hyperbolic(x, Exp, 1); }),
    OfOne("asinh arcsinh", Asinh),
    OfOne("acosh arccosh", Acosh),
    OfOne("atanh arctanh", Atanh),
    OfOne("erfc special_erfc", [](Tensor x) { return 1 - Erf(x); }),
    OfOne("sinc", Sinc),
    OfOne("deg2rad", [](Tensor x) { return x * (std::numbers::pi / 180); }),
    OfOne("rad2deg", [](Tensor x) { return x * (180 / std::numbers::pi); }),
    {"logit special_logit", Logit},
    {"signbit", [](AtenCall& c) { return HasSignBit(c.Float()); }},
    OfTwo("copysign",
          [](Tensor x, Tensor sign) {
            const Tensor size = Abs(x);
            return Where(HasSignBit(sign), -size, size);
          }),
    OfTwo("hypot",
          [](Tensor a, Tensor b) {
            const Tensor square = a * a;
            return Sqrt(square + b * b);
          }),
    OfTwo("ldexp", [](Tensor x, Tensor places) { return x * Pow(ScalarLike(x, 2), places); }),
    OfTwo("logaddexp2",
          [](Tensor a, Tensor b) {
            const Tensor first = a * std::numbers::ln2;
            return LogAddExp(first, b * std::numbers::ln2) / std::numbers::ln2;
          }),
    {"heaviside",
     [](AtenCall& c) {
       const Tensor x = c.As(ForArithmetic(c.TypeOf("")));
       const Tensor step = Cast(IsAbove(x, 0), x.dtype());
       const Tensor at_zero = c.As(x.dtype(), "values");
       return Where(IsEqualTo(x, 0), at_zero, step);
     }},
    {"isclose", IsClose},
    OfTwo("fmax", [](Tensor a, Tensor b) { return ExtremeNumber(a, b, 1); }),
    OfTwo("fmin", [](Tensor a, Tensor b) { return ExtremeNumber(a, b, -1); }),
});

}  // namespace
}  // namespace weft::trainer
