#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/op_graphs.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu_backend.h"
#include "runtime/plan/planner.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

using autograd::OpCase;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// What the shared cases are too small for: threads, blocks, tiles, and tensors with no elements.
const std::vector<OpCase> kMoreCases = {
    {"large_broadcasts", R"(
        %x = input : f32[3,11,1031]
        %row = input : f32[1031]
        %column = input : f32[11,1]
        %s = input : f32[]
        %a = sub %x, %row
        %b = mul %column, %x
        %c = mul %s, %x
        %d = add %x, %b
        %less = less %column, %row
        %e = where %less, %x, %s
        %f = broadcast %column (shape=[3,11,1031]))"},
    {"large_reductions", R"(
        %x = input : f32[37,3,600]
        %i = input : i32[37,3,600]
        %all = reduce_sum %x (axes=[0,1,2])
        %leading = reduce_sum %x (axes=[0])
        %middle = reduce_sum %x (axes=[1])
        %outer = reduce_sum %x (axes=[0,2])
        %columns = reduce_max %x (axes=[0,1])
        %rows = reduce_logsumexp %x (axes=[2])
        %low = reduce_min %i (axes=[1])
        %count = reduce_sum %i (axes=[0,2])
        %tall = reshape %x (shape=[22200,3])
        %bias = reduce_sum %tall (axes=[0])
        %short = reduce_sum %tall (axes=[1]))"},
    {"large_copies", R"(
        %x = input : f32[5,70,131]
        %b = input : bool[300,70]
        %swapped = transpose %x (permutation=[0,2,1])
        %reversed = transpose %x (permutation=[2,1,0])
        %heads = transpose %x (permutation=[1,0,2])
        %bits = transpose %b (permutation=[1,0])
        %part = slice %x (axis=2, begin=3, end=130, step=2)
        %back = slice_scatter %x, %part (axis=2, begin=1, end=128, step=2)
        %p, %q = split %x (axis=1, sizes=[9,61])
        %joined = concat %q, %x, %p (axis=1))"},
    {"large_random", R"(
        %x = input : f32[40,1001]
        %key = input : i32[3]
        %y = dropout %x, %key (dropout=0.4, stream=3)
        %bits = random_bits %key (shape=[40,1001], stream=4)
        %ones = constant (values=[1], shape=[40,1001]))"},
    {"large_updates", R"(
        %lr = input : f32[]
        %scale = input : f32[]
        %step = input : i32[]
        %a = input : f32[20001]
        %b = input : f32[0]
        %c = input : f32[15003]
        %da = sin %a
        %db = sin %b
        %dc = sin %c
        %va = exp %a
        %vb = exp %b
        %vc = exp %c
        %a1, %b1, %c1 = sgd %lr, %scale, %a, %b, %c, %da, %db, %dc
        %a2, %b2, %c2, %ma, %mb, %mc, %wa, %wb, %wc = adamw %lr, %scale, %step, %a, %b, %c, )"
                      "%da, %db, %dc, %a, %b, %c, %va, %vb, %vc (beta1=0.9, beta2=0.95, eps=1e-4)"},
    {"nothing_to_combine", R"(
        %x = input : f32[0,5]
        %mean = input : f32[0]
        %ids = input : i32[0]
        %bias = input : f32[5]
        %none = input : f32[4,0]
        %targets = input : i32[4]
        %sum = reduce_sum %x (axes=[0])
        %high = reduce_max %x (axes=[0])
        %rows = reduce_logsumexp %none (axes=[1])
        %squares = sum_squares %x
        %product = matmul_add %none, %x, %bias
        %dw = layer_norm_weight_grad %x, %x, %mean, %mean
        %table = embedding_grad %x, %ids (rows=3)
        %zeros = embedding %x, %targets
        %lse, %picked = softmax_stats %none, %targets)"},
    {"bias_of_one_row", R"(
        %a = input : f32[1,4]
        %b = input : f32[4,5]
        %bias = input : f32[5]
        %y = matmul_add %a, %b, %bias)"},
    {"integers_and_bools", R"(
        %a = input : i32[3,4]
        %b = input : i32[4]
        %p = input : bool[3,4]
        %low = minimum %a, %b
        %less = less %a, %b
        %most = less_equal %a, %b
        %same = equal %p, %less
        %i = where %p, %a, %b
        %q = where %p, %less, %most
        %count = cast %p (dtype=i32))"},
};

std::unique_ptr<Graph> ForCpu(const OpCase& op_case) {
  return autograd::Float32Graph(op_case, HasCpuKernel);
}

// Gives each result a copy of the `choice`th operand that it may overwrite, and returns the pairs.
std::vector<std::pair<Value*, Value*>> OfferOperands(Graph& graph, size_t choice) {
  std::vector<std::pair<Value*, Value*>> pairs;
  for (Node* node : graph.NodeList()) {
    if (!node->op().overwrites) continue;
    for (Value* result : node->results()) {
      const std::vector<int> allowed = node->op().overwrites(*node, result->index());
      if (choice >= allowed.size()) continue;
      Value* operand = node->operand(allowed[choice]);
      if (operand->type().bytes() != result->type().bytes()) continue;
      Value* copy = (*graph.AddNode(*FindOp("assemble"), {operand}, {}, {}, node))->result();
      graph.SetUse({node, allowed[choice]}, copy);
      pairs.emplace_back(result, copy);
    }
  }
  return pairs;
}

class KernelTest : public testing::TestWithParam<OpCase> {};

TEST_P(KernelTest, MatchesTheInterpreter) {
  const auto graph = ForCpu(GetParam());
  autograd::KeepAllResults(*graph);
  for (const int threads : {1, 3}) {
    EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, threads), threads));
  }
}

TEST_P(KernelTest, MatchesInEveryAllowedPlace) {
  for (size_t choice = 0;; ++choice) {
    const auto graph = ForCpu(GetParam());
    autograd::KeepAllResults(*graph);
    const auto pairs = OfferOperands(*graph, choice);
    if (pairs.empty()) break;
    ASSERT_OK_AND_ASSIGN(const Plan plan, PlanPrograms({graph.get()}, 0, CpuBackend(1)));
    for (const auto& [result, operand] : pairs) {
      EXPECT_EQ(plan.programs[0].offsets[result->id()], plan.programs[0].offsets[operand->id()]);
    }
    for (const int threads : {1, 3}) {
      EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, threads), threads));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Shared, KernelTest, testing::ValuesIn(autograd::OpCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(More, KernelTest, testing::ValuesIn(kMoreCases),
                         testing::PrintToStringParamName());

TEST(Kernels, RunInBF16) {
  for (const OpCase& op_case : autograd::OpCases()) {
    const auto graph = autograd::BFloat16Graph(op_case, HasCpuKernel);
    if (graph == nullptr) continue;
    EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 1,
                                      autograd::kBFloat16CaseTolerance))
        << op_case.name;
  }
}

TEST(Kernels, SumBF16InFloat32) {
  // In bf16 itself, 256 + 1 is 256.
  const auto graph = OpCase{"graph", R"(
      %ones = constant (values=[1], shape=[1024,19], dtype=bf16)
      %ids = constant (values=[2], shape=[1024], dtype=i32)
      %columns = reduce_sum %ones (axes=[0])
      %wide_columns = reduce_sum %ones (axes=[0], wide=true)
      %all = reduce_sum %ones (axes=[0,1])
      %wide_all = reduce_sum %ones (axes=[0,1], wide=true)
      %squares = sum_squares %ones
      %table = embedding_grad %ones, %ids (rows=3)
      %twice = embedding_grad_add %ones, %ids, %table (rows=3)
      %wide_table = embedding_grad %ones, %ids (rows=3, wide=true)
      %rows = embedding %twice, %ids)"}
                         .Build();
  autograd::KeepAllResults(*graph);
  for (const int threads : {1, 3}) EXPECT_OK(CheckAgainstInterpreter(*graph, {}, threads));
}

TEST(Kernels, TheGradientOfALikelyTargetKeepsItsDigitsInBF16) {
  const auto graph = OpCase{"graph", R"(
      %logits = constant (values=[0, 8], shape=[1,2], dtype=bf16)
      %targets = constant (values=[1], shape=[1], dtype=i32)
      %up = constant (values=[1], shape=[1])
      %down = neg %up
      %lse, %picked = softmax_stats %logits, %targets
      %d = softmax_stats_grad %logits, %targets, %lse, %up, %down)"}
                         .Build();
  EXPECT_OK(CheckAgainstInterpreter(*graph, {}, 1, 1e-5));
}

TEST(Kernels, NoBuiltInOpRunsOnWidenedCopies) {
  for (const OpCase& op_case : autograd::OpCases()) {
    const auto graph = autograd::BFloat16Graph(op_case, HasCpuKernel);
    if (graph == nullptr) continue;
    for (const Node& node : graph->nodes()) {
      // Widening gives a kernel a negative priority.
      if (const KernelDef* kernel = FindKernel(node))
        EXPECT_EQ(kernel->priority, 0) << node.Describe();
    }
  }
}

TEST(Kernels, EveryOpHasOneOrADecomposition) {
  for (const OpDef* op : AllOps()) {
    EXPECT_TRUE(op->decompose || HasCpuKernel(Node(op))) << op->name;
  }
}

TEST(Kernels, FusedOpsAreNotDecomposed) {
  std::set<std::string> decomposed;
  for (const OpCase& op_case : autograd::OpCases()) {
    if (op_case.name.starts_with("merged_")) continue;  // Only a GPU's program has these ops.
    const auto graph = op_case.Build();
    for (const Node& node : graph->nodes()) {
      const bool inner_softmax = node.Is("softmax") && node.attr<int64_t>("axis") != -1;
      if (!HasCpuKernel(node) && !inner_softmax) decomposed.insert(node.op().name);
    }
  }
  EXPECT_THAT(decomposed, testing::ElementsAre("array_read", "array_write", "batch_norm",
                                               "if_training", "nll_loss", "nll_loss_grad",
                                               "orthogonalize", "select", "stack", "while"));
}

Literals RunOnCpu(std::string text, const Literals& inputs, int threads = 1) {
  const auto graph = OpCase{"graph", std::move(text)}.Build();
  Evaluation results;
  EXPECT_OK(OnAllRanks({graph.get()}, threads, [&](Executor& executor) -> absl::Status {
    WEFT_RETURN_IF_ERROR(WriteInputs(executor, 0, inputs));
    WEFT_RETURN_IF_ERROR(executor.Run(0));
    WEFT_ASSIGN_OR_RETURN(results, ReadResults(executor, 0));
    return absl::OkStatus();
  }));
  return results.outputs;
}

TEST(Kernels, IntegersWrap) {
  constexpr double kMin = std::numeric_limits<int32_t>::min();
  constexpr double kMax = std::numeric_limits<int32_t>::max();
  Literals out = RunOnCpu(R"(
      %x = input : i32[3]
      %twice = add %x, %x
      %square = mul %x, %x
      %negative = neg %x
      %size = abs %x
      %total = reduce_sum %x (axes=[0]))",
                          {{"x", Literal({3}, {kMax, kMax, kMin})}});
  EXPECT_THAT(out["twice"].data, testing::ElementsAre(-2, -2, 0));
  EXPECT_THAT(out["square"].data, testing::ElementsAre(1, 1, 0));
  EXPECT_THAT(out["negative"].data, testing::ElementsAre(-kMax, -kMax, kMin));
  EXPECT_THAT(out["size"].data, testing::ElementsAre(kMax, kMax, kMin));
  EXPECT_THAT(out["total"].data, testing::ElementsAre(kMax - 1));
}

TEST(Kernels, ValuesThatAreNotFiniteFollowTheInterpreter) {
  const auto graph = OpCase{"graph", R"(
      %x = input : f32[5,2]
      %t = transpose %x (permutation=[1,0])
      %a, %b = split %t (axis=0, sizes=[1,1])
      %high = maximum %a, %b
      %low = minimum %a, %b
      %both = log_add_exp %a, %b
      %highest = reduce_max %x (axes=[1])
      %lowest = reduce_min %t (axes=[0])
      %lse = reduce_logsumexp %x (axes=[1])
      %whole = cast %x (dtype=i32)
      %truth = cast %x (dtype=bool))"}
                         .Build();
  const Literal x({5, 2}, {kNaN, 1, kInfinity, kNaN, -kInfinity, -kInfinity, kInfinity, kInfinity,
                           -kInfinity, 2});
  EXPECT_OK(CheckAgainstInterpreter(*graph, {{"x", x}}, 1));
}

TEST(Kernels, LongSumsAreAccurateOnAnyThreads) {
  for (const int threads : {1, 3}) {
    Literals out = RunOnCpu(R"(
        %x = constant (values=[0.1], shape=[1000000,2])
        %all = reduce_sum %x (axes=[0,1])
        %columns = reduce_sum %x (axes=[0]))",
                            {}, threads);
    EXPECT_EQ(out["all"][0], static_cast<float>(2e6 * 0.1F));
    EXPECT_EQ(out["columns"][1], static_cast<float>(1e6 * 0.1F));
  }
}

TEST(Kernels, UsersCanAddTheirOwn) {
  static const OpRegistration kOp(
      {.name = "cube", .min_operands = 1, .infer = FindOp("identity")->infer});
  static const KernelRegistration kKernel(
      {"cube", [](const KernelSetup& setup) {
         return Kernel([count = setup.result().size()](const KernelCall& call) {
           for (int64_t i = 0; i < count; ++i) call.result()[i] = std::pow(call.operand(0)[i], 3);
         });
       }});
  Literals out = RunOnCpu("%x = input : bf16[2]\n%y = cube %x", {{"x", Literal({2}, {2, -3})}});
  EXPECT_THAT(out["y"].data, testing::ElementsAre(8, -27));
}

// Kernels of the op "which", each of which writes its own number.
class RankedKernels : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    static const OpRegistration kOp(
        {.name = "which",
         .min_operands = 1,
         .infer = FindOp("identity")->infer,
         .decompose = [](Builder&, const Node&, auto x) { return std::vector{x[0]}; }});
    static const KernelRegistration kPlain({.op = "which", .prepare = Writes(1)});
    static const KernelRegistration kBF16Matrices(
        {.op = "which",
         .prepare = Writes(2),
         .accepts =
             [](const Node& node) {
               return node.result()->dtype() == DType::kBF16 && node.result()->rank() == 2;
             },
         .handles_bf16 = true,
         .priority = -1});
    static const KernelRegistration kWholeVectors(
        {.op = "which",
         .prepare = Writes(3),
         .priority = 1,
         .why_not = [](const Node& node, const CpuTraits&) {
           return NumElements(node.result()->LargestShard()) % 4 == 0 ? "" : "it is ragged";
         }});
    static const KernelRegistration kWide({.op = "which",
                                           .prepare = Writes(4),
                                           .priority = 2,
                                           .why_not = [](const Node& node, const CpuTraits& cpu) {
                                             if (node.result()->rank() != 3) return "it is flat";
                                             return cpu.avx512 ? "" : "there is no AVX-512";
                                           }});
  }

  static std::function<Kernel(const KernelSetup&)> Writes(float number) {
    return [=](const KernelSetup& setup) {
      return Kernel([=, shard = setup.result()](const KernelCall& call) {
        if (shard.dtype == DType::kF32) std::fill_n(call.result(), shard.size(), number);
        if (shard.dtype == DType::kBF16)
          std::fill_n(call.result<uint16_t>(), shard.size(), FloatToBF16(number));
      });
    };
  }

  static std::string TextOf(const std::string& type) {
    return "%x = input : " + type + "\n%y = which %x";
  }

  static double NumberThatRuns(const std::string& type) {
    return RunOnCpu(TextOf(type), {})["y"][0];
  }
};

TEST_F(RankedKernels, TheHighestThatTakesANodeRuns) {
  EXPECT_EQ(NumberThatRuns("f32[3]"), 1);
  EXPECT_EQ(NumberThatRuns("f32[4]"), 3);
  EXPECT_EQ(NumberThatRuns("f32[1,1,4]"), CpuTraits::OfHost().avx512 ? 4 : 3);
}

TEST_F(RankedKernels, WideningIsTheLastResort) {
  EXPECT_EQ(NumberThatRuns("bf16[2,2]"), 2);
  EXPECT_EQ(NumberThatRuns("bf16[4]"), 3);
  EXPECT_EQ(NumberThatRuns("bf16[3]"), 1);
}

TEST_F(RankedKernels, TheChoiceIsKnownForAnyProcessor) {
  const auto choose = [](const std::string& type, const CpuTraits& cpu) {
    const auto graph = OpCase{"graph", TextOf(type)}.Build();
    const CpuKernelChoice choice = ChooseCpuKernel(graph->nodes().back(), cpu);
    return std::pair(choice.kernel->priority, choice.why_slow);
  };
  EXPECT_THAT(choose("f32[1,1,4]", {.avx512 = true}), testing::Pair(2, ""));
  EXPECT_THAT(choose("f32[1,1,4]", {}), testing::Pair(1, "there is no AVX-512"));
  EXPECT_THAT(choose("f32[3]", {}), testing::Pair(0, "it is flat"));
  EXPECT_THAT(choose("bf16[2,2]", {}), testing::Pair(-1, "it is in bfloat16"));
}

TEST_F(RankedKernels, TwoOfOnePriorityAreRefused) {
  EXPECT_DEATH(KernelRegistration({.op = "which", .prepare = Writes(5), .priority = 1}),
               "which has two kernels of priority 1");
}

TEST(Kernels, ANodeWithoutOneIsAnError) {
  const auto graph = OpCase{"graph", "%x = input : f32[2,3]\n%y = softmax %x (axis=0)"}.Build();
  EXPECT_THAT(PlanPrograms({graph.get()}, 0, CpuBackend(1)),
              FailsWith("line 2: softmax(f32[2,3]) has no CPU kernel"));
}

}  // namespace
}  // namespace weft::runtime
