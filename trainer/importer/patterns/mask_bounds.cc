#include "trainer/importer/patterns/mask_bounds.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/support.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

// A bias this low hides its key, as long as the query sees some other.
constexpr double kHidingBias = -1e9;

// The operands of a tree of one op, each shaped to broadcast to `x`.
std::vector<Tensor> TermsOf(Tensor x, std::string_view op, int depth = 0) {
  const Node* node = x.value()->producer();
  if (node == nullptr || depth > 8) return {x};
  std::vector<Tensor> terms;
  if (node->Is(op) || node->Is("broadcast")) {
    for (const Tensor operand : x.builder().Wrap(node->operands()))
      std::ranges::copy(TermsOf(operand, op, depth + 1), std::back_inserter(terms));
    return terms;
  }
  if (!node->Is("reshape") || !DifferOnlyInOnes(x.shape(), node->operand(0)->shape())) return {x};
  terms = TermsOf(OperandOf(x, node), op, depth + 1);
  for (Tensor& term : terms) term = ReshapedAlong(term, node->operand(0)->shape(), x.shape());
  return terms;
}

// `x` without any reshapes that only add or remove axes of extent 1.
Tensor Core(Tensor x) {
  const Node* reshape = MadeBy(x, "reshape");
  const bool is_trivial =
      reshape != nullptr && DifferOnlyInOnes(x.shape(), reshape->operand(0)->shape());
  return is_trivial ? Core(OperandOf(x, reshape)) : x;
}

// An operand of Core(x), shaped to broadcast to `x`.
Tensor AlignedOperand(Tensor x, int index) {
  const Tensor core = Core(x);
  return ReshapedAlong(OperandOf(x, core.value()->producer(), index), core.shape(), x.shape());
}

// An element by its query and key. Unset if it depends on more, or is not a constant.
using Matrix = std::function<double(int64_t query, int64_t key)>;

Matrix MatrixOf(Tensor x, int depth = 0) {
  const int64_t keys = x.rank() >= 1 ? x.dim(-1) : 1;
  const int64_t queries = x.rank() >= 2 ? x.dim(-2) : 1;
  if (NumElements(x.shape()) != queries * keys || depth > 4) return {};
  const Tensor core = Core(x);
  if (const std::vector<double>* values = ValuesOf(core)) {
    const int64_t key_stride = values->size() > 1 && keys > 1 ? 1 : 0;
    const int64_t query_stride = values->size() > 1 && queries > 1 ? keys : 0;
    return [=](int64_t query, int64_t key) {
      return (*values)[(query * query_stride) + (key * key_stride)];
    };
  }
  // The mask of a long sequence is too large to fold, so it is still a comparison of positions.
  const bool is_strict = MadeBy(core, "less") != nullptr;
  if (!is_strict && MadeBy(core, "less_equal") == nullptr) return {};
  const Matrix a = MatrixOf(AlignedOperand(x, 0), depth + 1);
  const Matrix b = MatrixOf(AlignedOperand(x, 1), depth + 1);
  if (!a || !b) return {};
  return [=](int64_t query, int64_t key) {
    return is_strict ? a(query, key) < b(query, key) : a(query, key) <= b(query, key);
  };
}

class MaskReader {
 public:
  MaskReader(int64_t queries, int64_t keys) : queries_(queries), keys_(keys) {}

  MaskBounds Read(Tensor bias) && {
    const std::vector<Tensor> terms = TermsOf(bias, "add");
    for (const Tensor term : terms) {
      const Tensor rest = WithoutMasks(term, /*is_alone=*/terms.size() == 1);
      if (rest) bounds_.bias = bounds_.bias ? bounds_.bias + rest : rest;
    }
    return std::move(bounds_);
  }

 private:
  Tensor WithoutMasks(Tensor term, bool is_alone) {
    if (const Matrix bias = MatrixOf(term)) {
      // A finite mask hides a key only if it is the bias's only term. Another term could mask all
      // the remaining keys, and the finitely masked ones would then get weight after all.
      const double hiding = is_alone ? kHidingBias : -kInfinity;
      const auto sees = [&](int64_t query, int64_t key) -> std::optional<bool> {
        const double value = bias(query, key);
        return value == 0 || value <= hiding ? std::optional(value == 0) : std::nullopt;
      };
      return Narrow(sees) ? Tensor() : term;
    }
    if (MadeBy(Core(term), "where") == nullptr) return term;
    const Tensor hidden = AlignedOperand(term, 2);
    if (SplatOf(Core(AlignedOperand(term, 1))) != 0 || !SplatOf(Core(hidden))) return term;
    const std::vector<Tensor> conditions = TermsOf(AlignedOperand(term, 0), "and");
    const bool is_constant =
        std::ranges::all_of(conditions, [](Tensor each) { return MatrixOf(each) != nullptr; });
    if (*SplatOf(Core(hidden)) > (is_alone && is_constant ? kHidingBias : -kInfinity)) return term;
    Tensor others;
    for (const Tensor condition : conditions) {
      const Matrix holds = MatrixOf(condition);
      if (holds && Narrow([&](int64_t query, int64_t key) { return holds(query, key) != 0; }))
        continue;
      others = others ? And(others, condition) : condition;
    }
    return others ? Where(others, ScalarLike(hidden, 0), hidden) : Tensor();
  }

  // Narrows the bounds to the keys that `sees` allows, if those that remain are an interval for
  // each query, and not an empty one.
  bool Narrow(absl::FunctionRef<std::optional<bool>(int64_t query, int64_t key)> sees) {
    MaskBounds narrowed;
    for (int64_t query = 0; query < queries_; ++query) {
      const bool has_bounds = !bounds_.first_keys.empty();
      const int64_t end = has_bounds ? std::llround(bounds_.last_keys[query]) + 1 : keys_;
      int64_t count = 0;
      int64_t last = -1;
      for (int64_t key = has_bounds ? std::llround(bounds_.first_keys[query]) : 0; key < end;
           ++key) {
        const std::optional<bool> is_seen = sees(query, key);
        if (!is_seen || (*is_seen && count > 0 && last != key - 1)) return false;
        if (!*is_seen) continue;
        last = key;
        ++count;
      }
      if (count == 0) return false;
      narrowed.first_keys.push_back(static_cast<double>(last - count + 1));
      narrowed.last_keys.push_back(static_cast<double>(last));
    }
    narrowed.bias = bounds_.bias;
    bounds_ = std::move(narrowed);
    return true;
  }

  int64_t queries_;
  int64_t keys_;
  MaskBounds bounds_;
};

}  // namespace

MaskBounds BoundsOfMasks(Tensor bias, int64_t queries, int64_t keys) {
  // Each pair of a query and a key is looked at once.
  constexpr double kMostPairs = 0x1p32;
  if (static_cast<double>(queries) * static_cast<double>(keys) > kMostPairs) return {};
  return MaskReader(queries, keys).Read(bias);
}

}  // namespace weft::trainer
