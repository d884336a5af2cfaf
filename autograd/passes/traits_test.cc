// Ops that no pass has heard of are treated as their traits say.
#include <vector>

#include "autograd/analysis/roles.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/fuse.h"
#include "autograd/passes/precision.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"

namespace weft::autograd {
namespace {

auto Twice(Builder&, const Node&, absl::Span<const Tensor> x) { return std::vector{x[0] * 2}; }
auto Unchanged(Builder&, const Node&, absl::Span<const Tensor> x) { return std::vector{x[0] * 1}; }

const OpRegistration kOpaque({.name = "opaque", .min_operands = 1, .decompose = Unchanged});
const OpRegistration kMyCopy(
    {.name = "my_copy", .min_operands = 1, .decompose = Unchanged, .copies = true});
const OpRegistration kTwice({.name = "twice",
                             .min_operands = 1,
                             .decompose = Twice,
                             .narrowing = Narrowing::kWithOperands});
const OpRegistration kTwicePlus({.name = "twice_plus",
                                 .min_operands = 2,
                                 .decompose =
                                     [](Builder&, const Node&, absl::Span<const Tensor> x) {
                                       return std::vector{x[0] * 2 + x[1]};
                                     },
                                 .adds_to = "twice"});

const Value* Named(const Graph& graph, std::string_view name) {
  const Value* found = nullptr;
  graph.ForEachValue([&](const Value& value) { found = value.name() == name ? &value : found; });
  return found;
}

TEST(Traits, FuseFindsTheOpThatAddsToAnother) {
  const auto graph =
      MustParse("%x = input : f32[3]\n%a = twice %x\n%y = add %x, %a\noutput y = %y");
  ASSERT_OK(RunKeepingMeaning({FusePass()}, *graph));
  EXPECT_EQ(CountNodes(*graph, "twice_plus"), 1);
  EXPECT_EQ(graph->nodes().size(), 1);
}

TEST(Traits, OnlyAnOpThatSaysSoRunsNarrow) {
  const auto graph = MustParse(R"(
    %x = input : f32[3,3]
    %product = matmul %x, %x
    %safe = twice %product
    %unknown = opaque %safe
    output y = %unknown)");
  ASSERT_OK(RunPasses({MixedPrecisionPass({DType::kBF16})}, *graph, {.verify = true}));
  EXPECT_EQ(Named(*graph, "safe")->dtype(), DType::kBF16);
  EXPECT_EQ(Named(*graph, "unknown")->dtype(), DType::kF32);
}

TEST(ValueRoles, FollowCopiesAndTerms) {
  using enum ValueRole;
  const auto graph = MustParse(R"(
    %x = input : f32[3,3]
    %rate = input : f32[]
    %w = parameter : f32[3,3]
    %cache = state : f32[3,3]
    %copy = my_copy %w
    %flipped = transpose %copy (permutation=[1,0])
    %hidden = opaque %w
    %cached = my_copy %cache
    %dy = matmul %x, %flipped
    %term = matmul %x, %dy
    %shared = matmul %dy, %dy
    %dx = matmul %shared, %w
    %total = twice_plus %dy, %term
    %sum = add %total, %shared
    %gradient = my_copy %sum
    %new = sgd %rate, %rate, %w, %gradient
    update %w = %new
    output dx = %dx)");
  const ValueRoles roles(*graph);
  for (const auto& [name, role] : {std::pair("x", kData),
                                   {"w", kParameter},
                                   {"cache", kState},
                                   {"copy", kParameterCopy},
                                   {"flipped", kParameterCopy},
                                   {"hidden", kDerived},
                                   {"cached", kStateCopy},
                                   {"dy", kActivation},
                                   {"term", kGradient},
                                   {"shared", kActivation},
                                   {"total", kGradient},
                                   {"gradient", kGradient},
                                   {"new", kUpdated}}) {
    EXPECT_EQ(roles.Of(Named(*graph, name)), role) << name;
  }
  const Value* w = graph->FindInput("w");
  EXPECT_EQ(roles.ParameterOf(Named(*graph, "term")), w);
  EXPECT_EQ(roles.ParameterOf(Named(*graph, "flipped")), w);
  EXPECT_EQ(StoredSource(*Named(*graph, "flipped")), w);
  EXPECT_EQ(StoredSource(*Named(*graph, "hidden")), nullptr);
}

TEST(ValueRoles, FindGradientsThatAreCarriedOrGoToOrdinaryOps) {
  const auto graph = MustParse(R"(
    %x = input : f32[3]
    %w = parameter : f32[3]
    %carried = state : f32[3]
    %later = exp %x
    %now = sin %x in backward
    %new = sub %w, %now in update
    update %w = %new
    update %carried = %later)");
  EXPECT_TRUE(ValueRoles(*graph).IsGradient(Named(*graph, "now")));
  EXPECT_FALSE(ValueRoles(*graph).IsGradient(Named(*graph, "later")));
  const ValueRoles roles(*graph, [](const Value& state) { return state.name() == "carried"; });
  EXPECT_TRUE(roles.IsGradient(Named(*graph, "later")));
}

}  // namespace
}  // namespace weft::autograd
