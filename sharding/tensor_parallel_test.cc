#include "sharding/tensor_parallel.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ops/convolution.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/decompose.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "sharding/completion.h"
#include "sharding/partition.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {
namespace {

using ::testing::HasSubstr;

// Transfers are slow enough that no split of a small model pays.
const RooflineCostModel kSlowLinks({1e12, 1e11, 1e10, 1e-5});

std::vector<Pass> PassesAfterMarks() {
  return {DecomposePass([](const Node& node) { return HasShardingRule(node.op()); }),
          CommonSubexpressionPass(),
          DeadCodePass(),
          DataParallelPass(),
          CompletionPass(),
          PartitionPass()};
}

// Holds each pass to the interpreter.
absl::Status SplitAndTrain(Graph& graph, const TensorParallelOptions& options = {},
                           const CostModel& costs = kSlowLinks) {
  WEFT_RETURN_IF_ERROR(autograd::RunKeepingMeaning(
      {ContextParallelPass(), TensorParallelPass(options, costs)}, graph));
  WEFT_RETURN_IF_ERROR(AddTrainingStep(graph, {.clip_norm = 1}));
  return autograd::RunKeepingMeaning(PassesAfterMarks(), graph);
}

std::string LayoutOfWeight(const Graph& graph, std::string_view name) {
  return graph.FindInput(name)->LayoutOrReplicated().ToString();
}

struct TransformerSizes {
  int64_t layers = 1;
  int64_t batch = 2;
  int64_t length = 4;
  int64_t key_heads = 2;
  int64_t groups = 2;
  int64_t channels = 2;
  int64_t vocabulary = 9;
  bool factored = false;  // Weights have an axis for the heads, and need no reshapes.
  bool fused = false;     // One matrix gives q, k and v. It needs `groups` = 1.
};

// With its norms in primitive ops, through all of which backward is linear.
std::unique_ptr<Graph> UnmarkedTransformer(Mesh mesh, const TransformerSizes& sizes) {
  auto graph = std::make_unique<Graph>(std::move(mesh));
  Builder b(graph.get());
  const Shape tokens = {sizes.batch, sizes.length};
  const Shape queries = {sizes.key_heads, sizes.groups, sizes.channels};
  const Shape keys = {sizes.key_heads, sizes.channels};
  const int64_t width = NumElements(queries);
  std::string prefix;
  const auto weight = [&](const char* name, const Shape& shape) {
    return b.Parameter(prefix + name, F32(shape));
  };
  const auto norm = [&](const char* name, Tensor x) {
    return x * Rsqrt(Mean(x * x, {-1}, true) + 0.1) * weight(name, {width});
  };
  const auto joined = [](Shape first, const Shape& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  };
  const auto expand = [&](const char* name, Tensor x, const Shape& out) {
    const Shape rows = sizes.factored ? out : Shape{NumElements(out)};
    return Reshape(Product(x, weight(name, joined(rows, {width})), {.transpose_b = true}),
                   joined(tokens, out));
  };
  Tensor x = Embedding(weight("words", {sizes.vocabulary, width}), b.Input("ids", I32(tokens)));
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    prefix = absl::StrCat(layer, ".");
    Tensor h = norm("norm1", x);
    std::vector<Tensor> qkv =
        sizes.fused
            ? Split(expand("qkv", h, {3 * width}), -1, {width, width, width})
            : std::vector{expand("q", h, queries), expand("k", h, keys), expand("v", h, keys)};
    h = Attention(Reshape(qkv[0], joined(tokens, queries)), Reshape(qkv[1], joined(tokens, keys)),
                  Reshape(qkv[2], joined(tokens, keys)), Tensor(), {.scale = 0.1});
    const Shape heads = sizes.factored ? queries : Shape{width};
    x = x + Product(Reshape(h, joined(tokens, heads)), weight("o", joined({width}, heads)),
                    {.contract = std::ssize(heads), .transpose_b = true});
    h = Gelu(expand("up", norm("norm2", x), {4 * width}) + weight("bias", {4 * width}), false);
    x = x + MatMul(h, weight("down", {width, 4 * width}), false, true);
  }
  prefix.clear();
  const Tensor logits =
      MatMul(norm("norm", x), weight("head", {sizes.vocabulary, width}), false, true);
  b.Output("loss", CrossEntropy(logits, b.Input("labels", I32(tokens))));
  EXPECT_OK(b.status());
  return graph;
}

using CollectiveCounts = std::map<std::string, int>;

// What a second layer adds to a step's collectives on activations.
CollectiveCounts CollectivesOfLayer(const Mesh& mesh, TransformerSizes sizes,
                                    const TensorParallelOptions& options = {}) {
  CollectiveCounts counts;
  for (const int layers : {1, 2}) {
    sizes.layers = layers;
    const auto graph = UnmarkedTransformer(mesh, sizes);
    EXPECT_OK(SplitAndTrain(*graph, options));
    for (const Node& node : graph->nodes()) {
      if (node.op().collective && node.result()->rank() >= 3)
        counts[node.op().name] += layers == 2 ? 1 : -1;
    }
  }
  std::erase_if(counts, [](const auto& each) { return each.second == 0; });
  return counts;
}

TEST(TensorParallel, FindsMegatronsPlan) {
  for (const bool factored : {false, true}) {
    const auto graph = UnmarkedTransformer(Mesh({{"tp", 2}}), {.factored = factored});
    ASSERT_OK(SplitAndTrain(*graph));
    EXPECT_EQ(LayoutOfWeight(*graph, "0.q"), factored ? "<tp, _, _, _>" : "<tp, _>");
    EXPECT_EQ(LayoutOfWeight(*graph, "0.o"), factored ? "<_, tp, _, _>" : "<_, tp>");
    EXPECT_EQ(LayoutOfWeight(*graph, "0.up"), "<tp, _>");
    EXPECT_EQ(LayoutOfWeight(*graph, "0.bias"), "<tp>");
    EXPECT_EQ(LayoutOfWeight(*graph, "0.down"), "<_, tp>");
    EXPECT_EQ(LayoutOfWeight(*graph, "0.norm1"), "<_>");
    EXPECT_EQ(LayoutOfWeight(*graph, "head"), "<_, _>");
    EXPECT_EQ(CollectivesOfLayer(Mesh({{"tp", 2}}), {.factored = factored}),
              (CollectiveCounts{{"all_reduce", 4}}));
  }
}

TEST(TensorParallel, SplitsAVocabularyThatPays) {
  const auto graph = UnmarkedTransformer(Mesh({{"dp", 2}, {"tp", 8}}), {.layers = 80,
                                                                        .length = 4096,
                                                                        .key_heads = 8,
                                                                        .groups = 8,
                                                                        .channels = 128,
                                                                        .vocabulary = 128256});
  ASSERT_OK(TensorParallelPass({}, kSlowLinks).run(*graph).status());
  for (const char* name : {"words", "head", "79.q", "79.k", "79.up"})
    EXPECT_EQ(LayoutOfWeight(*graph, name), "<tp, _>") << name;
}

TEST(TensorParallel, RanksThatShareAKeyHeadDivideItsQueries) {
  const auto graph = UnmarkedTransformer(Mesh({{"tp", 4}}), {.factored = true});
  ASSERT_OK(SplitAndTrain(*graph));
  EXPECT_EQ(LayoutOfWeight(*graph, "0.q"), "<tp(2,2), tp(2,1), _, _>");
  EXPECT_EQ(LayoutOfWeight(*graph, "0.k"), "<tp(2,2), _, _>");
}

TEST(TensorParallel, IsRightWhereHeadsDoNotDivideOrAreSlicedFromOneMatrix) {
  EXPECT_EQ(CollectivesOfLayer(Mesh({{"tp", 2}}), {.key_heads = 3, .groups = 1, .factored = true}),
            (CollectiveCounts{{"all_reduce", 4}}));
  for (const TransformerSizes& sizes : std::vector<TransformerSizes>{
           {.key_heads = 3, .groups = 1}, {.key_heads = 1}, {.groups = 1, .fused = true}}) {
    for (const int64_t tp : {2, 4}) {
      const auto graph = UnmarkedTransformer(Mesh({{"tp", tp}}), sizes);
      ASSERT_OK(SplitAndTrain(*graph));
      EXPECT_EQ(LayoutOfWeight(*graph, "0.down"), "<_, tp>");
    }
  }
}

TEST(TensorParallel, SequenceParallelismScattersInPlaceOfAllReduces) {
  EXPECT_EQ(CollectivesOfLayer(Mesh({{"dp", 2}, {"tp", 2}}), {}, {.sequence_parallel = true}),
            (CollectiveCounts{{"all_gather", 4}, {"reduce_scatter", 4}}));
}

TEST(ContextParallel, GathersOnlyKeysAndValues) {
  EXPECT_EQ(CollectivesOfLayer(Mesh({{"cp", 2}}), {}),
            (CollectiveCounts{{"all_gather", 2}, {"reduce_scatter", 2}}));
}

// Batch norm has no rule of its own, so only its decomposition shows that it keeps channels apart.
TEST(TensorParallel, PairsConvolutionsAcrossABatchNorm) {
  Graph graph(Mesh({{"tp", 2}}));
  Builder b(&graph);
  const Tensor x = b.Input("x", F32({2, 4, 4, 3}));
  const Tensor wide = Convolution(x, b.Parameter("first", F32({4, 3, 3, 3})), {.padding = {1}});
  const Tensor normed = BatchNorm(wide, b.Parameter("scale", F32({4})), Tensor(), {}).y;
  const Tensor y =
      Convolution(Tanh(normed), b.Parameter("second", F32({3, 4, 3, 3})), {.padding = {1}});
  b.Output("loss", Mean(Tanh(x + y)));
  ASSERT_OK(SplitAndTrain(graph));
  EXPECT_EQ(LayoutOfWeight(graph, "first"), "<tp, _, _, _>");
  EXPECT_EQ(LayoutOfWeight(graph, "scale"), "<tp>");
  EXPECT_EQ(LayoutOfWeight(graph, "second"), "<_, tp, _, _>");
  EXPECT_EQ(autograd::CountNodes(graph, "all_gather"), 0);
  EXPECT_EQ(autograd::CountNodes(graph, "all_reduce"), 2);  // Of y, and of the gradient's norm.
}

constexpr std::string_view kThreeLayers = R"(
    mesh [tp=2]
    %x = input : f32[4,6]
    %a = parameter : f32[6,8]
    %b = parameter : f32[8,4]
    %c = parameter : f32[4,4]
    %scale = parameter : f32[4]
    %h = matmul %x, %a
    %g = tanh %h
    %y = matmul %g, %b
    %t = tanh %y
    %z = matmul %t, %c
    %sum = add %z, %t
    %scaled = mul %sum, %scale
    %loss = sum_squares %scaled
    output loss = %loss)";

TEST(TensorParallel, SplitsAWeightWithoutAPartnerByItselfIfThatPays) {
  const auto graph = autograd::MustParse(kThreeLayers);
  ASSERT_OK(SplitAndTrain(*graph, {}, RooflineCostModel({1, 1e9, 1e9, 0})));
  EXPECT_EQ(LayoutOfWeight(*graph, "a"), "<_, tp>");
  EXPECT_EQ(LayoutOfWeight(*graph, "b"), "<tp, _>");
  EXPECT_THAT(LayoutOfWeight(*graph, "c"), HasSubstr("tp"));
}

TEST(TensorParallel, NamedSplitsTakeThePlaceOfTheChoice) {
  const auto layouts = [](const TensorParallelOptions& options) {
    const auto graph = autograd::MustParse(kThreeLayers);
    EXPECT_OK(SplitAndTrain(*graph, options));
    std::string all;
    for (const char* name : {"a", "b", "c", "scale"}) all += LayoutOfWeight(*graph, name);
    return all;
  };
  EXPECT_EQ(layouts({{{"a", 1}}}), "<_, tp><tp, _><_, _><_>");
  EXPECT_EQ(layouts({{{"a", 1}, {"b", std::nullopt}}}), "<_, tp><_, _><_, _><_>");
  EXPECT_EQ(layouts({{{"a", 1}, {"b", 1}}}), "<_, tp><_, tp><_, _><_>");
  EXPECT_EQ(layouts({{{"scale", 0}}}), "<_, _><_, _><_, _><tp>");
  const auto graph = autograd::MustParse(kThreeLayers);
  EXPECT_THAT(SplitAndTrain(*graph, {{{"d", 0}}}).message(), HasSubstr("no parameter named d"));
  EXPECT_THAT(SplitAndTrain(*graph, {{{"a", 2}}}).message(), HasSubstr("has no axis 2"));
}

TEST(TensorParallel, LeavesAGraphWithMarksOnItsAxis) {
  const auto graph = autograd::MustParse(kThreeLayers);
  graph->FindInput("c")->set_layout(*ParseLayout("_, tp", graph->mesh()));
  const std::string before = ToText(*graph);
  ASSERT_OK(TensorParallelPass({}, kSlowLinks).run(*graph).status());
  EXPECT_EQ(ToText(*graph), before);
}

Mesh RandomMeshWithTp(autograd::Dice& dice) {
  return Mesh({{"dp", dice.Roll(1, 2)}, {"cp", dice.OneIn(4) ? 2 : 1}, {"tp", dice.Roll(2, 4)}});
}

TEST(Property, ChosenAndNamedSplitsKeepTheMeaning) {
  int with_a_split = 0;
  const int draws = autograd::NumDraws(600) / 4;
  for (int seed = 0; seed < draws; ++seed) {
    autograd::Dice dice(seed);
    const auto graph = autograd::RandomModel(dice, RandomMeshWithTp(dice));
    TensorParallelOptions options = {.sequence_parallel = dice.OneIn(2)};
    for (const Value* input : graph->inputs()) {
      if (seed % 2 == 0 || input->kind() != ValueKind::kParameter || dice.OneIn(2)) continue;
      std::optional<int>& axis = options.splits[input->name()];
      if (input->rank() > 0 && !dice.OneIn(4)) axis = dice.Roll(0, input->rank() - 1);
    }
    ASSERT_OK(SplitAndTrain(*graph, options)) << "seed " << seed;
    for (const auto& [name, axis] : options.splits) {
      const Layout layout = graph->FindInput(name)->LayoutOrReplicated();
      EXPECT_TRUE(axis ? !layout.axes[*axis].cuts.empty() : layout.IsReplicated())
          << "seed " << seed << ": " << name << " is " << layout.ToString();
    }
    with_a_split += std::ranges::any_of(graph->inputs(), [](const Value* input) {
      return input->persistent() && input->LayoutOrReplicated().Uses(2);
    });
  }
  EXPECT_GT(with_a_split, draws / 2);
}

TEST(Property, NamingTheChosenSplitsGivesTheSameMarks) {
  for (int seed = 0; seed < autograd::NumDraws(600); ++seed) {
    autograd::Dice dice(seed);
    const auto chosen = autograd::RandomModel(dice, RandomMeshWithTp(dice));
    const auto named = chosen->Clone();
    const RooflineCostModel costs({1e9, 1e9, std::pow(10, dice.Roll(7, 11)), 0});
    ASSERT_OK(TensorParallelPass({}, costs).run(*chosen).status());
    TensorParallelOptions options;
    for (const Value* input : chosen->inputs()) {
      for (int axis = 0; axis < input->rank(); ++axis) {
        if (!input->LayoutOrReplicated().axes[axis].cuts.empty())
          options.splits.try_emplace(input->name(), axis);
      }
    }
    ASSERT_OK(TensorParallelPass(options, costs).run(*named).status());
    ASSERT_EQ(ToText(*named), ToText(*chosen)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace weft::sharding
