#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/reference/compare.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/testing/check.h"
#include "runtime/cuda/testing/emulator/hooks.h"
#include "runtime/cuda/testing/run_node.h"
#include "runtime/plan/binding.h"

namespace weft::runtime::cuda {
namespace {

using Router = int (*)(int token, int pick, int experts);

// Uneven, and with choices that are out of range. No token picks an expert twice.
int Scattered(int token, int pick, int experts) {
  return (token * token / 3 + pick) % (experts + 2) - 1;
}
int AllAlike(int /*token*/, int pick, int /*experts*/) { return pick; }
int OnlyTheLast(int /*token*/, int /*pick*/, int experts) { return experts - 1; }

// In bfloat16, one unit in the last place.
double ToleranceOf(DType dtype) { return dtype == DType::kF32 ? 1e-5 : 0x1p-7; }

struct Sizes {
  int tokens;
  int picks = 2;
  int experts = 5;
  int width;
  int hidden;
  int ep = 1;
  int tp = 1;
  int cache = 0;
  bool distinct = true;
  Router router = Scattered;
};

std::unique_ptr<Graph> BuildGraph(std::string_view text, const Sizes& sizes, DType dtype) {
  const std::string mesh =
      absl::StrCat("mesh [ep=", sizes.ep, ", tp=", sizes.tp, "]\npartitioned\n");
  return autograd::OpCase{"graph",
                          mesh + absl::StrReplaceAll(text, {{"$T", DTypeName(dtype)},
                                                            {"$N", absl::StrCat(sizes.tokens)},
                                                            {"$K", absl::StrCat(sizes.picks)},
                                                            {"$E", absl::StrCat(sizes.experts)},
                                                            {"$D", absl::StrCat(sizes.width)},
                                                            {"$F", absl::StrCat(sizes.hidden)}})}
      .Build();
}

// All the nodes of a layer. What stands in braces is there only with caches.
std::unique_ptr<Graph> BuildLayer(const Sizes& sizes, DType dtype) {
  std::string text = absl::StrReplaceAll(
      R"(
      %x = input : $T[$N,$D]<_, _>
      %dy = input : $T[$N,$D]<_, _>
      %choices = input : i32[$N,$K]<_, _>
      %weights = input : f32[$N,$K]<_, _>
      %gate = input : $T[$E,$F,$D]<ep, tp, _>
      %up = input : $T[$E,$F,$D]<ep, tp, _>
      %down = input : $T[$E,$D,$F]<ep, _, tp>
      %total = input : f32[$E,$F,$D]<ep, tp, _>
      %y{, %g, %u} = experts LAYER (FORM) : $T[$N,$D]<_, _ | sum ep*tp>{, CACHE, CACHE}
      %dx, %dweights{, %dg, %du, %h} = experts_input_grad LAYER, %dy{, %g, %u} (FORM) : $T[$N,$D]<_, _ | sum ep*tp>, f32[$N,$K]<_, _ | sum ep*tp>{, CACHE, CACHE, CACHE}
      %dgate = experts_weight_grad LAYER, %dy{, %dg} (FORM, of=gate, wide=true) : f32[$E,$F,$D]<ep, tp, _>
      %dup = experts_weight_grad_add LAYER, %dy{, %du}, %total (FORM, of=up, wide=true) : f32[$E,$F,$D]<ep, tp, _>
      %ddown = experts_weight_grad LAYER, %dy{, %h} (FORM, of=down) : $T[$E,$D,$F]<ep, _, tp>)",
      {{"LAYER", "%x, %choices, %weights, %gate, %up, %down"},
       {"FORM", absl::StrCat("distinct=", sizes.distinct ? "true" : "false", "{, cache=[", sizes.ep,
                             ",", sizes.cache, "]}")},
       {"CACHE", absl::StrCat("$T[", sizes.ep, ",", sizes.cache, ",$F]<ep, _, tp>")}});
  for (size_t at; sizes.cache == 0 && (at = text.find('{')) != std::string::npos;)
    text.erase(at, text.find('}', at) - at);
  return BuildGraph(absl::StrReplaceAll(text, {{"{", ""}, {"}", ""}}), sizes, dtype);
}

Literals RoutedInputs(const Graph& graph, const Sizes& sizes) {
  Literals inputs = RandomInputs(graph, 1);
  for (int i = 0; i < sizes.tokens * sizes.picks; ++i)
    inputs["choices"][i] = sizes.router(i / sizes.picks, i % sizes.picks, sizes.experts);
  return inputs;
}

using Shards = std::map<std::string, Literal>;

// The rows of x and dy that the rank's experts do not need are NaN, as `dispatch` may leave them.
Shards ShardsOfInputs(const Graph& graph, const Sizes& sizes, int rank) {
  Literals inputs = RoutedInputs(graph, sizes);
  // Halves, so that bfloat16 holds the first products exactly. Their rounding would otherwise stand
  // out wherever a weight's gradient cancels.
  for (const char* name : {"x", "dy", "gate", "up", "down"}) {
    for (double& element : inputs[name].data) element = std::round(2 * element) / 2;
  }
  Shards shards;
  for (const Value* input : graph.inputs()) {
    const Literal& whole = inputs.at(input->name());
    Literal& shard = shards[input->name()] = Literal(*input->WindowOn(rank));
    CopyShared(whole.window, whole.data.data(), shard.window, shard.data.data(), sizeof(double));
  }
  const Window& held = shards["gate"].window;
  for (int token = 0; token < sizes.tokens; ++token) {
    const auto picks =
        absl::MakeSpan(shards["choices"].data).subspan(token * sizes.picks, sizes.picks);
    if (std::ranges::any_of(picks, [&](double expert) {
          return expert >= held.offset[0] && expert < held.offset[0] + held.shape[0];
        }))
      continue;
    for (const char* name : {"x", "dy"}) {
      std::fill_n(shards[name].data.begin() + token * sizes.width, sizes.width,
                  std::numeric_limits<double>::quiet_NaN());
    }
  }
  return shards;
}

std::vector<Literal> OperandsOf(const Node& node, const Shards& shards) {
  std::vector<Literal> operands;
  for (const Value* operand : node.operands()) operands.push_back(shards.at(operand->name()));
  return operands;
}

std::vector<Literal> ReferenceResults(const BoundNode& bound,
                                      const std::vector<Literal>& operands) {
  std::vector<const Literal*> pointers(operands.size());
  std::ranges::transform(operands, pointers.begin(), [](const Literal& one) { return &one; });
  std::vector<Literal> results(bound.results.begin(), bound.results.end());
  ReferenceCall call = {bound.node, pointers, absl::MakeSpan(results), bound.rank};
  bound.node.op().reference(call);
  return results;
}

Overwritten AllThatMayBeOverwritten(const Node& node) {
  Overwritten overwritten;
  for (int result = 0; node.op().overwrites && result < node.num_results(); ++result) {
    for (const int operand : node.op().overwrites(node, result)) overwritten[result] = operand;
  }
  return overwritten;
}

// Runs each node on the caches that the kernels before it wrote. A second run, in place and with
// the threads in another order, must give the same bits.
void ExpectLayerMatches(const Sizes& sizes, DType dtype) {
  const std::unique_ptr<Graph> graph = BuildLayer(sizes, dtype);
  for (int rank = 0; rank < sizes.ep * sizes.tp; ++rank) {
    Shards shards = ShardsOfInputs(*graph, sizes, rank);
    for (const Node& node : graph->nodes()) {
      SCOPED_TRACE(absl::StrCat("rank ", rank, ": ", node.Describe()));
      const BoundNode bound(node, rank);
      const std::vector<Literal> operands = OperandsOf(node, shards);
      const std::vector<Literal> expected = ReferenceResults(bound, operands);
      emulator::SetSeed(1);
      const auto actual = RunNode(bound, operands, {});
      ASSERT_OK(actual.status()) << emulator::LastComplaint();
      emulator::SetSeed(2);
      const auto again = RunNode(bound, operands, AllThatMayBeOverwritten(node));
      ASSERT_OK(again.status()) << emulator::LastComplaint();
      for (int i = 0; i < (node.Is("experts_input_grad") ? 2 : 1); ++i) {
        EXPECT_OK(CheckClose(expected[i], (*actual)[i], ToleranceOf(dtype))) << "result " << i;
        EXPECT_OK(CheckClose((*actual)[i], (*again)[i], 0)) << "result " << i;
      }
      for (const Value* result : node.results()) shards[result->name()] = (*again)[result->index()];
    }
  }
}

class ExpertsTest : public testing::TestWithParam<DType> {};

INSTANTIATE_TEST_SUITE_P(Types, ExpertsTest, testing::Values(DType::kF32, DType::kBF16),
                         [](const auto& info) { return std::string(DTypeName(info.param)); });

TEST_P(ExpertsTest, PassesTheSharedCases) {
  EXPECT_OK(CheckOpCases(
      {"grouped_matmul", "grouped_matmul_weight_grad", "grouped_matmul_weight_grad_add", "experts",
       "experts_input_grad", "experts_weight_grad", "experts_weight_grad_add"},
      GetParam()));
}

TEST_P(ExpertsTest, GroupedProductsOfOddAndAlignedSizes) {
  for (const Sizes& sizes : std::vector<Sizes>{
           {.tokens = 90, .experts = 3, .width = 67, .hidden = 19, .ep = 2},
           {.tokens = 230, .experts = 2, .width = 168, .hidden = 136},
           // Several chunks of choices, and more counts than the block that adds them has threads.
           {.tokens = 1100, .picks = 4, .experts = 90, .width = 3, .hidden = 2},
           // More than one band of tiles, each way.
           {.tokens = 600, .experts = 3, .width = 8, .hidden = 136, .router = AllAlike},
           {.tokens = 3, .experts = 1, .width = 1160, .hidden = 136, .router = AllAlike},
           {.tokens = 9, .experts = 2, .width = 8, .hidden = 16, .ep = 3}}) {
    const auto graph = BuildGraph(R"(
        %choices = input : i32[$N,$K]<_, _>
        %each = input : $T[$N,$K,$F]<_, _, _>
        %one = input : $T[$N,1,$D]<_, _, _>
        %matrices = input : $T[$E,$D,$F]<ep, _, _>
        %total = input : f32[$E,$F,$D]<ep, _, _>
        %a = grouped_matmul %one, %matrices, %choices : $T[$N,$K,$F]<_, _, _ | sum ep>
        %b = grouped_matmul %each, %matrices, %choices (transpose_b=true) : $T[$N,$K,$D]<_, _, _ | sum ep>
        %c = grouped_matmul_weight_grad_add %one, %each, %choices, %matrices (experts=$E) : $T[$E,$D,$F]<ep, _, _>
        %d = grouped_matmul_weight_grad_add %each, %one, %choices, %total (experts=$E, wide=true) : f32[$E,$F,$D]<ep, _, _>)",
                                  sizes, GetParam());
    for (int rank = 0; rank < sizes.ep; ++rank) {
      EXPECT_OK(CheckOnDevice(*graph, RoutedInputs(*graph, sizes), ToleranceOf(GetParam()), rank))
          << sizes.tokens << " tokens on rank " << rank;
    }
  }
}

TEST_P(ExpertsTest, ALayerOfOddSizes) {
  for (const int cache : {0, 74})
    ExpectLayerMatches({.tokens = 37, .width = 67, .hidden = 35, .cache = cache}, GetParam());
}

TEST_P(ExpertsTest, ALayerOfSeveralTiles) {
  ExpectLayerMatches({.tokens = 200, .experts = 2, .width = 136, .hidden = 264, .cache = 400},
                     GetParam());
}

// With tp 2, one rank's 16 hidden units suit the tensor cores and the other's 15 do not.
TEST_P(ExpertsTest, UnevenShards) {
  for (const int cache : {0, 32}) {
    ExpectLayerMatches({.tokens = 20, .width = 8, .hidden = 31, .ep = 3, .tp = 2, .cache = cache},
                       GetParam());
  }
}

TEST_P(ExpertsTest, EmptyShards) {
  for (const int cache : {0, 7}) {
    ExpectLayerMatches(
        {.tokens = 7, .experts = 2, .width = 8, .hidden = 1, .ep = 3, .tp = 2, .cache = cache},
        GetParam());
  }
  ExpectLayerMatches({.tokens = 0, .width = 8, .hidden = 8}, GetParam());
}

// One rank takes twice its capacity, and the others nothing.
TEST_P(ExpertsTest, EveryTokenPicksTheSameExperts) {
  for (const int cache : {0, 21}) {
    Sizes sizes = {.tokens = 21, .experts = 8, .width = 16, .hidden = 8, .ep = 4, .cache = cache};
    sizes.router = AllAlike;
    ExpectLayerMatches(sizes, GetParam());
    sizes.router = OnlyTheLast;
    sizes.distinct = false;
    ExpectLayerMatches(sizes, GetParam());
  }
}

TEST_P(ExpertsTest, RoundsThatEndWithinExperts) {
  ExpectLayerMatches({.tokens = 25, .picks = 3, .width = 24, .hidden = 16, .cache = 13},
                     GetParam());
}

TEST(Experts, TheWorkspaceDoesNotGrowWithEp) {
  // Qwen3-30B-A3B, with 4,096 tokens from each rank.
  for (const int ep : {2, 16, 64}) {
    const Sizes sizes = {4096 * ep, 8, 128, 2048, 768, ep, 1, 2 * 4096 * 8};
    const std::unique_ptr<Graph> graph = BuildLayer(sizes, DType::kBF16);
    const int64_t rows = int64_t{sizes.cache} * (sizes.width + 3 * sizes.hidden) * 2;
    const int64_t lists = int64_t{sizes.tokens} * sizes.picks * 13;
    for (const Node& node : graph->nodes())
      EXPECT_LE(PrepareKernel(node, 0).value().workspace_bytes, rows + lists) << node.Describe();
  }
}

}  // namespace
}  // namespace weft::runtime::cuda
