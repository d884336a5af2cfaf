// Experts, their caches and their exchange of tokens, against the interpreter.
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/base/random.h"
#include "autograd/testing/op_graphs.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "runtime/testing/collective_cases.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

struct LayerCase {
  int tokens;  // In each of 3 sequences.
  int picks;
  int experts;
  int hidden;
  int width;
  int capacity;  // 0 for no caches.
  std::string type = "f32";

  std::string Spell(std::string_view text) const {
    return absl::StrReplaceAll(
        absl::StrReplaceAll(text, {{"LAYER", "%x, %choices, %weights, %gate, %up, %down"},
                                   {"ROWS", "$type[3,$T,$D]"},
                                   {"PICKS", "[3,$T,$K]"},
                                   {"EXPANDING", "[$E,$F,$D]"},
                                   {"CONTRACTING", "[$E,$D,$F]"}}),
        {{"$type", type},
         {"$T", absl::StrCat(tokens)},
         {"$K", absl::StrCat(picks)},
         {"$E", absl::StrCat(experts)},
         {"$F", absl::StrCat(hidden)},
         {"$D", absl::StrCat(width)},
         {"$C", absl::StrCat(capacity)}});
  }
  double tolerance() const { return type == "f32" ? 1e-5 : autograd::kBFloat16CaseTolerance; }
};

// The expert of a choice, which is numbered in row-major order.
using Router = std::function<int(int choice)>;

// Also makes choices that are out of range on either side, and repeats some.
Router AtRandom(const LayerCase& layer) {
  return [=](int choice) { return static_cast<int>(Mix32(choice) % (layer.experts + 2)) - 1; };
}

Literals RoutedInputs(const Graph& graph, const Router& router) {
  Literals inputs = RandomInputs(graph, 1);
  Literal& choices = inputs["choices"];
  for (int i = 0; i < choices.size(); ++i) choices[i] = router(i);
  return inputs;
}

constexpr std::string_view kLayerInputs = R"(
    %x = input : ROWS
    %dy = input : ROWS
    %choices = input : i32PICKS
    %weights = input : f32PICKS
    %gate = input : $typeEXPANDING
    %up = input : $typeEXPANDING
    %down = input : $typeCONTRACTING
    %total = input : f32EXPANDING
    %narrow_total = input : $typeCONTRACTING
    %dying = assemble %total)";

constexpr std::string_view kPlainLayer = R"(
    %y = experts LAYER
    %dx, %dweights = experts_input_grad LAYER, %dy
    %dgate = experts_weight_grad LAYER, %dy (of=gate)
    %dup = experts_weight_grad_add LAYER, %dy, %dying (of=up, wide=true)
    %ddown = experts_weight_grad_add LAYER, %dy, %narrow_total (of=down))";

constexpr std::string_view kCachedLayer = R"(
    %y, %g, %u = experts LAYER (cache=[1,$C])
    %dx, %dweights, %dg, %du, %h = experts_input_grad LAYER, %dy, %g, %u (cache=[1,$C])
    %dgate = experts_weight_grad LAYER, %dy, %dg (of=gate, cache=[1,$C])
    %dup = experts_weight_grad_add LAYER, %dy, %du, %dying (of=up, wide=true, cache=[1,$C])
    %ddown = experts_weight_grad_add LAYER, %dy, %h, %narrow_total (of=down, cache=[1,$C]))";

constexpr std::string_view kLayerOutputs = R"(
    output y = %y
    output dx = %dx
    output dweights = %dweights
    output dgate = %dgate
    output dup = %dup
    output ddown = %ddown)";

absl::StatusOr<std::unique_ptr<Graph>> GraphOfLayer(const LayerCase& layer) {
  return ParseGraph(layer.Spell(
      absl::StrCat(kLayerInputs, layer.capacity > 0 ? kCachedLayer : kPlainLayer, kLayerOutputs)));
}

absl::Status CheckLayer(const LayerCase& layer, const Router& router) {
  WEFT_ASSIGN_OR_RETURN(const auto graph, GraphOfLayer(layer));
  return CheckAgainstInterpreter(*graph, RoutedInputs(*graph, router), 3, layer.tolerance());
}

TEST(Experts, MatchWithCachesOfAnyCapacity) {
  for (const char* type : {"f32", "bf16"}) {
    for (const int capacity : {0, 1, 37, 500}) {
      const LayerCase layer = {13, 3, 5, 35, 21, capacity, type};
      EXPECT_OK(CheckLayer(layer, AtRandom(layer))) << type << ", capacity " << capacity;
      EXPECT_OK(CheckLayer(layer, [](int) { return 2; })) << type << ", capacity " << capacity;
    }
  }
}

TEST(Experts, TakeManyRowsInRounds) {
  for (const char* type : {"f32", "bf16"}) {
    for (const int capacity : {0, 1100}) {
      const LayerCase layer = {601, 2, 3, 5, 7, capacity, type};
      EXPECT_OK(CheckLayer(layer, [](int choice) { return choice % 5 == 0 ? 0 : 2; }))
          << type << ", capacity " << capacity;
    }
  }
}

TEST(Experts, MayHaveNoTokensNoExpertsOrNoHiddenUnits) {
  for (const int capacity : {0, 4}) {
    for (const LayerCase& layer :
         {LayerCase{0, 2, 3, 5, 7, capacity}, LayerCase{2, 2, 0, 5, 7, capacity},
          LayerCase{2, 2, 3, 0, 7, capacity}}) {
      EXPECT_OK(CheckLayer(layer, AtRandom(layer))) << layer.Spell("$T $E $F $C");
    }
  }
}

TEST(Experts, IgnoreTheRowsOfTokensThatPickNone) {
  for (const int capacity : {0, 20}) {
    const LayerCase layer = {10, 2, 3, 9, 11, capacity};
    ASSERT_OK_AND_ASSIGN(const auto graph, GraphOfLayer(layer));
    const auto is_unused = [](int token) { return token % 3 == 0; };
    Literals inputs =
        RoutedInputs(*graph, [&](int i) { return is_unused(i / layer.picks) ? -1 : i % 3; });
    for (Literal* rows : {&inputs["x"], &inputs["dy"]}) {
      for (int i = 0; i < rows->size(); ++i) {
        if (is_unused(i / layer.width)) (*rows)[i] = std::numeric_limits<double>::quiet_NaN();
      }
    }
    EXPECT_OK(CheckAgainstInterpreter(*graph, inputs, 1));
  }
}

TEST(Experts, GiveTheSameBitsOnAnyThreads) {
  for (const char* type : {"f32", "bf16"}) {
    const LayerCase layer = {250, 3, 4, 70, 100, 1200, type};
    ASSERT_OK_AND_ASSIGN(const auto graph, GraphOfLayer(layer));
    const Literals inputs = RoutedInputs(*graph, AtRandom(layer));
    std::vector<Evaluation> results;
    for (const int threads : {1, 2, 5}) {
      ASSERT_OK(OnAllRanks({graph.get()}, threads, [&](Executor& executor) -> absl::Status {
        WEFT_RETURN_IF_ERROR(WriteInputs(executor, 0, inputs));
        WEFT_RETURN_IF_ERROR(executor.Run(0));
        WEFT_ASSIGN_OR_RETURN(results.emplace_back(), ReadResults(executor, 0));
        return absl::OkStatus();
      }));
      EXPECT_OK(CheckClose(results.front(), results.back(), 0)) << type << " on " << threads;
    }
  }
}

// A step as "route-tokens" leaves it. OWN cuts the tokens, EP the experts and TP the hidden units.
constexpr std::string_view kRoutedStep = R"(
    %own_x = input : ROWS<OWN, _>
    %own_dy = input : ROWS<OWN, _>
    %choices = input : i32PICKS
    %weights = input : f32PICKS
    %gate = input : $typeEXPANDING<EP, TP, _>
    %up = input : $typeEXPANDING<EP, TP, _>
    %down = input : $typeCONTRACTING<EP, _, TP>
    %held = constant (values=[1], shape=[$E]) : f32[$E]<EP>
    %each = embedding %held, %choices : f32PICKS<_, _, _ | sum EP>
    %wanted = reduce_sum %each (axes=[2]) : f32[3,$T]<_, _ | sum EP>
    %sending_x = dispatch %own_x, %wanted : ROWS<_, _, _>
    %sending_dy = dispatch %own_dy, %wanted : ROWS<_, _, _>
    %x = wait %sending_x : ROWS<_, _, _>
    %ys, %g, %u = experts LAYER (CACHE) : ROWS<TERMS>, CACHED, CACHED
    %summing_y = combine %ys, %wanted : ROWS<OWN, _REST>
    %dy = wait %sending_dy : ROWS<_, _, _>
    %dxs, %dweights, %dg, %du, %h = experts_input_grad LAYER, %dy, %g, %u (CACHE) : )"
                                         R"(ROWS<TERMS>, f32PICKS<TERMS>, CACHED, CACHED, CACHED
    %y = wait %summing_y : ROWS<OWN, _REST>
    %summing_dx = combine %dxs, %wanted : ROWS<OWN, _REST>
    %dx = wait %summing_dx : ROWS<OWN, _REST>
    %dgate = experts_weight_grad LAYER, %dy, %dg (of=gate, CACHE) : $typeEXPANDING<EP, TP, _>
    %dup = experts_weight_grad LAYER, %dy, %du (of=up, CACHE) : $typeEXPANDING<EP, TP, _>
    %ddown = experts_weight_grad LAYER, %dy, %h (of=down, CACHE) : $typeCONTRACTING<EP, _, TP>)";

struct ExpertLayout {
  std::string own;
  std::string ep;
  std::string tp;
  int groups;  // The pieces of `ep`.
};

std::string RoutedStep(const LayerCase& layer, const ExpertLayout& layout) {
  const std::string step = absl::StrReplaceAll(
      kRoutedStep, {{"OWN", layout.own},
                    {"EP", layout.ep},
                    {"TP", layout.tp},
                    {"TERMS", "_, _, _ | sum a*b"},
                    {"REST", layout.tp == "_" ? "" : " | sum " + layout.tp},
                    {"CACHED", absl::StrCat("$type[", layout.groups, ",$C,$F]<", layout.ep, ", _, ",
                                            layout.tp, ">")},
                    {"CACHE", absl::StrCat("cache=[", layout.groups, ",$C]")}});
  return layer.Spell(absl::StrCat(kMeshes, step, kLayerOutputs));
}

TEST(RoutedExperts, MatchWhateverTheRouterDoes) {
  for (const ExpertLayout& layout :
       {ExpertLayout{"a, b", "a*b", "_", 6}, ExpertLayout{"b*a, _", "a*b", "_", 6},
        ExpertLayout{"_, b", "b", "a", 3}}) {
    // With 4 experts, some ranks hold none. The capacity is twice an even share of the choices.
    for (const LayerCase& layer : {LayerCase{7, 2, 13, 5, 9, 14}, LayerCase{7, 2, 4, 1, 9, 14},
                                   LayerCase{7, 2, 13, 5, 9, 14, "bf16"}}) {
      const std::string text = RoutedStep(layer, layout);
      ASSERT_OK_AND_ASSIGN(const auto graph, ParseGraph(text));
      for (const Router& router : {AtRandom(layer), Router([](int) { return 1; }),
                                   Router([](int choice) { return 2 + (choice % 2); })}) {
        EXPECT_OK(
            CheckAgainstInterpreter(*graph, RoutedInputs(*graph, router), 1, layer.tolerance()))
            << text;
      }
    }
  }
}

}  // namespace
}  // namespace weft::runtime
