// One step held as setup, main, cleanup and flush, so that its end can run inside the next step.
//
// Edits name nodes and values of main, and show in all four graphs. One that is refused leaves them
// as they were. Each takes time linear in the step, so rewrite a large step as a plain graph first,
// and give all its moves in one call. docs/overlap.md has a worked example.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "itergraph/cut_step.h"
#include "itergraph/phase.h"

namespace weft {

// A place in main, beside a node. A node that is created there has moved if that one has.
struct InsertionPoint {
  // Null stands for the end.
  static InsertionPoint Before(Node* node) { return {node, false}; }
  // Null stands for the start.
  static InsertionPoint After(Node* node) { return {node, true}; }

  Node* node = nullptr;
  bool after = false;
};

struct BlockMove {
  std::vector<Node*> block;  // In the order in which it is to run.
  Node* target = nullptr;    // Null stands for the end of the next step.
};

struct Replacement {
  // The uses to change, as the plain step has them. Unset: all but those by the new value's node.
  std::function<bool(const Use&)> filter;
  // Gives the new value the old one's name and layout.
  bool copy_metadata = false;
};

class IterGraph {
 public:
  // The caller can wait a step for the outputs named in `late_outputs`. If one is moved, the graph
  // that finishes its step returns it with `kLatePrefix`; cleanup also returns its own, plainly.
  static absl::StatusOr<IterGraph> Create(std::unique_ptr<Graph> step,
                                          std::vector<std::string> late_outputs = {});

  // Main lives as long as this object. The others live until the next edit, or for good once
  // frozen.
  const Graph& graph(Phase phase) const;
  const Graph& main() const { return step_.graph(); }
  std::vector<Node*> nodes() const { return step_.graph().NodeList(); }
  // The first node of main with a result of this name, or null.
  Node* FindNode(std::string_view name) const;

  bool has_moves() const { return step_.has_moves(); }
  bool IsMoved(const Node* node) const { return step_.IsMoved(node); }
  bool IsLate(const OutputRole& role) const { return step_.IsLate(role); }
  // What the node reads in the plain step, where main may have a stand-in.
  Value* StepOperand(const Node& node, int index) const;

  // Runs `block` one step later, just before `target`. Only moved nodes, updates and late outputs
  // may read its results, and `target` must not come after any read of what it updates.
  absl::Status MoveToNextIterationBefore(absl::Span<Node* const> block, Node* target);
  // All or none, and checked only as a whole. Blocks with one target run in the order given.
  absl::Status MoveToNextIteration(absl::Span<const BlockMove> moves);

  // An operand that an edit gives to a node has the meaning that it has in the plain step. So a
  // parameter means its value at the start of that node's own step. Main's stand-ins are accepted
  // too: a carried state means the value that it carries, and for a node that has not moved, the
  // result of a moved update means the parameter that it updates.
  absl::StatusOr<Node*> AddNode(InsertionPoint point, std::string_view op,
                                absl::Span<Value* const> operands,
                                const Attributes& attributes = {});
  absl::StatusOr<Value*> AddInput(ValueKind kind, std::string name, TensorType type);
  absl::Status AddOutput(Value* value, OutputRole role);
  absl::Status Erase(Node* node);
  // Keeps the pinned nodes, and those that another runs after.
  absl::Status EraseDeadNodes();

  // Each node stays in the step that it is in.
  absl::Status Move(absl::Span<Node* const> nodes, InsertionPoint point);
  absl::Status Prepend(Node* anchor, Node* node) {
    return Move({node}, InsertionPoint::Before(anchor));
  }
  absl::Status Append(Node* anchor, Node* node) {
    return Move({node}, InsertionPoint::After(anchor));
  }

  absl::Status SetOperand(Node* node, int index, Value* value);
  absl::Status SetAttribute(Node* node, std::string_view name, Attribute value);
  absl::Status SetLayout(Value* value, std::optional<Layout> layout);
  absl::Status ReplaceAllUses(Value* old_value, Value* new_value, const Replacement& how = {});

  // Makes `then` an artificial user of `first`.
  absl::Status AddControlEdge(Node* first, Node* then);
  absl::Status RemoveControlEdge(Node* first, Node* then);
  absl::Status SetPinned(Node* node, bool pinned);
  // Pins each node whose results nothing reads.
  absl::Status PinUnusedNodes();
  // Orders each optimizer update after the nodes that make its scalars, such as a step counter's
  // increment, and pins it, which stands for an edge to the output.
  absl::Status AddOptimizerEdges();
  // Takes back what that added, and nothing else.
  absl::Status RemoveOptimizerEdges();

  // From now on nothing can move between steps, and every edit touches only main, as it stands.
  void Freeze();
  bool frozen() const { return frozen_; }

  // Verifies all four graphs.
  absl::Status Lint() const;
  // Remakes the other three graphs, after main was changed directly through a Node or a Value.
  absl::Status Recompile();

  // In main, comments mark the moved nodes and say what each carried state holds.
  std::string ToText(Phase phase) const;
  std::string ToText() const;

 private:
  explicit IterGraph(CutStep step) : step_(std::move(step)) {}

  // Makes `change` to the joined step, and calls `undo` if the result is not valid. A change that
  // itself fails must have done nothing.
  absl::Status TryEdit(absl::FunctionRef<absl::Status()> change, absl::FunctionRef<void()> undo);
  // The same for a change that cannot fail. It needs no `undo` if it cannot make the step invalid.
  absl::Status Edit(absl::FunctionRef<void()> change, absl::FunctionRef<void()> undo = [] {});

  absl::Status CheckOwn(absl::Span<Node* const> nodes) const;
  absl::Status CheckOwn(InsertionPoint point) const;
  absl::StatusOr<Value*> StepValue(Value* value, bool for_moved_node) const;
  Node* NodeAfter(InsertionPoint point) const;
  void RestoreOrder(absl::Span<Node* const> order);
  void EraseUnused(Node* node);

  CutStep step_;
  bool frozen_ = false;
  // Each is made when it is first asked for.
  mutable std::array<std::unique_ptr<Graph>, kPhases.size()> phase_graphs_;
  std::vector<std::pair<Node*, Node*>> optimizer_edges_;  // A null second node means a pin.
};

}  // namespace weft
