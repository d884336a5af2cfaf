// matmul(dropout(softmax(matmul(q, k) * scale + bias)), v), with [batch, head] as the batch axes.
#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/attention.h"
#include "trainer/importer/aten/support.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

const Node* SoleUseOf(Tensor x, std::string_view op) {
  return x.value()->uses().size() == 1 ? MadeBy(x, op) : nullptr;
}

// Whether the node is a product of [batch, head, rows, columns] tensors, with its first factor not
// transposed.
bool IsProductByHead(const Node* node) {
  return node != nullptr && node->attr<int64_t>("batch") == 2 &&
         node->attr<int64_t>("contract") == 1 && !node->attr<bool>("transpose_a") &&
         node->operand(0)->rank() == 4 && node->operand(1)->rank() == 4 &&
         NumElements(node->operand(0)->shape()) > 0 && NumElements(node->operand(1)->shape()) > 0;
}

// The product's second factor, with its last two axes exchanged or not.
Tensor SecondFactor(Tensor user, const Node* product, bool is_exchanged) {
  const Tensor factor = OperandOf(user, product, 1);
  return product->attr<bool>("transpose_b") == is_exchanged ? factor
                                                            : Transpose(factor, {0, 1, 3, 2});
}

// Whether `x` is made from constants and parameters alone. It gives up after a few nodes.
bool IsFreeOfData(Tensor x) {
  constexpr size_t kMostValues = 500;
  std::vector<const Value*> pending = {x.value()};
  absl::flat_hash_set<const Value*> seen;
  while (!pending.empty() && seen.size() < kMostValues) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value->kind() == ValueKind::kInput) return false;
    if (value->producer() == nullptr || !seen.insert(value).second) continue;
    const absl::Span<Value* const> operands = value->producer()->operands();
    pending.insert(pending.end(), operands.begin(), operands.end());
  }
  return pending.empty();
}

// Reads the ops between the first product and the softmax, from the last to the first.
class Scores {
 public:
  // Follows `scores` back to the product of q and k. At an addition, the bias is the term that
  // depends only on constants and parameters.
  const Node* FindProduct(Tensor scores) {
    if (const Node* product = SoleUseOf(scores, "matmul")) return product;
    if (scores.value()->uses().size() > 1 || scores.rank() != 4 || ++steps_ > 8) return nullptr;
    for (const auto& [inner, other] : InEitherOrder(scores, "mul")) {
      if (SplatOf(other) > 0) return Scale(inner, *SplatOf(other));
    }
    if (const Node* quotient = MadeBy(scores, "div")) {
      const std::optional<double> divisor = SplatOf(OperandOf(scores, quotient, 1));
      return divisor > 0 ? Scale(OperandOf(scores, quotient), 1 / *divisor) : nullptr;
    }
    for (const auto& [inner, term] : InEitherOrder(scores, "add")) {
      if (inner.shape() == scores.shape() && IsFreeOfData(term))
        return Add(inner, Scaled(term, scale));
    }
    const Node* fill = MadeBy(scores, "where");
    if (fill == nullptr) return nullptr;
    const Tensor hidden = OperandOf(scores, fill, 1);
    const Tensor inner = OperandOf(scores, fill, 2);
    if (SplatOf(hidden) != -kInfinity || inner.shape() != scores.shape()) return nullptr;
    return Add(inner, WhereOrZero(OperandOf(scores, fill), hidden));
  }

  double scale = 1;
  Tensor bias;

 private:
  const Node* Scale(Tensor inner, double factor) {
    scale *= factor;
    return FindProduct(inner);
  }

  const Node* Add(Tensor inner, Tensor term) {
    bias = bias ? bias + term : term;
    return FindProduct(inner);
  }

  int steps_ = 0;
};

}  // namespace

std::vector<Tensor> GuardHiddenRows(Builder& builder, const Node& node) {
  if (!node.Is("where")) return {};
  const std::vector<Tensor> operands = builder.Wrap(node.operands());
  const Tensor is_hidden = operands[0];
  const Node* softmax = SoleUseOf(operands[2], "softmax");
  if (softmax == nullptr || operands[2].shape() != node.result()->shape()) return {};
  const Tensor scores = OperandOf(is_hidden, softmax);
  const int64_t axis = softmax->attr<int64_t>("axis");
  if (WithRank(is_hidden, scores.rank()).dim(axis) != 1) return {};
  const Tensor shares = Softmax(Where(is_hidden, ScalarLike(scores, 0), scores), axis);
  return {Where(is_hidden, operands[1], shares)};
}

std::vector<Tensor> RecognizeAttention(Builder& builder, const Node& node) {
  if (!node.Is("matmul") || !IsProductByHead(&node)) return {};
  Tensor shares = builder.Wrap(node.operand(0));
  const Node* dropout = SoleUseOf(shares, "dropout");
  if (dropout != nullptr) shares = OperandOf(shares, dropout);
  const Node* softmax = SoleUseOf(shares, "softmax");
  if (softmax == nullptr || WrapAxis(softmax->attr<int64_t>("axis"), 4) != 3) return {};
  Scores scores;
  const Node* product = scores.FindProduct(OperandOf(shares, softmax));
  if (!IsProductByHead(product) || product->result()->shape() != shares.shape()) return {};
  const Tensor keys = SecondFactor(shares, product, /*is_exchanged=*/true);
  const Tensor values = SecondFactor(shares, &node, /*is_exchanged=*/false);
  return {
      HeadsFirstAttention(OperandOf(shares, product), keys, values,
                          {.scale = scores.scale,
                           .dropout = dropout == nullptr ? 0 : dropout->attr<double>(kDropoutRate),
                           .causal = false,
                           .bias = scores.bias})};
}

}  // namespace weft::trainer
