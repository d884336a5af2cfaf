#include "runtime/cuda/choice/launches.h"

#include <algorithm>
#include <map>
#include <optional>

#include "autograd/analysis/cost_model.h"
#include "autograd/ops/attention.h"
#include "autograd/ops/fusion.h"
#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/cuda/choice/experts_choice.h"
#include "runtime/cuda/choice/fusion_choice.h"
#include "runtime/cuda/choice/grids.h"
#include "runtime/cuda/choice/product_choice.h"

namespace weft::runtime::cuda {
namespace {

using LaunchList = std::vector<Launches>;

constexpr int64_t kFloatBytes = 4;

int64_t ShardSize(const Value* value) { return NumElements(value->LargestShard()); }

// The main kernel writes `parts` partial sums of each of `sums` numbers, and another adds them.
void AddMergeOfSums(int64_t parts, int64_t sums, LaunchList& launches) {
  if (parts <= 1) return;
  launches[0].bytes += (parts - 1) * sums * kFloatBytes;
  launches.push_back({"merge partial sums", 1, (parts + 1) * sums * kFloatBytes});
}

// For an op whose results from `kFirstSum` on are sums over the rows of its first operand.
template <int kFirstSum, int64_t (*kParts)(int64_t, int64_t)>
void AddColumnSums(const Node& node, LaunchList& launches) {
  const int64_t width = ShardSize(node.result(kFirstSum));
  if (width == 0) return;
  AddMergeOfSums(kParts(ShardSize(node.operand(0)) / width, width),
                 width * (node.num_results() - kFirstSum), launches);
}

// The general kernel divides its work in more ways than this, so the parts are an estimate.
void AddReduction(const Node& node, LaunchList& launches) {
  const int64_t kept = ShardSize(node.result());
  if (kept == 0) return;
  const int64_t terms = ShardSize(node.operand(0)) / kept;
  AddMergeOfSums(ColumnSumParts(terms * std::min<int64_t>(kept, 128) / 256, kept), kept, launches);
}

void AddTapeSums(const Node& fusion, LaunchList& launches) {
  for (const Node& member : fusion.regions()[0]->nodes()) {
    const auto form = member.op().row_form ? member.op().row_form(member) : std::nullopt;
    if (!form || !form->sums_rows) continue;
    const int64_t width = std::max<int64_t>(NumElements(member.result()->shape()), 1);
    const int64_t rows = NumElements(member.operand(0)->shape()) / width;
    AddMergeOfSums(std::max<int64_t>(ColumnSumParts(rows, width), 2), width, launches);
  }
}

void AddSquares(const Node& node, LaunchList& launches) {
  int64_t parts = 0;
  for (const Value* operand : node.operands()) parts += SumSquaresParts(ShardSize(operand));
  launches[0].count = CeilDiv(node.num_operands(), kSquaredTensorsPerLaunch);
  AddMergeOfSums(std::max<int64_t>(parts, 2), 1, launches);
}

void AddUpdate(const Node& node, LaunchList& launches) {
  launches[0].count = CeilDiv(CountUpdated(node), kTensorsPerLaunch);
}

// Each piece is a copy of its own.
void AddPieces(const Node& node, LaunchList& launches) {
  launches[0].count = std::max(node.num_operands(), node.num_results());
}

// A row that does not fit in shared memory is read a second time. That counts in full, though the
// cache may serve it.
void AddLoss(const Node& node, LaunchList& launches) {
  const Value& logits = *node.operand(0);
  if (!HoldsRowOfLogits(logits.LargestShard().back() * SizeOf(logits.dtype())))
    launches[0].bytes += logits.LargestShardBytes();
}

void AddSecondRead(const Node& node, LaunchList& launches) {
  launches[0].bytes += node.operand(0)->LargestShardBytes();
}

// The kernel sorts the tokens by id, merging eight runs in each pass. It then sums the tokens of
// frequent ids in chunks. How many chunks that is depends on the data, so this assumes the most.
void AddEmbeddingGrad(const Node& node, LaunchList& launches) {
  constexpr int64_t kKeyBytes = 8;
  const int64_t tokens = ShardSize(node.operand(1));
  int64_t passes = 2;
  for (int64_t run = 1; run < tokens; run *= 8) ++passes;
  launches.push_back({"sort tokens", passes, 2 * passes * tokens * kKeyBytes});
  launches.push_back(
      {"sum chunks of tokens", 1, 2 * ShardSize(node.operand(0)) / 128 * kFloatBytes});
}

// An in-place op reads q, k and v until its end. So it computes their gradients in the workspace,
// and then copies them over.
void AddGradientCopies(const Node& node, LaunchList& launches) {
  if (!node.attr<bool>("in_place")) return;
  int64_t bytes = 0;
  for (const Value* gradient : node.results()) bytes += 2 * gradient->LargestShardBytes();
  launches.push_back({"copy attention's gradients", node.num_results(), bytes});
}

// A library's call counts as one launch, whatever it starts.
void AddAttention(const Node& node, std::string_view kernel, LaunchList& launches) {
  const AttentionTraits a =
      AttentionTraitsOf(node, node.operand(0)->LargestShard(), node.operand(1)->LargestShard());
  const int64_t statistics = a.batch * a.length * a.heads * kFloatBytes;
  if (kernel == kCudnnKernel) {
    launches.push_back({"transpose attention's statistics", 1, 2 * statistics});
    return;
  }
  if (kernel == kTensorTilesKernel) {
    launches.push_back({"summarize attention's mask", 1, 2 * a.batch * a.length * kFloatBytes});
  } else if (a.backward) {
    const Value& out = *node.operand(autograd::AttentionMask::Of(node).positions - 3);
    launches.push_back(
        {"mean of attention's gradients", 1, 2 * out.LargestShardBytes() + statistics});
  }
  // One kernel takes the queries' gradients and another the keys', and each reads the operands.
  if (!a.backward) return;
  launches[0].count = 2;
  for (const Value* operand : node.operands()) launches[0].bytes += operand->LargestShardBytes();
}

void AddPadding(const ProductProblem& problem, LaunchList& launches) {
  const ProductPadding padding = PaddingOf(problem);
  if (padding.copies > 0)
    launches.push_back({"copy to pad rows", padding.copies, 2 * BytesCopiedForPadding(problem)});
  // The unaligned remainder of an axis gets a call of its own, which passes once more over the
  // matrix that does not have that axis.
  const auto& p = problem;
  const int64_t bytes = (padding.cuts_m ? p.k * p.n * p.operand_bytes : 0) +
                        (padding.cuts_n ? p.m * p.k * p.operand_bytes : 0) +
                        (padding.cuts_k ? 2 * p.m * p.n * p.result_bytes : 0);
  const int cuts = int{padding.cuts_m} + int{padding.cuts_n} + int{padding.cuts_k};
  if (cuts > 0)
    launches.push_back({"product of odd remainders", (1 << cuts) - 1, p.batch * bytes, true});
}

void AddProduct(const Node& node, LaunchList& launches) {
  AddPadding(LargestProduct(node), launches);
}

void AddProductFusion(const Node& fusion, LaunchList& launches) {
  launches[0].multiplies = true;
  const std::optional<Epilogue> epilogue = EpilogueOfRegion(fusion);
  if (epilogue && RunsInOneCall(*epilogue, LargestProduct(fusion, *epilogue->product))) {
    const Value* bias = epilogue->bias;
    if (bias != nullptr && bias->dtype() != epilogue->result->dtype())
      launches.push_back({"widen bias", 1, 3 * fusion.operand(bias->index())->LargestShardBytes()});
    return;
  }
  const std::vector<const Node*> products = autograd::ProductsIn(fusion);
  launches[0].count = std::ssize(products);
  int64_t sums = 0;
  for (const Node* product : products) {
    const ProductProblem problem = LargestProduct(fusion, *product);
    AddPadding(problem, launches);
    sums += problem.batch * problem.m * problem.n * kFloatBytes;
  }
  if (!HoldsOnlyProducts(fusion)) launches.push_back({"tape after products", 1, 2 * sums});
}

// Two kernels read the choices, and the second writes three lists of them.
void AddSortOfChoices(const Value& choices, LaunchList& launches) {
  launches.push_back({"sort choices", 3, 5 * choices.LargestShardBytes()});
}

void AddGroupedWeightGrad(const Node& node, LaunchList& launches) {
  AddSortOfChoices(*node.operand(2), launches);
}

void AddGroupedProduct(const Node& node, LaunchList& launches) {
  AddSortOfChoices(*node.operand(2), launches);
  launches.push_back({"zero other ranks' rows", 1, node.result()->LargestShardBytes()});
}

// What one round of an `experts` op launches. Traffic is counted in vectors for each of its rows.
struct ExpertRound {
  int products;
  int token_vectors;   // Of D elements, which the products read or write.
  int hidden_vectors;  // Of F elements, likewise.
  int mapped_vectors;  // Of F elements, by the kernel between the products, if there is one.
  bool sums_by_token;

  int launches() const { return products + int{mapped_vectors > 0} + int{sums_by_token}; }
};

ExpertRound ForwardRound(const Node& /*node*/, bool /*cached*/) { return {2, 2, 3, 3, true}; }

ExpertRound InputGradRound(const Node& /*node*/, bool cached) {
  return cached ? ExpertRound{2, 2, 3, 6, true} : ExpertRound{3, 3, 5, 6, true};
}

ExpertRound WeightGradRound(const Node& node, bool cached) {
  if (cached) return {1, 1, 1, 0, false};
  return autograd::DifferentiatedMatrix(node) == autograd::ExpertOperands::kDown
             ? ExpertRound{2, 2, 3, 3, false}
             : ExpertRound{3, 3, 4, 6, false};
}

// Assumes that the router spreads tokens evenly, so that every round but the first is empty.
template <ExpertRound (*kRoundOf)(const Node&, bool)>
void AddExperts(const Node& node, LaunchList& launches) {
  using Of = autograd::ExpertOperands;
  const Value& gate = *node.operand(Of::kGate);
  const autograd::ExpertSizes sizes(node, node.operand(Of::kChoices)->LargestShard(),
                                    gate.LargestShard());
  const ExpertRounds rounds(node, sizes);
  const ExpertRound round = kRoundOf(node, rounds.cached);
  const int64_t lane_bytes = static_cast<int64_t>(sizes.balanced_rows()) * SizeOf(gate.dtype());
  // Each product reads or writes one matrix of each expert, or both gate and up.
  int64_t matrix_bytes = 3 * gate.LargestShardBytes();
  if (node.HasAttribute("of")) {
    matrix_bytes = (node.op().adds_to.empty() ? 1 : 2) * node.result()->LargestShardBytes() +
                   (rounds.cached ? 0 : round.products) * gate.LargestShardBytes();
  }
  launches[0].count = round.products;
  launches[0].bytes = matrix_bytes + lane_bytes * (round.token_vectors * sizes.width +
                                                   round.hidden_vectors * sizes.hidden);
  AddSortOfChoices(*node.operand(Of::kChoices), launches);
  if (round.mapped_vectors > 0)
    launches.push_back(
        {"experts' activation", 1, round.mapped_vectors * lane_bytes * sizes.hidden});
  if (round.sums_by_token) {
    launches.push_back(
        {"sum rows by token", 1, lane_bytes * sizes.width + node.result(0)->LargestShardBytes()});
  }
  if (rounds.count > 1) {
    launches.push_back({"empty rounds of experts",
                        (rounds.count - 1) * kRoundOf(node, /*cached=*/false).launches()});
  }
}

void AddExpertsInputGrad(const Node& node, LaunchList& launches) {
  AddExperts<InputGradRound>(node, launches);
  launches.push_back({"zero other ranks' rows", 1, node.result(1)->LargestShardBytes()});
}

}  // namespace

LaunchList LaunchesOf(const Node& node, const KernelChoice& kernel) {
  using Rule = void (*)(const Node&, LaunchList&);
  static const auto* const kRules = new std::map<std::string_view, Rule>{
      {"matmul", AddProduct},
      {"matmul_add", AddProduct},
      {autograd::kProductFusion, AddProductFusion},
      {autograd::kFusion, AddTapeSums},
      {"rms_norm_weight_grad", AddColumnSums<0, ColumnSumParts>},
      {"layer_norm_weight_grad", AddColumnSums<0, ColumnSumParts>},
      {"rms_norm_grads", AddColumnSums<1, NormGradsParts>},
      {"layer_norm_grads", AddColumnSums<1, NormGradsParts>},
      {"gelu_grad_and_sum", AddColumnSums<1, ColumnSumParts>},
      {"dropout_and_sum", AddColumnSums<1, ColumnSumParts>},
      {"reduce_sum", AddReduction},
      {"reduce_max", AddReduction},
      {"reduce_min", AddReduction},
      {"reduce_logsumexp", AddReduction},
      {"sum_squares", AddSquares},
      {"total_squares", AddSquares},
      {"adamw", AddUpdate},
      {"sgd", AddUpdate},
      {"split", AddPieces},
      {"concat", AddPieces},
      {"assemble", AddPieces},
      {"softmax", AddSecondRead},
      {"softmax_stats_and_grad", AddLoss},
      {"attention_grad", AddGradientCopies},
      {"grouped_matmul", AddGroupedProduct},
      {"grouped_matmul_weight_grad", AddGroupedWeightGrad},
      {"grouped_matmul_weight_grad_add", AddGroupedWeightGrad},
      {"experts", AddExperts<ForwardRound>},
      {"experts_input_grad", AddExpertsInputGrad},
      {"experts_weight_grad", AddExperts<WeightGradRound>},
      {"experts_weight_grad_add", AddExperts<WeightGradRound>},
      {"embedding_grad", AddEmbeddingGrad},
      {"embedding_grad_add", AddEmbeddingGrad}};
  const OpDef& op = node.op();
  LaunchList launches = {{.bytes = BytesAccessed(node),
                          .multiplies = op.product || op.grouped_product || op.causal_axis}};
  if (const auto rule = kRules->find(op.name); rule != kRules->end()) rule->second(node, launches);
  if (autograd::IsAttention(node)) AddAttention(node, kernel.name, launches);
  return launches;
}

}  // namespace weft::runtime::cuda
