#include "itergraph/iter_graph.h"

#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "itergraph/runner.h"
#include "itergraph/testing/plain_loop.h"
#include "itergraph/testing/toy_step.h"

namespace weft::itergraph {
namespace {

using autograd::MustParse;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view kStep = R"(
  %x = input : f32[3]
  %lr = input : f32[]
  %w = parameter : f32[3]
  %count = state : f32[]
  %a = sin %x
  %h = mul %a, %w
  %loss = sum_squares %h
  %g = mul %h, %a
  %r = tanh %g
  %norm = sum_squares %r
  %one = constant (values=[1])
  %next = add %count, %one
  %new = sgd %lr, %next, %w, %r
  update %w = %new
  update %count = %next
  output loss = %loss
  output norm = %norm)";

class IterGraphTest : public ::testing::Test {
 protected:
  std::vector<Node*> Nodes(std::string_view names) const {
    std::vector<Node*> nodes;
    for (const std::string_view name : absl::StrSplit(names, ' ')) nodes.push_back(N(name));
    return nodes;
  }
  Node* N(std::string_view name) const { return graph_.FindNode(name); }
  Value* V(std::string_view name) const { return N(name)->result(); }
  Value* In(std::string_view name) const { return graph_.main().FindInput(name); }
  absl::Status Move(std::string_view block, std::string_view target) {
    return graph_.MoveToNextIterationBefore(Nodes(block), N(target));
  }
  std::string OrderOf(Phase phase) const { return Order(graph_.graph(phase)); }
  int64_t Carried() const { return std::ssize(graph_.main().inputs()) - 4; }

  std::unique_ptr<Graph> plain_ = MustParse(kStep);
  IterGraph graph_ = *IterGraph::Create(MustParse(kStep), {"norm"});
};

TEST_F(IterGraphTest, AMoveShowsInAllFourGraphs) {
  ASSERT_OK(Move("norm new", "h"));
  EXPECT_EQ(OrderOf(Phase::kSetup), "a h loss g r one next");
  EXPECT_EQ(OrderOf(Phase::kMain), "a norm new h loss g r one next");
  EXPECT_EQ(OrderOf(Phase::kCleanup), "a norm new h loss g r one next norm new");
  EXPECT_EQ(OrderOf(Phase::kFlush), "norm new");
  for (const Phase phase : kPhases) {
    const Graph& each = graph_.graph(phase);
    for (const Value* input : plain_->inputs())
      EXPECT_EQ(each.inputs()[input->index()]->name(), input->name());
    EXPECT_EQ(each.FindOutput("norm") != nullptr, phase == Phase::kCleanup);
    EXPECT_EQ(each.FindOutput("weft.late.norm") != nullptr, phase != Phase::kSetup);
    EXPECT_OK(ParseGraph(graph_.ToText(phase)));
  }
  EXPECT_THAT(graph_.ToText(), AllOf(HasSubstr("# cleanup\n"), HasSubstr(": carries r\n"),
                                     HasSubstr("# %new: of the step before\n")));
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_));
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_, {.flush_one_in = 0}));
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_, {.flush_one_in = 0, .use_cleanup = false}));
}

TEST_F(IterGraphTest, CarriesEachValueOnceAndNothingThatStateHolds) {
  ASSERT_OK(Move("norm new", "h"));
  EXPECT_EQ(Carried(), 2);  // The learning rate, and r for both its readers.
  EXPECT_THAT(N("new")->operands(),
              ElementsAre(In("weft.carried.1"), In("count"), In("w"), In("weft.carried.0")));
  EXPECT_EQ(N("norm")->operand(0), In("weft.carried.0"));
  EXPECT_EQ(In("weft.carried.0")->kind(), ValueKind::kState);
  EXPECT_EQ(N("h")->operand(1), V("new"));
}

TEST_F(IterGraphTest, CarriesTheOldValueOfStateThatAStayingNodeUpdates) {
  ASSERT_OK(graph_.SetOperand(N("new"), 1, In("count")));
  plain_ = graph_.main().Clone();
  ASSERT_OK(Move("new", "h"));
  EXPECT_EQ(Carried(), 3);
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_));
}

TEST_F(IterGraphTest, MovesABlockThatFeedsAnEarlierOne) {
  ASSERT_OK(Move("norm new", "h"));
  EXPECT_THAT(Move("r", "h"), FailsWith("%norm"));
  ASSERT_OK(Move("r", "a"));
  ASSERT_OK(Move("one next", "new"));
  EXPECT_EQ(OrderOf(Phase::kMain), "r a norm one next new h loss g");
  EXPECT_EQ(Carried(), 2);
  EXPECT_EQ(In("weft.carried.0"), nullptr);
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_));
}

TEST_F(IterGraphTest, RefusesMovesThatWouldChangeAResult) {
  const std::string before = graph_.ToText();
  EXPECT_THAT(Move("new", "loss"),
              AllOf(FailsWith("%h "), FailsWith("would read w before its update %new")));
  EXPECT_THAT(Move("new norm r", "a"), AllOf(FailsWith("%new "), FailsWith("would run before %r")));
  EXPECT_THAT(Move("r new", "a"),
              AllOf(FailsWith("%norm "), FailsWith("stays in its step, but needs %r")));
  EXPECT_THAT(Move("loss", "a"), FailsWith("the caller needs output loss from %loss"));
  EXPECT_THAT(Move("new", "new"), FailsWith("is itself being moved"));
  EXPECT_THAT(Move("new new", "a"), FailsWith("listed twice"));
  EXPECT_THAT(graph_.MoveToNextIterationBefore(plain_->NodeList(), nullptr),
              FailsWith("not a node of main"));
  EXPECT_FALSE(graph_.has_moves());
  ASSERT_OK(graph_.Recompile());
  EXPECT_EQ(graph_.ToText(), before);
  ASSERT_OK(Move("new", "a"));
  EXPECT_THAT(Move("new", "h"), FailsWith("has moved already"));
}

TEST_F(IterGraphTest, KeepsACollectiveWithItsWait) {
  graph_ = *IterGraph::Create(Build({}));
  EXPECT_THAT(Move("whole1", "h3"), FailsWith("would run in different steps"));
  EXPECT_OK(Move("a1 whole1", "h3"));
  EXPECT_EQ(In("weft.carried.0")->layout(), V("n1")->layout());
  EXPECT_OK(CheckSameAsPlainLoop(*Build({}), graph_));
}

TEST_F(IterGraphTest, EditsAfterAMoveAreMirrored) {
  ASSERT_OK(Move("new", "h"));
  ASSERT_OK_AND_ASSIGN(Value * bias, graph_.AddInput(ValueKind::kInput, "bias", F32({3})));
  ASSERT_OK_AND_ASSIGN(Node * biased, graph_.AddNode(InsertionPoint::Before(N("new")), "add",
                                                     {N("new")->operand(3), bias}));
  EXPECT_TRUE(graph_.IsMoved(biased));
  ASSERT_OK(graph_.SetOperand(N("new"), 3, biased->result()));
  ASSERT_OK(graph_.SetAttribute(N("new"), "weight_decay", 0.5));
  ASSERT_OK_AND_ASSIGN(Node * size,
                       graph_.AddNode(InsertionPoint::After(N("g")), "sum_squares", {In("w")}));
  ASSERT_OK(graph_.AddOutput(size->result(), {"size"}));
  ASSERT_OK_AND_ASSIGN(Node * flipped,
                       graph_.AddNode(InsertionPoint::After(N("r")), "neg", {V("r")}));
  ASSERT_OK(graph_.ReplaceAllUses(V("r"), flipped->result(),
                                  {.filter = [&](const Use& use) { return use.user == biased; }}));
  ASSERT_OK(graph_.Prepend(N("g"), size));
  ASSERT_OK(graph_.Append(N("r"), N("loss")));

  plain_ = MustParse(R"(
    %x = input : f32[3]
    %lr = input : f32[]
    %w = parameter : f32[3]
    %count = state : f32[]
    %bias = input : f32[3]
    %a = sin %x
    %h = mul %a, %w
    %loss = sum_squares %h
    %g = mul %h, %a
    %r = tanh %g
    %one = constant (values=[1])
    %next = add %count, %one
    %biased = sub %bias, %r
    %new = sgd %lr, %next, %w, %biased (weight_decay=0.5)
    %size = sum_squares %w
    update %w = %new
    update %count = %next
    output loss = %loss
    output size = %size)");
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_));
}

TEST_F(IterGraphTest, RefusesEditsThatWouldBreakTheStep) {
  ASSERT_OK(Move("norm new", "h"));
  const std::string before = graph_.ToText();
  EXPECT_THAT(graph_.Append(N("h"), N("new")), FailsWith("before its update"));
  EXPECT_THAT(graph_.AddNode(InsertionPoint::Before(N("a")), "neg", {In("w")}),
              FailsWith("before its update"));
  EXPECT_THAT(graph_.AddNode({}, "nope", {}), FailsWith("no op named nope"));
  EXPECT_THAT(graph_.SetOperand(N("next"), 1, V("norm")), FailsWith("stays in its step"));
  EXPECT_THAT(graph_.SetOperand(N("h"), 0, In("lr")), FailsWith("cannot take the place"));
  EXPECT_THAT(graph_.SetAttribute(N("one"), "shape", Shape{2}), FailsWith("change its type"));
  EXPECT_THAT(graph_.ReplaceAllUses(V("a"), V("r")), FailsWith("would run before"));
  EXPECT_THAT(graph_.AddOutput(V("new"), {"new"}), FailsWith("not declared late"));
  EXPECT_THAT(graph_.AddOutput(V("a"), {.updates = In("w")}), FailsWith("updated already"));
  EXPECT_THAT(graph_.AddInput(ValueKind::kInput, "x", F32({})), FailsWith("is taken"));
  EXPECT_THAT(graph_.AddControlEdge(N("new"), N("g")), FailsWith("stays in its step"));
  EXPECT_THAT(graph_.Erase(N("r")), FailsWith("still in use"));
  ASSERT_OK(graph_.Recompile());
  EXPECT_EQ(graph_.ToText(), before);
}

TEST_F(IterGraphTest, ReplacementCanCopyMetadata) {
  Node* old_node = N("r");
  ASSERT_OK_AND_ASSIGN(Node * node,
                       graph_.AddNode(InsertionPoint::After(old_node), "neg", {V("g")}));
  ASSERT_OK(graph_.ReplaceAllUses(V("r"), node->result(), {.copy_metadata = true}));
  ASSERT_OK(graph_.Erase(old_node));
  EXPECT_EQ(N("r"), node);
  EXPECT_EQ(autograd::CountNodes(graph_.graph(Phase::kSetup), "tanh"), 0);
}

TEST_F(IterGraphTest, OnceFrozenEveryEditTouchesOnlyMain) {
  ASSERT_OK(Move("new", "h"));
  const auto others = [&] {
    return graph_.ToText(Phase::kSetup) + graph_.ToText(Phase::kCleanup) +
           graph_.ToText(Phase::kFlush);
  };
  const std::string before = others();
  graph_.Freeze();
  EXPECT_THAT(Move("norm", "a"), FailsWith("frozen"));
  ASSERT_OK(graph_.Move(Nodes("one next"), InsertionPoint::After(N("h"))));
  ASSERT_OK(graph_.ReplaceAllUses(V("r"), V("g")));
  ASSERT_OK(graph_.AddControlEdge(N("a"), N("one")));
  ASSERT_OK(graph_.Erase(N("r")));
  EXPECT_THAT(graph_.Append(N("h"), N("a")), FailsWith("would run before"));
  EXPECT_EQ(OrderOf(Phase::kMain), "a new h one next loss g norm");
  EXPECT_EQ(others(), before);
  EXPECT_OK(graph_.Lint());
}

TEST_F(IterGraphTest, PinsAndArtificialUsersKeepNodesAlive) {
  ASSERT_OK(Move("new", "h"));
  const auto add = [&](std::string_view op) {
    return *graph_.AddNode(InsertionPoint::After(N("a")), op, {V("a")});
  };
  Node* pinned = add("exp");
  ASSERT_OK(graph_.PinUnusedNodes());
  Node* used = add("sqrt");
  ASSERT_OK(graph_.AddControlEdge(used, N("new")));
  ASSERT_OK(graph_.AddNode(InsertionPoint::Before(N("new")), "neg", {add("neg")->result()}));
  ASSERT_OK(graph_.EraseDeadNodes());
  EXPECT_EQ(graph_.graph(Phase::kSetup).nodes().size(), 10);
  EXPECT_EQ(autograd::CountNodes(graph_.main(), "neg"), 0);
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_));
  ASSERT_OK(graph_.SetPinned(pinned, false));
  ASSERT_OK(graph_.RemoveControlEdge(used, N("new")));
  ASSERT_OK(graph_.EraseDeadNodes());
  EXPECT_EQ(OrderOf(Phase::kSetup), "a h loss g r norm one next");
}

TEST_F(IterGraphTest, OptimizerEdgesComeAndGo) {
  const std::string before = graph_.ToText();
  ASSERT_OK(graph_.AddOptimizerEdges());
  EXPECT_THAT(graph_.ToText(Phase::kSetup), HasSubstr("pinned after %next"));
  ASSERT_OK(graph_.RemoveOptimizerEdges());
  EXPECT_EQ(graph_.ToText(), before);

  ASSERT_OK(graph_.AddOptimizerEdges());
  ASSERT_OK(Move("new", "h"));
  EXPECT_THAT(graph_.ToText(), Not(HasSubstr("after %next")));
  ASSERT_OK(Move("next", "a"));
  EXPECT_THAT(graph_.ToText(Phase::kFlush), HasSubstr("after %next"));
  EXPECT_OK(CheckSameAsPlainLoop(*plain_, graph_));
}

TEST(IterGraph, NamesALateOutputThatIsMissing) {
  EXPECT_THAT(IterGraph::Create(MustParse(kStep), {"nrom"}), FailsWith("no output named \"nrom\""));
}

// `calls` has s for a step, l for a last step and f for a flush.
std::string PhasesRun(std::string_view calls, const RunnerOptions& options = {}) {
  std::string phases;
  IterRunner runner(
      [&](Phase phase) {
        absl::StrAppend(&phases, phases.empty() ? "" : " ", PhaseName(phase));
        return absl::OkStatus();
      },
      options);
  for (const char call : calls) EXPECT_OK(call == 'f' ? runner.Flush() : runner.Step(call == 'l'));
  return phases;
}

TEST(IterRunner, PicksTheGraph) {
  EXPECT_EQ(PhasesRun("sslsl"), "setup main cleanup setup cleanup");
  EXPECT_EQ(PhasesRun("ll"), "setup flush setup flush");
  EXPECT_EQ(PhasesRun("fssffsl"), "setup main flush setup cleanup");
  EXPECT_EQ(PhasesRun("sssss", {.max_steps = 3}), "setup main cleanup setup main");
  EXPECT_EQ(PhasesRun("ssfs", {.max_steps = 3}), "setup main flush setup flush");
  EXPECT_EQ(PhasesRun("sl", {.use_cleanup = false}), "setup main flush");
  EXPECT_EQ(PhasesRun("sfl", {.has_moves = false}), "main main");
}

TEST(IterRunner, AFailedStepDoesNotCount) {
  IterRunner runner([](Phase) { return absl::AbortedError("a peer failed"); });
  EXPECT_THAT(runner.Step(), FailsWith("a peer failed"));
  EXPECT_FALSE(runner.pending());
  EXPECT_EQ(runner.steps(), 0);
  EXPECT_EQ(runner.NextPhase(), Phase::kSetup);
}

}  // namespace
}  // namespace weft::itergraph
