// Ops that work element by element, with NumPy's broadcasting.
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "autograd/base/random.h"
#include "autograd/ops/element.h"
#include "autograd/ops/functions.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

// The operands' elements at one position.
using Elements = const std::array<double, 3>&;

enum class Takes : uint8_t { kFloats, kInts, kNumbers, kBools, kAnything };

// Operands from `first` on must have one element type, of the kind that the op takes.
absl::StatusOr<DType> CommonDType(const Node& node, int first, Takes takes) {
  const DType dtype = node.operand(first)->dtype();
  if (takes == Takes::kFloats) WEFT_RETURN_IF_ERROR(ExpectFloat(node, first));
  if (takes == Takes::kInts) WEFT_RETURN_IF_ERROR(ExpectDType(node, first, DType::kI32));
  if (takes == Takes::kBools) WEFT_RETURN_IF_ERROR(ExpectDType(node, first, DType::kBool));
  if (takes == Takes::kNumbers && dtype == DType::kBool) return InvalidArgument("it takes numbers");
  for (int i = first + 1; i < node.num_operands(); ++i)
    WEFT_RETURN_IF_ERROR(ExpectDType(node, i, dtype));
  return dtype;
}

struct Elementwise {
  std::string name;
  int operands;
  std::function<absl::StatusOr<DType>(const Node&)> dtype;
  std::function<double(const Node&, Elements)> apply;
  // The gradient of operand `i`, at the result's shape.
  std::function<Tensor(GradientCall&, int i)> gradient;
  std::vector<AttributeSpec> attributes;
  Narrowing narrowing = Narrowing::kNever;
  bool copies = false;
};

OpRegistration Register(Elementwise spec) {
  OpDef op = {.name = spec.name,
              .min_operands = spec.operands,
              .attributes = std::move(spec.attributes),
              .narrowing = spec.narrowing,
              .elementwise = true,
              .copies = spec.copies};
  op.infer = [dtype = spec.dtype](const Node& node) -> ResultTypes {
    TensorType type;
    WEFT_ASSIGN_OR_RETURN(type.dtype, dtype(node));
    for (const Value* operand : node.operands()) {
      WEFT_ASSIGN_OR_RETURN(type.shape, BroadcastShapes(type.shape, operand->shape()));
    }
    return Types{type};
  };
  op.reference = [apply = spec.apply](ReferenceCall& call) {
    Literal& out = call.result();
    std::vector<std::array<double, 3>> elements(out.size());
    for (int i = 0; i < call.node.num_operands(); ++i) {
      const Literal& in = call.operand(i);
      ForEachStrided(out.shape(), BroadcastStrides(in.shape(), out.shape().size()),
                     [&](int64_t at, int64_t from) { elements[at][i] = in[from]; });
    }
    for (int64_t i = 0; i < out.size(); ++i) out[i] = apply(call.node, elements[i]);
  };
  if (spec.gradient) {
    op.gradient = [gradient = spec.gradient](GradientCall& call) {
      for (int i = 0; i < call.node().num_operands(); ++i) {
        call.Give(i, [&] { return SumTo(gradient(call, i), call.operand(i).shape()); });
      }
    };
  }
  op.overwrites = [](const Node& node, int) {
    std::vector<int> operands;
    for (int i = 0; i < node.num_operands(); ++i) {
      if (node.operand(i)->type() == node.result()->type()) operands.push_back(i);
    }
    return operands;
  };
  return OpRegistration(std::move(op));
}

// `gradient` gets the result's gradient, the operand and the result.
OpRegistration Unary(std::string name, Takes takes, double (*apply)(double),
                     Tensor (*gradient)(Tensor dy, Tensor x, Tensor y),
                     Narrowing narrowing = Narrowing::kNever) {
  return Register({std::move(name),
                   1,
                   [=](const Node& node) { return CommonDType(node, 0, takes); },
                   [=](const Node&, Elements x) { return apply(x[0]); },
                   [=](GradientCall& call, int) {
                     return gradient(call.incoming(), call.operand(0), call.result());
                   },
                   {},
                   narrowing});
}

struct BinaryTerms {
  Tensor dy, a, b, y;
};

OpRegistration Binary(std::string name, Takes takes, double (*apply)(double, double),
                      Tensor (*gradient_a)(BinaryTerms), Tensor (*gradient_b)(BinaryTerms),
                      Narrowing narrowing = Narrowing::kNever) {
  return Register({std::move(name),
                   2,
                   [=](const Node& node) { return CommonDType(node, 0, takes); },
                   [=](const Node&, Elements x) { return apply(x[0], x[1]); },
                   [=](GradientCall& call, int i) {
                     return (i == 0 ? gradient_a : gradient_b)(
                         {call.incoming(), call.operand(0), call.operand(1), call.result()});
                   },
                   {},
                   narrowing});
}

OpRegistration Predicate(std::string name, int operands, Takes takes, bool (*apply)(Elements)) {
  return Register({std::move(name), operands,
                   [=](const Node& node) -> absl::StatusOr<DType> {
                     WEFT_RETURN_IF_ERROR(CommonDType(node, 0, takes).status());
                     return DType::kBool;
                   },
                   [=](const Node&, Elements x) { return apply(x) ? 1.0 : 0.0; }});
}

OpRegistration OnInts(std::string name, int64_t (*apply)(int64_t, int64_t)) {
  return Register(
      {std::move(name), 2, [](const Node& node) { return CommonDType(node, 0, Takes::kInts); },
       [=](const Node&, Elements x) {
         return static_cast<int32_t>(apply(static_cast<int64_t>(RoundTo(DType::kI32, x[0])),
                                           static_cast<int64_t>(RoundTo(DType::kI32, x[1]))));
       }});
}

// The share of `dy` for `winner` in a maximum or minimum. A tie gives half, as in PyTorch.
Tensor ShareOfWinner(Tensor dy, Tensor winner, Tensor loser, Tensor y) {
  return Where(Equal(winner, loser), dy * 0.5, WhereOrZero(Equal(winner, y), dy));
}

// 1 at the origin, where an angle's gradient is then zero, as in PyTorch.
Tensor SquaredRadius(BinaryTerms t) {
  const Tensor squared = t.a * t.a + t.b * t.b;
  return Where(Equal(squared, ScalarLike(squared, 0)), ScalarLike(squared, 1), squared);
}

// clang-format off
const std::array kArithmetic = {
    Unary("neg", Takes::kNumbers, [](double x) { return -x; },
          [](Tensor dy, Tensor, Tensor) { return -dy; }, Narrowing::kWithOperands),
    Unary("abs", Takes::kNumbers, [](double x) { return std::abs(x); },
          [](Tensor dy, Tensor x, Tensor) {
            const Tensor zero = ScalarLike(x, 0);
            return Where(Less(x, zero), -dy, WhereOrZero(Less(zero, x), dy));
          }),
    Unary("reciprocal", Takes::kFloats, [](double x) { return 1 / x; },
          [](Tensor dy, Tensor, Tensor y) { return -dy * y * y; }),
    Unary("sqrt", Takes::kFloats, [](double x) { return std::sqrt(x); },
          [](Tensor dy, Tensor, Tensor y) { return dy / (y * 2); }),
    Unary("rsqrt", Takes::kFloats, [](double x) { return 1 / std::sqrt(x); },
          [](Tensor dy, Tensor x, Tensor y) { return dy * -0.5 * y / x; }),
    Unary("exp", Takes::kFloats, [](double x) { return std::exp(x); },
          [](Tensor dy, Tensor, Tensor y) { return dy * y; }),
    Unary("log", Takes::kFloats, [](double x) { return std::log(x); },
          [](Tensor dy, Tensor x, Tensor) { return dy / x; }),
    Unary("expm1", Takes::kFloats, [](double x) { return std::expm1(x); },
          [](Tensor dy, Tensor x, Tensor) { return dy * Exp(x); }),
    Unary("log1p", Takes::kFloats, [](double x) { return std::log1p(x); },
          [](Tensor dy, Tensor x, Tensor) { return dy / (x + 1); }),
    Unary("floor", Takes::kFloats, [](double x) { return std::floor(x); },
          [](Tensor dy, Tensor, Tensor) { return ZerosLike(dy); }),
    Unary("sin", Takes::kFloats, [](double x) { return std::sin(x); },
          [](Tensor dy, Tensor x, Tensor) { return dy * Cos(x); }),
    Unary("cos", Takes::kFloats, [](double x) { return std::cos(x); },
          [](Tensor dy, Tensor x, Tensor) { return -dy * Sin(x); }),
    Unary("tanh", Takes::kFloats, [](double x) { return std::tanh(x); },
          [](Tensor dy, Tensor, Tensor y) { return dy * (1 - y * y); }, Narrowing::kWithOperands),
    Unary("sigmoid", Takes::kFloats, [](double x) { return 1 / (1 + std::exp(-x)); },
          [](Tensor dy, Tensor, Tensor y) { return dy * y * (1 - y); }, Narrowing::kWithOperands),
    Unary("erf", Takes::kFloats, [](double x) { return std::erf(x); },
          [](Tensor dy, Tensor x, Tensor) { return dy * Exp(-x * x) * (2 * std::numbers::inv_sqrtpi); }),

    Binary("add", Takes::kNumbers, [](double a, double b) { return a + b; },
           [](BinaryTerms t) { return t.dy; },
           [](BinaryTerms t) { return t.dy; }, Narrowing::kWithOperands),
    Binary("sub", Takes::kNumbers, [](double a, double b) { return a - b; },
           [](BinaryTerms t) { return t.dy; },
           [](BinaryTerms t) { return -t.dy; }, Narrowing::kWithOperands),
    Binary("mul", Takes::kNumbers, [](double a, double b) { return a * b; },
           [](BinaryTerms t) { return t.dy * t.b; },
           [](BinaryTerms t) { return t.dy * t.a; }, Narrowing::kIfAllNarrow),
    Binary("div", Takes::kFloats, [](double a, double b) { return a / b; },
           [](BinaryTerms t) { return t.dy / t.b; },
           [](BinaryTerms t) { return -t.dy * t.y / t.b; }),
    Binary("pow", Takes::kFloats, [](double a, double b) { return std::pow(a, b); },
           [](BinaryTerms t) {
             return WhereOrZero(Not(Equal(t.b, ScalarLike(t.b, 0))), t.dy * t.b * Pow(t.a, t.b - 1));
           },
           [](BinaryTerms t) {
             return WhereOrZero(Not(Equal(t.a, ScalarLike(t.a, 0))), t.dy * t.y * Log(t.a));
           }),
    Binary("fmod", Takes::kFloats, [](double a, double b) { return std::fmod(a, b); },
           [](BinaryTerms t) { return t.dy; },
           [](BinaryTerms t) { return -t.dy * TruncDivide(t.a, t.b); }),
    Binary("atan2", Takes::kFloats, [](double a, double b) { return std::atan2(a, b); },
           [](BinaryTerms t) { return t.dy * t.b / SquaredRadius(t); },
           [](BinaryTerms t) { return -t.dy * t.a / SquaredRadius(t); }),
    Binary("maximum", Takes::kNumbers, [](double a, double b) { return Combine(Reduction::kMax, a, b); },
           [](BinaryTerms t) { return ShareOfWinner(t.dy, t.a, t.b, t.y); },
           [](BinaryTerms t) { return ShareOfWinner(t.dy, t.b, t.a, t.y); },
           Narrowing::kWithOperands),
    Binary("minimum", Takes::kNumbers, [](double a, double b) { return Combine(Reduction::kMin, a, b); },
           [](BinaryTerms t) { return ShareOfWinner(t.dy, t.a, t.b, t.y); },
           [](BinaryTerms t) { return ShareOfWinner(t.dy, t.b, t.a, t.y); }),
    Binary("log_add_exp", Takes::kFloats,
           [](double a, double b) { return Combine(Reduction::kLogSumExp, a, b); },
           [](BinaryTerms t) { return t.dy * Exp(t.a - t.y); },
           [](BinaryTerms t) { return t.dy * Exp(t.b - t.y); }),

    OnInts("quotient", [](int64_t a, int64_t b) { return b == 0 ? 0 : a / b; }),
    OnInts("bit_and", [](int64_t a, int64_t b) { return a & b; }),

    Predicate("equal", 2, Takes::kAnything, [](Elements x) { return x[0] == x[1]; }),
    Predicate("less", 2, Takes::kNumbers, [](Elements x) { return x[0] < x[1]; }),
    Predicate("less_equal", 2, Takes::kNumbers, [](Elements x) { return x[0] <= x[1]; }),
    Predicate("and", 2, Takes::kBools, [](Elements x) { return x[0] != 0 && x[1] != 0; }),
    Predicate("not", 1, Takes::kBools, [](Elements x) { return x[0] == 0; }),
};
// clang-format on

const OpRegistration kWhere = Register({
    .name = "where",
    .operands = 3,
    .dtype = [](const Node& node) -> absl::StatusOr<DType> {
      WEFT_RETURN_IF_ERROR(ExpectDType(node, 0, DType::kBool));
      return CommonDType(node, 1, Takes::kAnything);
    },
    .apply = [](const Node&, Elements x) { return x[0] != 0 ? x[1] : x[2]; },
    .gradient =
        [](GradientCall& call, int i) {
          return WhereOrZero(i == 1 ? call.operand(0) : Not(call.operand(0)), call.incoming());
        },
    .narrowing = Narrowing::kWithOperands,
});

const OpRegistration kCast = Register({
    .name = "cast",
    .operands = 1,
    .dtype = DTypeAttribute,
    .apply = [](const Node& node, Elements x) { return RoundTo(node.result()->dtype(), x[0]); },
    .gradient = [](GradientCall& call,
                   int) { return Cast(call.incoming(), call.operand(0).dtype()); },
    .attributes = {Required<std::string>("dtype")},
    .copies = true,
});

// Whether dropout keeps element x[1] of the row that drew the random word x[0].
const OpRegistration kDropoutKeeps = Register({
    .name = "dropout_keeps",
    .operands = 2,
    .dtype = [](const Node& node) -> absl::StatusOr<DType> {
      WEFT_RETURN_IF_ERROR(ExpectDType(node, 0, DType::kI32));
      WEFT_RETURN_IF_ERROR(ExpectDType(node, 1, DType::kI32));
      WEFT_RETURN_IF_ERROR(ExpectRate(node));
      return DType::kBool;
    },
    .apply =
        [](const Node& node, Elements x) {
          const uint32_t bits = DerivedBits(static_cast<int32_t>(x[0]), static_cast<int32_t>(x[1]));
          return DropoutKeeps(bits, static_cast<float>(node.attr<double>(kDropoutRate))) ? 1.0
                                                                                         : 0.0;
        },
    .attributes = {Required<double>(std::string(kDropoutRate))},
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor operator-(Tensor x) { return x.builder().Op("neg", {x}); }
Tensor operator+(Tensor a, Tensor b) { return a.builder().Op("add", {a, b}); }
Tensor operator-(Tensor a, Tensor b) { return a.builder().Op("sub", {a, b}); }
Tensor operator*(Tensor a, Tensor b) { return a.builder().Op("mul", {a, b}); }
Tensor operator/(Tensor a, Tensor b) { return a.builder().Op("div", {a, b}); }
Tensor Maximum(Tensor a, Tensor b) { return a.builder().Op("maximum", {a, b}); }
Tensor Minimum(Tensor a, Tensor b) { return a.builder().Op("minimum", {a, b}); }
Tensor Pow(Tensor base, Tensor exponent) { return base.builder().Op("pow", {base, exponent}); }
Tensor Abs(Tensor x) { return x.builder().Op("abs", {x}); }
Tensor Reciprocal(Tensor x) { return x.builder().Op("reciprocal", {x}); }
Tensor Sqrt(Tensor x) { return x.builder().Op("sqrt", {x}); }
Tensor Rsqrt(Tensor x) { return x.builder().Op("rsqrt", {x}); }
Tensor Exp(Tensor x) { return x.builder().Op("exp", {x}); }
Tensor Log(Tensor x) { return x.builder().Op("log", {x}); }
Tensor Sin(Tensor x) { return x.builder().Op("sin", {x}); }
Tensor Cos(Tensor x) { return x.builder().Op("cos", {x}); }
Tensor Tanh(Tensor x) { return x.builder().Op("tanh", {x}); }
Tensor Sigmoid(Tensor x) { return x.builder().Op("sigmoid", {x}); }
Tensor Erf(Tensor x) { return x.builder().Op("erf", {x}); }
Tensor Equal(Tensor a, Tensor b) { return a.builder().Op("equal", {a, b}); }
Tensor Less(Tensor a, Tensor b) { return a.builder().Op("less", {a, b}); }
Tensor LessEqual(Tensor a, Tensor b) { return a.builder().Op("less_equal", {a, b}); }
Tensor And(Tensor a, Tensor b) { return a.builder().Op("and", {a, b}); }
Tensor Not(Tensor x) { return x.builder().Op("not", {x}); }

Tensor Where(Tensor condition, Tensor if_true, Tensor if_false) {
  return condition.builder().Op("where", {condition, if_true, if_false});
}

Tensor WhereOrZero(Tensor condition, Tensor if_true) {
  return Where(condition, if_true, ScalarLike(if_true, 0));
}

Tensor Cast(Tensor x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.builder().Op("cast", {x}, {{"dtype", std::string(DTypeName(dtype))}});
}

}  // namespace weft
