// A norm is found in steps, each at its own node: first with a weight of ones, which then takes in
// the weight and the bias that follow it.
#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

bool IsSame(Tensor a, Tensor b) { return a && b && a.value() == b.value(); }

// The tensor of which `x` is the mean along the last axis, which is kept.
Tensor Averaged(Tensor x) {
  const Node* quotient = MadeBy(x, "div");
  if (quotient == nullptr) return {};
  const Node* sum = MadeBy(OperandOf(x, quotient), "reduce_sum");
  if (sum == nullptr || !sum->attr<bool>("keep_dims")) return {};
  const Tensor terms = OperandOf(x, sum);
  const Shape& axes = sum->attr<Shape>("axes");
  const bool is_mean = axes.size() == 1 && WrapAxis(axes[0], terms.rank()) == terms.rank() - 1 &&
                       SplatOf(OperandOf(x, quotient, 1)) == terms.dim(-1) &&
                       x.rank() == terms.rank();
  return is_mean ? terms : Tensor();
}

// x / sqrt(under_root), if that is mean(x * x) + eps. It is a layer norm if x is y - mean(y).
Tensor NormOf(Tensor x, Tensor under_root) {
  for (const auto& [mean, eps] : InEitherOrder(under_root, "add")) {
    const Tensor squares = Averaged(mean);
    const Node* square = squares ? MadeBy(squares, "mul") : nullptr;
    if (square == nullptr || !SplatOf(eps) || eps.rank() > 0 || x.rank() < 2 ||
        square->operand(0) != x.value() || square->operand(1) != x.value()) {
      continue;
    }
    const Tensor ones = Constant(x.builder(), F32({x.dim(-1)}), {1});
    const Node* centring = MadeBy(x, "sub");
    if (centring != nullptr && IsSame(Averaged(OperandOf(x, centring, 1)), OperandOf(x, centring)))
      return LayerNorm(OperandOf(x, centring), ones, ZerosLike(ones), *SplatOf(eps));
    return RmsNorm(x, ones, *SplatOf(eps));
  }
  return {};
}

// The norm that makes `y`, with `vector` as its operand number `index`, which was `neutral`.
Tensor WithOperand(Tensor y, int index, double neutral, Tensor vector) {
  const Node* norm = MadeBy(y, "layer_norm");
  if (norm == nullptr) norm = MadeBy(y, "rms_norm");
  if (norm == nullptr || y.value() != norm->result() || y.value()->uses().size() > 1 ||
      index >= norm->num_operands() || vector.rank() > y.rank()) {
    return {};
  }
  std::vector<Tensor> operands = y.builder().Wrap(norm->operands());
  // A weight cannot be folded into a norm that has a bias already, since it would have to scale
  // that too.
  const bool is_free = SplatOf(operands[index]) == neutral &&
                       (index + 1 == norm->num_operands() || SplatOf(operands.back()) == 0);
  const Shape& shape = operands[index].shape();
  if (!is_free ||
      vector.shape() !=
          Join(Shape(std::max<int64_t>(vector.rank() - std::ssize(shape), 0), 1), shape))
    return {};
  operands[index] = Reshape(vector, shape);
  return Rebuilt(y.builder(), *norm, operands)[0];
}

// The tensor of which `x` is the first or the second half along the last axis.
Tensor Halved(Tensor x, int half) {
  const Node* node = x.value()->producer();
  if (node == nullptr || node->num_operands() != 1 || x.rank() == 0) return {};
  const Tensor whole = OperandOf(x, node);
  if (whole.rank() != x.rank() || whole.dim(-1) != 2 * x.dim(-1)) return {};
  if (node->Is("split"))
    return node->num_results() == 2 && x.value()->index() == half ? whole : Tensor();
  if (!node->Is("slice")) return {};
  const SliceRange range = SliceRangeOf(*node);
  return range.step == 1 && range.begin == half * x.dim(-1) ? whole : Tensor();
}

// Whether `turned` is concat(-x[half:], x[:half]) along the last axis.
bool IsQuarterTurn(Tensor turned, Tensor x) {
  const Node* concat = MadeBy(turned, "concat");
  if (concat == nullptr || concat->num_operands() != 2 || turned.shape() != x.shape()) return false;
  const Node* negation = MadeBy(OperandOf(x, concat), "neg");
  return negation != nullptr && IsSame(Halved(OperandOf(x, negation), 1), x) &&
         IsSame(Halved(OperandOf(x, concat, 1), 0), x);
}

class LayerFinder {
 public:
  Tensor Find(Tensor y) {
    if (y.dtype() != DType::kF32) return {};
    if (const Node* quotient = MadeBy(y, "div")) {
      const Node* root = MadeBy(OperandOf(y, quotient, 1), "sqrt");
      return root == nullptr ? Tensor() : NormOf(OperandOf(y, quotient), OperandOf(y, root));
    }
    for (const auto& [a, b] : InEitherOrder(y, "mul")) {
      if (const Tensor found = FindProduct(a, b)) return found;
    }
    for (const auto& [a, b] : InEitherOrder(y, "add")) {
      if (const Tensor biased = WithOperand(a, 2, 0, b)) return biased;
      if (const Tensor rotated = FindRotation(a, b)) return rotated;
    }
    return {};
  }

 private:
  static Tensor FindProduct(Tensor a, Tensor b) {
    if (const Node* root = MadeBy(b, "rsqrt")) return NormOf(a, OperandOf(b, root));
    for (const auto& [gate, factor] : InEitherOrder(a, "mul")) {
      const Node* sigmoid = MadeBy(factor, "sigmoid");
      if (sigmoid != nullptr && sigmoid->operand(0) == gate.value() && b.shape() == gate.shape() &&
          a.value()->uses().size() == 1) {
        return SwiGlu(gate, b);
      }
    }
    return WithOperand(a, 1, 1, b);
  }

  // x * cos + turned(x) * sin
  Tensor FindRotation(Tensor straight, Tensor across) {
    for (const auto& [x, cos] : InEitherOrder(straight, "mul")) {
      for (const auto& [turned, sin] : InEitherOrder(across, "mul")) {
        if (x.rank() < 3 || !IsQuarterTurn(turned, x) || !IsTable(cos, x) || !IsTable(sin, x))
          continue;
        const auto half_of = [&x](Tensor table) {
          return Slice(Reshape(table, {x.dim(1), x.dim(-1)}), 1, 0, x.dim(-1) / 2);
        };
        const Tensor half_cos = half_of(cos);
        return Rotary(x, half_cos, half_of(sin));
      }
    }
    return {};
  }

  // Whether `table` can be a rotary table for `x`: a constant with a row for each position, in
  // which each row's two halves are equal.
  bool IsTable(Tensor table, Tensor x) {
    const int64_t lanes = x.dim(-1);
    const Shape wanted = Join({1, x.dim(1)}, Shape(x.rank() - 3, 1), {lanes});
    const std::vector<double>* values = ValuesOf(table);
    if (values == nullptr || values->size() == 1 || table.rank() > x.rank() ||
        Join(Shape(x.rank() - table.rank(), 1), table.shape()) != wanted) {
      return false;
    }
    const auto [known, is_new] = has_equal_halves_.try_emplace(table.value(), true);
    for (auto row = values->begin(); is_new && row != values->end(); row += lanes)
      known->second &= std::equal(row, row + (lanes / 2), row + (lanes / 2));
    return known->second;
  }

  absl::flat_hash_map<const Value*, bool> has_equal_halves_;
};

}  // namespace

absl::StatusOr<bool> RecognizeLayers(Graph& graph) {
  LayerFinder finder;
  return RewriteNodes(graph, [&](Builder& builder, const Node& node) -> std::vector<Tensor> {
    const Tensor found = finder.Find(builder.Wrap(node.result()));
    return found ? std::vector{found} : std::vector<Tensor>();
  });
}

}  // namespace weft::trainer
