#include "autograd/passes/lora.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "autograd/analysis/roles.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"

namespace weft {
namespace {

constexpr std::string_view kSuffixOfA = ".lora_A.weight";
constexpr std::string_view kSuffixOfB = ".lora_B.weight";

// Follows copies with the same axes, such as a weight's mark, back to where they began.
const Value& OriginalOf(const Value& value) {
  const Value* source = &value;
  while (const Value* original = CopiedFrom(*source)) {
    const Node& copy = *source->producer();
    if (original->type() != value.type() || !(copy.op().elementwise || copy.op().view)) break;
    source = original;
  }
  return *source;
}

bool IsTransposedMatrix(const Value& value) {
  const Node* node = value.producer();
  return node != nullptr && node->HasAttribute("permutation") &&
         node->attr<Shape>("permutation") == Shape{1, 0};
}

// A product's use of a weight.
struct WeightRead {
  Node* product;
  int operand;
  const Value* weight;
  bool through_transpose = false;  // As in x @ transpose(w).

  bool IsTransposed(int index) const {
    return product->attr<bool>(index == 0 ? "transpose_a" : "transpose_b");
  }
  int input_axes() const { return static_cast<int>(product->attr<int64_t>("contract")); }
  bool inputs_first() const {
    return (IsTransposed(operand) != through_transpose) == (operand == 0);
  }
  // Where the weight's rows end and its columns begin.
  int row_axes() const { return inputs_first() ? input_axes() : weight->rank() - input_axes(); }
};

// In the graph's order.
std::vector<WeightRead> FindWeightReads(Graph& graph, const LoraSpec& spec) {
  std::vector<WeightRead> reads;
  for (Node& node : graph.nodes()) {
    if (!node.op().product || !node.HasAttribute("contract")) continue;
    for (const int operand : {0, 1}) {
      WeightRead read = {&node, operand, &OriginalOf(*node.operand(operand))};
      while (read.input_axes() == 1 && IsTransposedMatrix(*read.weight)) {
        read.weight = &OriginalOf(*read.weight->producer()->operand(0));
        read.through_transpose = !read.through_transpose;
      }
      const Value& weight = *read.weight;
      if (weight.kind() != ValueKind::kParameter || !IsBaseWeight(weight)) continue;
      if (spec.targets ? spec.targets(weight) : weight.rank() >= 2) reads.push_back(read);
    }
  }
  return reads;
}

Adapter AdapterFor(const WeightRead& read) {
  const std::string& name = read.weight->name();
  const std::string_view module = absl::StripSuffix(name, ".weight");
  return {name, absl::StrCat(module, kSuffixOfA), absl::StrCat(module, kSuffixOfB),
          read.inputs_first()};
}

absl::Status CheckLoraSpec(const LoraSpec& spec) {
  if (spec.rank < 1) return InvalidArgument("LoRA's rank must be 1 or more, not ", spec.rank);
  if (!std::isfinite(spec.scale())) return InvalidArgument("LoRA's alpha must be a number");
  if (!(spec.dropout >= 0 && spec.dropout < 1))
    return InvalidArgument("LoRA's dropout must be at least 0 and below 1, not ", spec.dropout);
  return absl::OkStatus();
}

absl::Status CheckAdaptable(const Graph& graph, const LoraSpec& spec,
                            const std::vector<WeightRead>& reads) {
  absl::flat_hash_map<const Value*, int> row_axes;
  const Node* previous = nullptr;
  for (const WeightRead& read : reads) {
    const auto refuse = [&](std::string_view why) {
      return InvalidArgument("LoRA cannot adapt ", read.weight->name(), ": ", why);
    };
    if (read.product->origin().part != StepPart::kForward)
      return refuse("the graph is differentiated already");
    if (read.product->attr<int64_t>("batch") > 0) return refuse("it is a batch of matrices");
    if (std::exchange(previous, read.product) == read.product)
      return refuse("it is multiplied by another target");
    if (graph.FindInput(AdapterFor(read).a) != nullptr) return refuse("it has an adapter already");
    if (row_axes.try_emplace(read.weight, read.row_axes()).first->second != read.row_axes())
      return refuse("two products divide its axes differently");
  }
  for (const Value* input : graph.inputs()) {
    if (input->kind() == ValueKind::kParameter && spec.targets && spec.targets(*input) &&
        !row_axes.contains(input)) {
      return InvalidArgument("LoRA cannot adapt ", input->name(), ": no product reads it");
    }
  }
  return reads.empty() ? InvalidArgument("LoRA has no weight to adapt") : absl::OkStatus();
}

class AdapterBuilder {
 public:
  AdapterBuilder(Graph& graph, const LoraSpec& spec) : builder_(&graph), spec_(spec) {}

  absl::StatusOr<std::vector<Adapter>> Run(const std::vector<WeightRead>& reads) && {
    for (const WeightRead& read : reads) {
      auto [factors, is_new] = factors_.try_emplace(read.weight);
      if (is_new) factors->second = AddFactors(read);
      AddBranch(read, factors->second);
      WEFT_RETURN_IF_ERROR(builder_.status());
    }
    return std::move(adapters_);
  }

 private:
  struct Factors {
    Tensor a, b;
    bool inputs_first = false;
  };

  // The weight's first product decides which of its sides is the input.
  Factors AddFactors(const WeightRead& read) {
    const Adapter& adapter = adapters_.emplace_back(AdapterFor(read));
    std::pair inputs(0, read.row_axes());
    std::pair outputs(read.row_axes(), read.weight->rank());
    if (!adapter.inputs_first) std::swap(inputs, outputs);
    return {AddFactor(adapter.a, *read.weight, inputs, /*rank_first=*/true),
            AddFactor(adapter.b, *read.weight, outputs, /*rank_first=*/false),
            adapter.inputs_first};
  }

  // A parameter with a range of the weight's axes, laid out as those are, and one for the rank.
  Tensor AddFactor(const std::string& name, const Value& weight, std::pair<int, int> axes,
                   bool rank_first) {
    const auto with_rank = [&]<typename List>(const List& all, typename List::value_type rank) {
      List some(all.begin() + axes.first, all.begin() + axes.second);
      some.insert(rank_first ? some.begin() : some.end(), rank);
      return some;
    };
    const Tensor factor =
        builder_.Parameter(name, {weight.dtype(), with_rank(weight.shape(), spec_.rank)});
    const std::optional<Layout>& mark = weight.layout();
    return mark ? Mark(factor, {mark->mesh, with_rank(mark->axes, {})}) : factor;
  }

  void AddBranch(const WeightRead& read, const Factors& factors) {
    Graph& graph = builder_.graph();
    Value* base = read.product->result();
    const std::vector<Use> uses(base->uses().begin(), base->uses().end());
    builder_.InsertBefore(graph.Next(read.product));
    builder_.origin() = read.product->origin();
    // A product that reads the weight the other way round goes through B first, and then A.
    const bool reversed = read.inputs_first() != factors.inputs_first;
    const Tensor down = reversed ? factors.b : factors.a;
    const Tensor up = reversed ? factors.a : factors.b;
    const int other = 1 - read.operand;
    const Tensor x = Dropout(builder_.Wrap(read.product->operand(other)), spec_.dropout);
    const bool transpose_x = read.IsTransposed(other);
    // The scale applies between the two products, where there are the fewest values.
    const auto scaled = [&](Tensor h) { return spec_.scale() == 1 ? h : h * spec_.scale(); };
    const Tensor change =
        read.operand == 1
            ? Product(scaled(Product(x, down, {0, read.input_axes(), transpose_x, !reversed})), up,
                      {.transpose_b = !reversed})
            : Product(up, scaled(Product(down, x, {0, read.input_axes(), reversed, transpose_x})),
                      {.transpose_a = reversed});
    const Tensor sum = builder_.Wrap(base) + Cast(change, base->dtype());
    if (sum.value() == nullptr) return;
    sum.value()->set_layout(base->layout());
    for (const Use& use : uses) graph.SetUse(use, sum.value());
  }

  Builder builder_;
  const LoraSpec& spec_;
  absl::flat_hash_map<const Value*, Factors> factors_;  // By weight.
  std::vector<Adapter> adapters_;
};

}  // namespace

double LoraSpec::scale() const {
  const auto size = static_cast<double>(rank);
  return alpha.value_or(2 * size) / (rslora ? std::sqrt(size) : size);
}

absl::StatusOr<std::vector<Adapter>> AddAdapters(Graph& graph, const LoraSpec& spec) {
  if (graph.partitioned()) return InvalidArgument("the graph is partitioned already");
  WEFT_RETURN_IF_ERROR(CheckLoraSpec(spec));
  const std::vector<WeightRead> reads = FindWeightReads(graph, spec);
  WEFT_RETURN_IF_ERROR(CheckAdaptable(graph, spec, reads));
  return AdapterBuilder(graph, spec).Run(reads);
}

Pass LoraPass(LoraSpec spec) {
  return {"lora", [spec = std::move(spec)](Graph& graph) -> absl::StatusOr<bool> {
            WEFT_RETURN_IF_ERROR(AddAdapters(graph, spec).status());
            return true;
          }};
}

std::optional<AdapterFactor> AdapterFactorOf(const Value& parameter) {
  if (parameter.name().ends_with(kSuffixOfA)) return AdapterFactor::kA;
  if (parameter.name().ends_with(kSuffixOfB)) return AdapterFactor::kB;
  return std::nullopt;
}

}  // namespace weft
