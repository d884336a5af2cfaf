// Whatever edits and moves are drawn, legal or not, the loop computes what the plain one does.
#include <algorithm>
#include <string>
#include <vector>

#include "autograd/testing/meaning.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"
#include "itergraph/iter_graph.h"
#include "itergraph/testing/plain_loop.h"
#include "itergraph/testing/toy_step.h"

namespace weft::itergraph {
namespace {

using autograd::Dice;

// Any value may update any state or be an output, inputs included.
std::unique_ptr<Graph> RandomStep(Dice& dice) {
  std::string text;
  std::vector<std::string> values = {"x", "lr"};
  for (const std::string& name : values) absl::StrAppend(&text, "%", name, " = input : f32[2]\n");
  const std::vector<std::string> states = {"s0", "s1", "s2", "s3"};
  for (const std::string& name : states) absl::StrAppend(&text, "%", name, " = state : f32[2]\n");
  values.insert(values.end(), states.begin(), states.end());
  for (int i = 0; i < 12; ++i) {
    const std::string op = dice.Pick(std::vector<std::string>{"add", "sub", "mul"});
    const std::string left = dice.Pick(values);
    const std::string right = dice.Pick(values);
    absl::StrAppend(&text, "%p", i, " = ", op, " %", left, ", %", right, "\n");
    absl::StrAppend(&text, "%v", i, " = sin %p", i, "\n");
    values.push_back(absl::StrCat("v", i));
    if (i == 5) absl::StrAppend(&text, "output loss = %", dice.Pick(values), "\n");
  }
  for (const std::string& name : states) {
    if (!dice.OneIn(5)) absl::StrAppend(&text, "update %", name, " = %", dice.Pick(values), "\n");
  }
  absl::StrAppend(&text, "output norm = %", dice.Pick(values));
  return autograd::MustParse(text);
}

// A node and the staying ones that read it, which is often a legal block.
std::vector<Node*> RandomBlock(Dice& dice, const IterGraph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<Node*> block = {dice.Pick(nodes)};
  for (Node* node : nodes) {
    const bool reads = std::ranges::any_of(node->operands(), [&](const Value* operand) {
      return std::ranges::find(block, operand->producer()) != block.end();
    });
    if (reads && !graph.IsMoved(node) && !dice.OneIn(20)) block.push_back(node);
  }
  if (dice.OneIn(8)) std::swap(block.front(), block.back());
  return block;
}

// Each of these keeps the step's meaning, if it is accepted.
absl::Status RandomEdit(Dice& dice, IterGraph& graph, Node* copy) {
  const std::vector<Node*> nodes = graph.nodes();
  Node* node = dice.Pick(nodes);
  Node* other = dice.Pick(nodes);
  switch (dice.Roll(0, 9)) {
    case 0:
      return graph.Move({node}, {other, dice.OneIn(2)});
    case 1:
      return graph.AddControlEdge(node, other);
    case 2:
      return dice.OneIn(2) ? graph.Erase(node) : graph.EraseDeadNodes();
    case 3:
      if (copy == nullptr) return absl::OkStatus();
      return graph.ReplaceAllUses(graph.StepOperand(*copy, 0), copy->result());
    case 4:
      if (copy == nullptr || node->num_operands() == 0 ||
          graph.StepOperand(*node, 0) != graph.StepOperand(*copy, 0)) {
        return absl::OkStatus();
      }
      return graph.SetOperand(node, 0, copy->result());
    default:
      return graph.MoveToNextIterationBefore(RandomBlock(dice, graph),
                                             dice.OneIn(2) ? other : nodes[dice.Roll(0, 1)]);
  }
}

// An identity of some node's operand, beside that node or its producer.
Node* RandomCopy(Dice& dice, IterGraph& graph) {
  Node* node = dice.Pick(graph.nodes());
  if (node->num_operands() == 0 || node->Is("wait")) return nullptr;
  Value* value = graph.StepOperand(*node, 0);
  if (value->offloaded()) return nullptr;
  const bool early = value->producer() != nullptr && dice.OneIn(2);
  const absl::StatusOr<Node*> copy =
      graph.AddNode(early ? InsertionPoint::After(value->producer()) : InsertionPoint::Before(node),
                    "identity", {value});
  EXPECT_OK(copy);
  if (copy.ok()) EXPECT_OK(graph.SetLayout((*copy)->result(), value->layout()));
  return copy.value_or(nullptr);
}

TEST(IterGraphProperty, EditsAndMovesKeepEveryBit) {
  const int draws = autograd::NumDraws(120);
  int refused = 0;
  int with_moves = 0;
  for (uint64_t seed = 1; seed <= static_cast<uint64_t>(draws); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Dice dice(seed);
    const std::unique_ptr<Graph> plain = seed % 8 != 0
                                             ? RandomStep(dice)
                                             : Build({.zero = dice.Pick(std::vector{0, 1, 3}),
                                                      .clip = dice.OneIn(2),
                                                      .offload = dice.OneIn(2)});
    ASSERT_OK_AND_ASSIGN(IterGraph graph, IterGraph::Create(plain->Clone(), {"norm"}));
    for (int i = 0; i < 25 && graph.nodes().size() > 1; ++i) {
      Node* copy = dice.OneIn(3) ? RandomCopy(dice, graph) : nullptr;
      const std::string before = graph.ToText();
      if (RandomEdit(dice, graph, copy).ok()) continue;
      ++refused;
      ASSERT_OK(graph.Recompile());
      ASSERT_EQ(graph.ToText(), before);
    }
    with_moves += graph.has_moves() ? 1 : 0;
    ASSERT_OK(CheckSameAsPlainLoop(*plain, graph, {.seed = seed, .use_cleanup = !dice.OneIn(4)}))
        << graph.ToText();
  }
  EXPECT_GT(refused, draws);
  EXPECT_GT(with_moves, draws * 3 / 4);
}

}  // namespace
}  // namespace weft::itergraph
