#include "runtime/cuda/choice/fusion_choice.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "autograd/ops/fusion.h"
#include "autograd/ops/shapes.h"
#include "runtime/fusion/primitives.h"

namespace weft::runtime::cuda {
namespace {

using Nodes = absl::Span<const Node* const>;

// One block reduces a row, so a few rows that are wider than this would leave the GPU idle.
constexpr int64_t kMaxRowWidth = 1 << 16;

// Each of these extends the epilogue by a term or a node, or returns false if cuBLASLt cannot.

bool AddTerm(const Value& term, Epilogue& epilogue) {
  const Node& product = *epilogue.product;
  const Shape row =
      ProductShapeOf(product, product.operand(0)->shape(), product.operand(1)->shape()).n;
  const bool whole = term.shape() == product.result()->shape();
  if (!whole && term.shape() != row) return false;
  const Value*& place = whole ? epilogue.addend : epilogue.bias;
  if (place != nullptr) return false;
  place = &term;
  return true;
}

bool AppendSum(const Node& add, Epilogue& epilogue) {
  const Value* term = add.operand(add.operand(0) == epilogue.result ? 1 : 0);
  return term != epilogue.result && AddTerm(*term, epilogue);
}

// An epilogue takes only one cast. With a second, the graph asks for a rounding in between, which
// cuBLASLt would skip.
bool AppendCast(const Node& cast, Epilogue& epilogue) {
  return IsFloat(cast.result()->dtype()) &&
         epilogue.result->dtype() == epilogue.product->result()->dtype();
}

// cuBLASLt does not say how exact its tanh is, so float32 does not use it.
bool AppendGelu(const Node& gelu, Epilogue& epilogue) {
  epilogue.gelu = true;
  return gelu.attr<bool>("approximate") && gelu.result()->dtype() == DType::kBF16 &&
         epilogue.addend == nullptr;
}

using AppendRule = bool (*)(const Node&, Epilogue&);

// Null for an op that is in no epilogue.
AppendRule RuleFor(const Node& node) {
  static const auto* const kRules = new std::map<std::string_view, AppendRule>{
      {"add", AppendSum}, {"cast", AppendCast}, {"gelu", AppendGelu}};
  const auto rule = kRules->find(node.op().name);
  return rule != kRules->end() ? rule->second : nullptr;
}

bool Append(const Node& node, Epilogue& epilogue) {
  const AppendRule rule = RuleFor(node);
  return rule != nullptr && !epilogue.gelu &&
         std::ranges::count(node.operands(), epilogue.result) > 0 && rule(node, epilogue);
}

// cuBLASLt gives a bfloat16 result only from bfloat16 factors, and reads the bias and the addend in
// the result's type.
bool HasSupportedTypes(const Epilogue& epilogue) {
  const DType dtype = epilogue.result->dtype();
  const auto is_as_narrow = [&](const Value* x) {
    return x == nullptr || SizeOf(x->dtype()) <= SizeOf(dtype);
  };
  return is_as_narrow(epilogue.product->operand(0)) && is_as_narrow(epilogue.bias) &&
         (epilogue.addend == nullptr || epilogue.addend->dtype() == dtype);
}

std::optional<Epilogue> MatchEpilogue(Nodes nodes) {
  if (nodes.empty() || !nodes[0]->op().product) return std::nullopt;
  const Node& product = *nodes[0];
  Epilogue epilogue = {&product, product.result()};
  if (!product.op().adds_to.empty() && !AddTerm(*product.operands().back(), epilogue))
    return std::nullopt;
  for (const Node* node : nodes.subspan(1)) {
    if (!Append(*node, epilogue)) return std::nullopt;
    if (epilogue.result->uses().size() > 1) {
      if (!epilogue.gelu) return std::nullopt;
      epilogue.pre_activation = epilogue.result;
    }
    epilogue.result = node->result();
  }
  return HasSupportedTypes(epilogue) ? std::optional(epilogue) : std::nullopt;
}

// Products that share an operand are not fused with each other. That would need one batched call,
// but their weights and results have no common stride, and cuBLASLt does not document a batch
// stride of 0 for the shared operand.
bool FusesProducts(Nodes nodes) {
  const std::optional<Epilogue> epilogue = MatchEpilogue(nodes);
  if (!epilogue) return false;
  const Node& product = *epilogue->product;
  return RunsInOneCall(*epilogue, ProductProblemOf(product, product.operand(0)->LargestShard(),
                                                   product.operand(1)->LargestShard(), 0));
}

bool RunsOnTape(const Node& node) {
  return FindPrimitive(node) != Primitive::kNone ||
         std::ranges::count(kGpuTapeOps, node.op().name) > 0;
}

}  // namespace

autograd::FusionTarget GpuFusionTarget() {
  return {.fuses = RunsOnTape,
          .max_row_width = kMaxRowWidth,
          .fuses_products = FusesProducts,
          .follows_products = [](const Node& node) { return RuleFor(node) != nullptr; }};
}

std::optional<Epilogue> EpilogueOfRegion(const Node& fusion) {
  const Graph& region = *fusion.regions()[0];
  std::vector<const Node*> nodes;
  for (const Node& node : region.nodes()) nodes.push_back(&node);
  const std::optional<Epilogue> epilogue = MatchEpilogue(nodes);
  if (!epilogue) return std::nullopt;
  std::vector<const Value*> written = {epilogue->result};
  if (epilogue->pre_activation != nullptr) written.push_back(epilogue->pre_activation);
  return std::ranges::is_permutation(written, region.outputs()) ? epilogue : std::nullopt;
}

bool RunsInOneCall(const Epilogue& epilogue, const ProductProblem& problem) {
  ProductProblem fused = problem;
  fused.result_bytes = SizeOf(epilogue.result->dtype());
  fused.addend = Addend::kNone;
  if (MultiplyAdds(fused) == 0 || BytesCopiedForPadding(fused) > 0) return false;
  // The rows of the auxiliary matrix must be a multiple of 8 elements apart.
  return epilogue.pre_activation == nullptr || (problem.batch == 1 && problem.n % 8 == 0);
}

bool HoldsOnlyProducts(const Node& fusion) {
  const Graph& region = *fusion.regions()[0];
  return std::ranges::all_of(region.nodes(),
                             [](const Node& node) {
                               return node.op().product && node.result()->uses().size() == 1 &&
                                      node.result()->uses()[0].user == nullptr;
                             }) &&
         autograd::ProductsIn(fusion).size() == region.outputs().size();
}

}  // namespace weft::runtime::cuda
