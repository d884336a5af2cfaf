// A layer of gated experts as one op, and its two gradients. experts.h lists their operands.
#include "autograd/ops/experts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

using Of = ExpertOperands;

// In the order of the operands.
constexpr std::array<std::string_view, 3> kMatrixNames = {"gate", "up", "down"};

std::vector<AttributeSpec> ExpertAttributes(std::vector<AttributeSpec> own = {}) {
  own.insert(own.end(), {{"distinct", false}, {"cache", Shape()}, {"narrow_b", false}});
  return own;
}

TensorType CacheType(const Node& node) {
  return {node.operand(Of::kTokens)->dtype(),
          Join(node.attr<Shape>("cache"), {node.operand(Of::kGate)->shape()[1]})};
}

// `plain` operands come before the caches, of which the node reads `caches` if it has any.
absl::Status CheckExpertOperands(const Node& node, int plain, int caches) {
  const TensorType& x = node.operand(Of::kTokens)->type();
  const Shape& choices = node.operand(Of::kChoices)->shape();
  const Shape& gate = node.operand(Of::kGate)->shape();
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, Of::kTokens));
  if (x.shape.empty() || choices.empty() || gate.size() != 3)
    return InvalidArgument("it takes x[tokens..., D], choices[tokens..., k] and gate[E, F, D]");
  const Shape picks = Join(ShapeView(x.shape).first(x.shape.size() - 1), {choices.back()});
  const TensorType expanding = {x.dtype, {gate[0], gate[1], x.shape.back()}};
  Types expected = {x,         I32(picks), F32(picks),
                    expanding, expanding,  {x.dtype, {gate[0], x.shape.back(), gate[1]}},
                    x};
  expected.resize(plain);
  // With narrow_b, any of the matrices may be bfloat16, as frozen ones are.
  for (const int matrix : {Of::kGate, Of::kUp, Of::kDown}) {
    if (node.attr<bool>("narrow_b") && node.operand(matrix)->dtype() == DType::kBF16)
      expected[matrix].dtype = DType::kBF16;
  }
  const Shape& cache = node.attr<Shape>("cache");
  if (!cache.empty() && (cache.size() != 2 || cache[1] < 1))
    return InvalidArgument("cache must be [ranks, capacity]");
  if (!cache.empty()) expected.insert(expected.end(), caches, CacheType(node));
  const int given = node.num_operands() - (node.op().adds_to.empty() ? 0 : 1);
  if (given != std::ssize(expected))
    return InvalidArgument("it takes ", expected.size(), " operands, not ", given);
  for (int i = 0; i < given; ++i) WEFT_RETURN_IF_ERROR(ExpectType(node, i, expected[i]));
  return absl::OkStatus();
}

Types WithCaches(Types results, const Node& node, int caches) {
  if (CacheRows(node) > 0) results.insert(results.end(), caches, CacheType(node));
  return results;
}

// The arithmetic of so many products with one of each expert's matrices.
double ExpertFlops(const Node& node, Shapes in, int products) {
  const ExpertSizes sizes(node, in[Of::kChoices], in[Of::kGate]);
  return 2.0 * products * sizes.balanced_rows() * static_cast<double>(sizes.hidden * sizes.width);
}

// One hidden unit of one choice, for the references. The gradients are 0 in the forward op.
struct HiddenUnit {
  int64_t choice;
  double weight;
  double value;       // silu(g) * u.
  double incoming;    // The gradient of weight * value.
  double gate_slope;  // The derivatives of `value` by g and by u.
  double up_slope;
  // For channel 0: the element of x, of gate and up, and of down.
  int64_t in_tokens, in_gate, in_down;
  int64_t down_stride;
};

// Calls `visit` for each channel of each hidden unit of each choice that this rank holds.
void ForEachUnitAndChannel(const ReferenceCall& call,
                           absl::FunctionRef<void(const HiddenUnit&, int64_t channel)> visit) {
  const Literal& choices = call.operand(Of::kChoices);
  const Literal& gate = call.operand(Of::kGate);
  const ExpertSizes sizes(call.node, choices.shape(), gate.shape());
  for (int64_t choice = 0; choice < choices.size(); ++choice) {
    const int64_t expert = static_cast<int64_t>(choices[choice]) - gate.window.offset[0];
    if (expert < 0 || expert >= sizes.experts) continue;
    for (int64_t f = 0; f < sizes.hidden; ++f) {
      HiddenUnit unit = {.choice = choice,
                         .weight = call.operand(Of::kWeights)[choice],
                         .in_tokens = choice / sizes.picks * sizes.width,
                         .in_gate = (expert * sizes.hidden + f) * sizes.width,
                         .in_down = expert * sizes.hidden * sizes.width + f,
                         .down_stride = sizes.hidden};
      double g = 0;
      double u = 0;
      for (int64_t d = 0; d < sizes.width; ++d) {
        const double x = call.operand(Of::kTokens)[unit.in_tokens + d];
        g += x * gate[unit.in_gate + d];
        u += x * call.operand(Of::kUp)[unit.in_gate + d];
        if (call.node.num_operands() <= Of::kIncoming) continue;
        unit.incoming += call.operand(Of::kIncoming)[unit.in_tokens + d] *
                         call.operand(Of::kDown)[unit.in_down + d * unit.down_stride];
      }
      const double sigmoid = 1 / (1 + std::exp(-g));
      unit.up_slope = g * sigmoid;
      unit.gate_slope = u * sigmoid * (1 + g * (1 - sigmoid));
      unit.value = unit.up_slope * u;
      for (int64_t d = 0; d < sizes.width; ++d) visit(unit, d);
    }
  }
}

// The same values for all choices at once, [tokens..., k, F], for the decompositions.
struct HiddenUnits {
  explicit HiddenUnits(Operands in)
      : choices(in[Of::kChoices]),
        weights(Unsqueeze(in[Of::kWeights], -1)),
        x(Unsqueeze(in[Of::kTokens], -2)),
        g(GroupedMatMul(x, in[Of::kGate], choices, /*transpose=*/true)),
        u(GroupedMatMul(x, in[Of::kUp], choices, /*transpose=*/true)),
        value(SwiGlu(g, u)) {
    if (in.size() <= Of::kIncoming) return;
    dy = Unsqueeze(in[Of::kIncoming], -2);
    incoming = GroupedMatMul(dy, in[Of::kDown], choices);
    const Tensor sigmoid = Sigmoid(g);
    dg = incoming * weights * u * sigmoid * (g * (1 - sigmoid) + 1);
    du = incoming * weights * g * sigmoid;
  }

  Tensor choices, weights, x, g, u, value;
  Tensor dy, incoming, dg, du;
};

void ExpertsGradient(GradientCall& call) {
  Builder& builder = call.builder();
  if (CacheRows(call.node()) > 0) {
    builder.Fail(InvalidArgument(call.node().Describe(), " has caches, and so no gradient"));
    return;
  }
  Tensors operands = builder.Wrap(call.node().operands());
  operands.push_back(call.incoming());
  const Attributes shared = call.node().attributes();
  if (call.wanted(Of::kTokens) || call.wanted(Of::kWeights)) {
    const Tensors gradients = builder.MultiOp("experts_input_grad", operands, shared, 2);
    call.Give(Of::kTokens, [&] { return gradients[0]; });
    call.Give(Of::kWeights, [&] { return gradients[1]; });
  }
  for (const int matrix : {Of::kDown, Of::kUp, Of::kGate}) {
    call.Give(matrix, [&] {
      Attributes attributes = shared;
      attributes.emplace_back("of", std::string(kMatrixNames[matrix - Of::kGate]));
      return Cast(builder.Op("experts_weight_grad", operands, attributes),
                  call.operand(matrix).dtype());
    });
  }
}

const OpRegistration kExperts({
    .name = "experts",
    .min_operands = Of::kIncoming,
    .attributes = ExpertAttributes(),
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(CheckExpertOperands(node, Of::kIncoming, 0));
      return WithCaches({node.operand(Of::kTokens)->type()}, node, 2);
    },
    .reference =
        [](ReferenceCall& call) {
          ForEachUnitAndChannel(call, [&](const HiddenUnit& unit, int64_t d) {
            call.result()[unit.in_tokens + d] +=
                unit.weight * unit.value *
                call.operand(Of::kDown)[unit.in_down + d * unit.down_stride];
          });
        },
    .decompose = InFloat32([](Builder&, const Node&, Operands in) {
      const HiddenUnits units(in);
      const Tensor outputs = GroupedMatMul(units.value * units.weights, in[Of::kDown],
                                           units.choices, /*transpose=*/true);
      return Tensors{Sum(outputs, {-2})};
    }),
    .gradient = ExpertsGradient,
    .flops = [](const Node& node, Shapes in, Shapes) { return ExpertFlops(node, in, 3); },
    .wide_operands = {Of::kWeights},
    .narrowing = Narrowing::kAlways,
    .grouped_product = true,
});

const OpRegistration kExpertsInputGrad({
    .name = "experts_input_grad",
    .min_operands = Of::kFirstCache,
    .max_operands = Of::kFirstCache + 2,
    .attributes = ExpertAttributes(),
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(CheckExpertOperands(node, Of::kFirstCache, 2));
      return WithCaches({node.operand(Of::kTokens)->type(), node.operand(Of::kWeights)->type()},
                        node, 3);
    },
    .reference =
        [](ReferenceCall& call) {
          ForEachUnitAndChannel(call, [&](const HiddenUnit& unit, int64_t d) {
            call.result(0)[unit.in_tokens + d] +=
                unit.weight * unit.incoming *
                (unit.gate_slope * call.operand(Of::kGate)[unit.in_gate + d] +
                 unit.up_slope * call.operand(Of::kUp)[unit.in_gate + d]);
            if (d == 0) call.result(1)[unit.choice] += unit.incoming * unit.value;
          });
        },
    .decompose = InFloat32([](Builder&, const Node&, Operands in) {
      const HiddenUnits units(in);
      const Tensor dx = GroupedMatMul(units.dg, in[Of::kGate], units.choices) +
                        GroupedMatMul(units.du, in[Of::kUp], units.choices);
      return Tensors{Sum(dx, {-2}), Sum(units.incoming * units.value, {-1})};
    }),
    .flops = [](const Node& node, Shapes in,
                Shapes) { return ExpertFlops(node, in, CacheRows(node) > 0 ? 3 : 5); },
    // dg may take the place of g, and du that of u.
    .overwrites =
        [](const Node&, int result) {
          return result == 2 || result == 3 ? std::vector{Of::kFirstCache + result - 2}
                                            : std::vector<int>();
        },
    .rarely_reads = [](const Node& node,
                       int operand) { return CacheRows(node) > 0 && operand == Of::kTokens; },
    .wide_operands = {Of::kWeights},
    .narrowing = Narrowing::kAlways,
    .grouped_product = true,
});

const OpWithAddend kExpertsWeightGrad({
    .name = "experts_weight_grad",
    .min_operands = Of::kFirstCache,
    .max_operands = Of::kFirstCache + 1,
    .attributes = ExpertAttributes({Required<std::string>("of"), WideResult()}),
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(CheckExpertOperands(node, Of::kFirstCache, 1));
      const int matrix = DifferentiatedMatrix(node);
      if (matrix > Of::kDown) return InvalidArgument("`of` must be gate, up or down");
      return Types{{ResultDType(node), node.operand(matrix)->shape()}};
    },
    .reference =
        [](ReferenceCall& call) {
          const int matrix = DifferentiatedMatrix(call.node);
          ForEachUnitAndChannel(call, [&](const HiddenUnit& unit, int64_t d) {
            if (matrix == Of::kDown) {
              call.result()[unit.in_down + d * unit.down_stride] +=
                  unit.weight * unit.value * call.operand(Of::kIncoming)[unit.in_tokens + d];
              return;
            }
            call.result()[unit.in_gate + d] +=
                unit.weight * unit.incoming *
                (matrix == Of::kGate ? unit.gate_slope : unit.up_slope) *
                call.operand(Of::kTokens)[unit.in_tokens + d];
          });
        },
    .decompose = InFloat32([](Builder& builder, const Node& node, Operands in) {
      const HiddenUnits units(in);
      const int matrix = DifferentiatedMatrix(node);
      const Tensors operands =
          matrix == Of::kDown
              ? Tensors{units.dy, units.value * units.weights, units.choices}
              : Tensors{matrix == Of::kGate ? units.dg : units.du, units.x, units.choices};
      return Tensors{
          builder.Op("grouped_matmul_weight_grad", operands, {{"experts", in[Of::kGate].dim(0)}})};
    }),
    .flops = [](const Node& node, Shapes in,
                Shapes) { return ExpertFlops(node, in, CacheRows(node) > 0 ? 1 : 4); },
    .rarely_reads =
        [](const Node& node, int operand) {
          const int rows = DifferentiatedMatrix(node) == Of::kDown ? Of::kIncoming : Of::kTokens;
          return CacheRows(node) > 0 && operand < Of::kFirstCache && operand != rows;
        },
    .wide_operands = {Of::kWeights},
    .narrowing = Narrowing::kAlways,
    .grouped_product = true,
});

}  // namespace

bool IsExperts(const Node& node) { return node.Is("experts"); }
bool IsExpertsInputGrad(const Node& node) { return node.Is("experts_input_grad"); }

Value* ChoicesOf(const Node& node) {
  return node.operand(node.op().name.starts_with("experts") ? Of::kChoices : 2);
}

std::vector<int> ExpertMatricesOf(const Node& node) {
  if (node.op().name.starts_with("experts")) return {Of::kGate, Of::kUp, Of::kDown};
  return node.Is("grouped_matmul") ? std::vector{1} : std::vector<int>();
}

int DifferentiatedMatrix(const Node& node) {
  const auto* const name = std::ranges::find(kMatrixNames, node.attr<std::string>("of"));
  return Of::kGate + static_cast<int>(name - kMatrixNames.begin());
}

int64_t CacheRows(const Node& node) {
  const Shape& cache = node.attr<Shape>("cache");
  return cache.empty() ? 0 : cache.back();
}

ExpertSizes::ExpertSizes(const Node& node, ShapeView choices, ShapeView gate)
    : tokens(NumElements(choices.first(choices.size() - 1))),
      picks(choices.back()),
      experts(gate[0]),
      all_experts(node.operand(Of::kGate)->shape()[0]),
      hidden(gate[1]),
      width(gate[2]),
      distinct(node.attr<bool>("distinct")) {}

double ExpertSizes::balanced_rows() const {
  if (experts == 0) return 0;
  return static_cast<double>(tokens * picks) * static_cast<double>(experts) /
         static_cast<double>(all_experts);
}

int64_t ExpertSizes::most_rows() const {
  return tokens * (distinct || experts == 0 ? std::min(picks, experts) : picks);
}

int64_t ExpertSizes::capacity() const {
  return std::min(most_rows(), static_cast<int64_t>(std::ceil(2 * balanced_rows())));
}

}  // namespace weft::autograd

namespace weft {

Tensor Experts(Tensor x, const Selection& picks, const ExpertWeights& weights, bool distinct) {
  return x.builder().Op("experts",
                        {x, picks.indices, picks.values, weights.gate, weights.up, weights.down},
                        {{"distinct", distinct}});
}

}  // namespace weft
