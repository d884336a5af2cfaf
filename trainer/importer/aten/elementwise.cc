// Arithmetic, comparisons and logic, element by element.
#include <cmath>
#include <numbers>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// Two operands, tensors or numbers, in the type of the result.
Tensor Arithmetic(AtenCall& c, Tensor (*apply)(Tensor, Tensor)) {
  const DType dtype = ForArithmetic(c.ResultType().dtype);
  const Tensor a = c.As(dtype);
  return apply(a, c.As(dtype, "other"));
}

// self ± alpha * other, or with the two exchanged.
Tensor Combined(AtenCall& c, bool subtracts, bool is_reversed = false) {
  const DType dtype = ForArithmetic(c.ResultType().dtype);
  Tensor a = c.As(dtype);
  Tensor b = c.As(dtype, "other");
  if (is_reversed) std::swap(a, b);
  b = Scaled(b, c.Number("alpha", 1));
  return subtracts ? a - b : a + b;
}

Tensor Compared(AtenCall& c, Tensor (*compare)(Tensor, Tensor), bool is_reversed = false) {
  const DType dtype = ForArithmetic(Promoted(c.TypeOf(""), c.TypeOf("other")));
  const Tensor a = c.As(dtype);
  const Tensor b = c.As(dtype, "other");
  return is_reversed ? compare(b, a) : compare(a, b);
}

Tensor Logical(AtenCall& c, Tensor (*apply)(Tensor, Tensor)) {
  const Tensor a = c.As(DType::kBool);
  return apply(a, c.As(DType::kBool, "other"));
}

Tensor Differ(Tensor a, Tensor b) { return Not(Equal(a, b)); }

// Unlike a maximum, this gives x the whole gradient where it equals a bound.
Tensor Clamped(AtenCall& c) {
  Tensor x = c.As(ForArithmetic(c.ResultType().dtype));
  if (c.Has("min")) {
    const Tensor least = c.As(x.dtype(), "min");
    x = Where(Less(x, least), least, x);
  }
  if (c.Has("max")) {
    const Tensor most = c.As(x.dtype(), "max");
    x = Where(Less(most, x), most, x);
  }
  return x;
}

Tensor Power(AtenCall& c) {
  const DType dtype = ForArithmetic(c.ResultType().dtype);
  if (!c.IsTensor("exponent")) return c.Within32Bits(Raised(c.As(dtype), c.Number("exponent")));
  const Tensor base = c.Float();
  const Tensor power = Pow(base, c.Float("exponent"));
  // An integer power is computed in floats, and the cast back truncates. Moving it away from 0
  // first keeps 7.9999 from becoming 7.
  return IsFloat(dtype)
             ? power
             : power + Where(IsBelow(power, 0), ScalarLike(power, -0.25), ScalarLike(power, 0.25));
}

// self + value * tensor1 (* or /) tensor2
Tensor AddedTo(AtenCall& c, Tensor (*apply)(Tensor, Tensor)) {
  const DType dtype = ForArithmetic(c.ResultType().dtype);
  const Tensor self = c.As(dtype);
  const Tensor first = c.As(dtype, "tensor1");
  return self + Scaled(apply(first, c.As(dtype, "tensor2")), c.Number("value", 1));
}

Tensor Times(Tensor a, Tensor b) { return a * b; }
Tensor Over(Tensor a, Tensor b) { return a / b; }

Tensor WithoutSpecialValues(AtenCall& c) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  Tensor x = c.Float();
  x = Where(Equal(x, x), x, ScalarLike(x, c.Number("nan", 0)));
  x = Where(IsEqualTo(x, kInfinity), ScalarLike(x, c.Number("posinf", kLargest)), x);
  return Where(IsEqualTo(x, -kInfinity), ScalarLike(x, c.Number("neginf", -kLargest)), x);
}

AtenOp OnFloats(std::string names, Tensor (*apply)(Tensor)) {
  return {std::move(names), [=](AtenCall& c) { return apply(c.Float()); }};
}

const AtenOps kElementwise({
    {"add", [](AtenCall& c) { return Combined(c, /*subtracts=*/false); }},
    {"sub subtract", [](AtenCall& c) { return Combined(c, /*subtracts=*/true); }},
    {"rsub", [](AtenCall& c) { return Combined(c, /*subtracts=*/true, /*is_reversed=*/true); }},
    {"mul multiply", [](AtenCall& c) { return c.Within32Bits(Arithmetic(c, Times)); }},
    {"div divide true_divide", [](AtenCall& c) { return Arithmetic(c, Over); }},
    {"maximum max.other", [](AtenCall& c) { return Arithmetic(c, Maximum); }},
    {"minimum min.other", [](AtenCall& c) { return Arithmetic(c, Minimum); }},
    {"logaddexp", [](AtenCall& c) { return Arithmetic(c, LogAddExp); }},
    {"xlogy special_xlogy", [](AtenCall& c) { return Arithmetic(c, XLogY); }},
    {"addcmul", [](AtenCall& c) { return AddedTo(c, Times); }},
    {"addcdiv", [](AtenCall& c) { return AddedTo(c, Over); }},
    {"pow float_power", Power},
    {"square", [](AtenCall& c) { return Raised(c.As(c.ResultType().dtype), 2); }},
    {"neg negative", [](AtenCall& c) { return -c.Get(); }},
    {"abs absolute", [](AtenCall& c) { return Abs(c.Get()); }},
    {"sign sgn",
     [](AtenCall& c) {
       const Tensor x = c.Float();
       return Cast(IsAbove(x, 0), x.dtype()) - Cast(IsBelow(x, 0), x.dtype());
     }},
    {"lerp",
     [](AtenCall& c) {
       const Tensor start = c.Float();
       const Tensor span = c.Float("end") - start;
       return start + span * c.Float("weight");
     }},
    {"clamp clip clamp_min clamp_max", Clamped},
    {"nan_to_num", WithoutSpecialValues},

    OnFloats("reciprocal", Reciprocal),
    OnFloats("sqrt", Sqrt),
    OnFloats("rsqrt", Rsqrt),
    OnFloats("exp", Exp),
    OnFloats("exp2", [](Tensor x) { return Exp(x * std::numbers::ln2); }),
    OnFloats("log", Log),
    OnFloats("log2", [](Tensor x) { return Log(x) / std::numbers::ln2; }),
    OnFloats("log10", [](Tensor x) { return Log(x) / std::numbers::ln10; }),
    OnFloats("sin", Sin),
    OnFloats("cos", Cos),
    OnFloats("tan", [](Tensor x) { return Sin(x) / Cos(x); }),
    OnFloats("tanh", Tanh),
    OnFloats("erf special_erf", Erf),
    OnFloats("isnan", [](Tensor x) { return Differ(x, x); }),
    OnFloats("isinf", [](Tensor x) { return IsEqualTo(Abs(x), kInfinity); }),
    OnFloats("isposinf", [](Tensor x) { return IsEqualTo(x, kInfinity); }),
    OnFloats("isneginf", [](Tensor x) { return IsEqualTo(x, -kInfinity); }),
    OnFloats("isfinite", [](Tensor x) { return IsBelow(Abs(x), kInfinity); }),

    {"eq", [](AtenCall& c) { return Compared(c, Equal); }},
    {"ne not_equal", [](AtenCall& c) { return Compared(c, Differ); }},
    {"lt less", [](AtenCall& c) { return Compared(c, Less); }},
    {"le less_equal", [](AtenCall& c) { return Compared(c, LessEqual); }},
    {"gt greater", [](AtenCall& c) { return Compared(c, Less, /*is_reversed=*/true); }},
    {"ge greater_equal", [](AtenCall& c) { return Compared(c, LessEqual, /*is_reversed=*/true); }},
    {"logical_and", [](AtenCall& c) { return Logical(c, And); }},
    {"logical_or", [](AtenCall& c) { return Logical(c, Either); }},
    {"logical_xor", [](AtenCall& c) { return Logical(c, Differ); }},
    {"logical_not", [](AtenCall& c) { return Not(c.As(DType::kBool)); }},
    {"bitwise_not",
     [](AtenCall& c) { return c.TypeOf("") == DType::kBool ? Not(c.Get()) : -1 - c.Get(); }},

    {"where",
     [](AtenCall& c) {
       const Tensor condition = c.As(DType::kBool);
       const Tensor if_true = c.As(c.ResultType().dtype, "self");
       return Where(condition, if_true, c.As(if_true.dtype(), "other"));
     }},
    {"masked_fill",
     [](AtenCall& c) {
       const Tensor mask = c.As(DType::kBool, "mask");
       return Where(mask, c.As(c.TypeOf(""), "value"), c.Get());
     }},
});

}  // namespace
}  // namespace weft::trainer
