#include "runtime/fusion/primitives.h"

#include <bit>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "autograd/ops/element.h"

namespace weft::runtime {
namespace {

using enum TapeOp;
using Numbers = absl::Span<const int>;
using Emitter = std::function<int(TapeBuilder&, const Node&, Numbers)>;

bool OnFloats(const Node& node) { return IsFloat(node.operands().back()->dtype()); }

Emitter Single(TapeOp on_floats, TapeOp on_ints) {
  return [=](TapeBuilder& tape, const Node& node, Numbers x) {
    const auto at = [&](size_t i) { return i < x.size() ? x[i] : TapeInstruction::kNone; };
    return tape.Map(OnFloats(node) ? on_floats : on_ints, at(0), at(1), at(2));
  };
}

Emitter Single(TapeOp op) { return Single(op, op); }

int EmitNot(TapeBuilder& tape, int x) { return tape.Map(kIntEqual, x, tape.Int(0)); }

int EmitNegation(TapeBuilder& tape, const Node& node, Numbers x) {
  return OnFloats(node) ? tape.Map(kNeg, x[0]) : tape.Map(kIntSub, tape.Int(0), x[0]);
}

int EmitAbs(TapeBuilder& tape, const Node& node, Numbers x) {
  return OnFloats(node) ? tape.Map(kAbs, x[0])
                        : tape.Map(kIntMax, x[0], EmitNegation(tape, node, x));
}

int EmitConstant(TapeBuilder& tape, const Node& node, Numbers /*none*/) {
  const DType dtype = node.result()->dtype();
  const double value = RoundTo(dtype, node.attr<std::vector<double>>("values")[0]);
  return IsFloat(dtype) ? tape.Float(static_cast<float>(value))
                        : tape.Int(static_cast<int32_t>(value));
}

int EmitCast(TapeBuilder& tape, const Node& node, Numbers x) {
  const DType to = node.result()->dtype();
  if (to == DType::kBool)
    return EmitNot(tape, tape.Map(OnFloats(node) ? kEqual : kIntEqual, x[0], tape.Int(0)));
  if (IsFloat(to) == OnFloats(node)) return x[0];
  return tape.Map(IsFloat(to) ? kToFloat : kToInt, x[0]);
}

// Models write squares and cubes as powers, which are far slower than products.
int EmitPower(TapeBuilder& tape, const Node& /*node*/, Numbers x) {
  const float exponent = tape[x[1]].op == kConstant ? std::bit_cast<float>(tape[x[1]].bits) : 0;
  if (exponent == 1) return x[0];
  if (exponent != 2 && exponent != 3) return tape.Map(kPow, x[0], x[1]);
  const int square = tape.Map(kMul, x[0], x[0]);
  return exponent == 2 ? square : tape.Map(kMul, square, x[0]);
}

// log(sum(exp(x))) is computed on x - shift, so that exp cannot overflow. The shift is the largest
// x, or 0 if that is not finite.
int ShiftOf(TapeBuilder& tape, int largest) {
  const int finite = tape.Map(kEqual, tape.Map(kSub, largest, largest), tape.Float(0));
  return tape.Map(kSelect, finite, largest, tape.Float(0));
}

int EmitLogAddExp(TapeBuilder& tape, const Node& /*node*/, Numbers x) {
  const int shift = ShiftOf(tape, tape.Map(kMax, x[0], x[1]));
  const int first = tape.Map(kExp, tape.Map(kSub, x[0], shift));
  const int second = tape.Map(kExp, tape.Map(kSub, x[1], shift));
  return tape.Map(kAdd, shift, tape.Map(kLog, tape.Map(kAdd, first, second)));
}

int EmitDropoutKeeps(TapeBuilder& tape, const Node& node, Numbers x) {
  return tape.Map(kDropoutKeeps, x[0], x[1],
                  tape.Float(static_cast<float>(node.attr<double>(kDropoutRate))));
}

const std::map<std::string, Emitter, std::less<>>& Emitters() {
  static const auto* const kEmitters = new std::map<std::string, Emitter, std::less<>>{
      {"neg", EmitNegation},
      {"abs", EmitAbs},
      {"reciprocal", [](TapeBuilder& tape, const Node&,
                        Numbers x) { return tape.Map(kDiv, tape.Float(1), x[0]); }},
      {"sqrt", Single(kSqrt)},
      {"rsqrt", Single(kRsqrt)},
      {"exp", Single(kExp)},
      {"log", Single(kLog)},
      {"expm1", Single(kExpm1)},
      {"log1p", Single(kLog1p)},
      {"floor", Single(kFloor)},
      {"sin", Single(kSin)},
      {"cos", Single(kCos)},
      {"tanh", Single(kTanh)},
      {"sigmoid", Single(kSigmoid)},
      {"erf", Single(kErf)},
      {"add", Single(kAdd, kIntAdd)},
      {"sub", Single(kSub, kIntSub)},
      {"mul", Single(kMul, kIntMul)},
      {"div", Single(kDiv)},
      {"pow", EmitPower},
      {"fmod", Single(kFmod)},
      {"atan2", Single(kAtan2)},
      {"quotient", Single(kIntDiv)},
      {"bit_and", Single(kIntAnd)},
      {"maximum", Single(kMax, kIntMax)},
      {"minimum", Single(kMin, kIntMin)},
      {"log_add_exp", EmitLogAddExp},
      {"equal", Single(kEqual, kIntEqual)},
      {"less", Single(kLess, kIntLess)},
      {"less_equal", Single(kLessEqual, kIntLessEqual)},
      {"and", Single(kIntMin)},
      {"not", [](TapeBuilder& tape, const Node&, Numbers x) { return EmitNot(tape, x[0]); }},
      {"where", Single(kSelect)},
      {"cast", EmitCast},
      {"dropout_keeps", EmitDropoutKeeps},
  };
  return *kEmitters;
}

std::optional<Reduction> ReductionOf(const Node& node) {
  constexpr std::string_view kPrefix = "reduce_";
  const std::string_view name = node.op().name;
  return name.starts_with(kPrefix) ? ReductionFromName(name.substr(kPrefix.size())) : std::nullopt;
}

int ReduceSegments(TapeBuilder& tape, TapeOp within, TapeOp across,
                   absl::Span<const RowSegment> segments) {
  int total = tape.Reduce(within, segments[0].instruction, segments[0].width);
  for (const auto& [instruction, width] : segments.subspan(1))
    total = tape.Map(across, total, tape.Reduce(within, instruction, width));
  return total;
}

}  // namespace

Primitive FindPrimitive(const Node& node) {
  const OpDef& op = node.op();
  if (Emitters().contains(op.name)) return Primitive::kElementwise;
  if (node.Is("constant") && node.attr<std::vector<double>>("values").size() == 1)
    return Primitive::kElementwise;
  if (ReductionOf(node)) return OnFloats(node) ? Primitive::kReduction : Primitive::kNone;
  for (const std::string_view move : {"slice", "slice_scatter", "split", "concat"}) {
    if (op.name == move && op.row_form(node)) return Primitive::kMove;
  }
  return Primitive::kNone;
}

std::vector<std::string> ElementwisePrimitives() {
  std::vector<std::string> names;
  for (const auto& [name, emitter] : Emitters()) names.push_back(name);
  return names;
}

int EmitElementwise(TapeBuilder& tape, const Node& node, Numbers operands) {
  return (operands.empty() ? EmitConstant : Emitters().at(node.op().name))(tape, node, operands);
}

int EmitReduction(TapeBuilder& tape, const Node& node, absl::Span<const RowSegment> segments) {
  const Reduction reduction = *ReductionOf(node);
  if (segments.empty()) return tape.Float(static_cast<float>(ReductionIdentity(reduction)));
  if (reduction == Reduction::kSum) return ReduceSegments(tape, kReduceSum, kAdd, segments);
  if (reduction == Reduction::kMin) return ReduceSegments(tape, kReduceMin, kMin, segments);
  const int largest = ReduceSegments(tape, kReduceMax, kMax, segments);
  if (reduction == Reduction::kMax) return largest;
  const int shift = ShiftOf(tape, largest);
  std::vector<RowSegment> powers;
  for (const auto& [instruction, width] : segments)
    powers.push_back({tape.Map(kExp, tape.Map(kSub, instruction, shift)), width});
  return tape.Map(kAdd, shift, tape.Map(kLog, ReduceSegments(tape, kReduceSum, kAdd, powers)));
}

}  // namespace weft::runtime
