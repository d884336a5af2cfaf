// Groups the axes of a graph's values into classes that the sharding rules would split alike.
//
// Two axes are joined if a node's rule gives them the same letter. An MLP has four classes:
//
//   %h = matmul %x, %up        [batch, in], [in, hidden] -> [batch, hidden]
//   %g = gelu %h               [batch, hidden]
//   %y = matmul %g, %down      [batch, hidden], [hidden, out] -> [batch, out]
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {

struct ValueAxis {
  Value* value;
  int axis;
};

// A letter of a node's rule.
struct NodeLetter {
  Node* node;
  const Clause* clause;
  char letter;

  // The axis of an operand or result that has the letter, or -1.
  int OperandAxis(int index) const;
  int ResultAxis(int index) const;
};

// Both lists are in the graph's order.
struct AxisClass {
  // Whether all its readers can take it in pieces. Attention cannot, for a head's channels.
  bool StaysSplit() const;

  std::vector<ValueAxis> axes;
  std::vector<NodeLetter> letters;
  int64_t shortest = 0;  // The least extent of its axes: the heads, where others hold channels too.
  int64_t divisor = 0;   // The number of pieces must divide this. 0 allows any.
  // A value or a node has it twice, as a square weight does between two reads of one stream.
  bool repeats = false;
};

class AxisClasses {
 public:
  // Classes extend only through the values that are `joined`, and end at a letter that no factor of
  // `ranks` may divide. Axes of extent 1 are in no class. An op without a rule joins the axes that
  // its decomposition joins.
  AxisClasses(const Graph& graph, int64_t ranks, absl::FunctionRef<bool(const Value&)> joined);
  AxisClasses(const AxisClasses&) = delete;
  AxisClasses& operator=(const AxisClasses&) = delete;

  absl::Span<const AxisClass> all() const { return classes_; }
  // Null if the axis is in none. The value must be as old as this object.
  const AxisClass* Of(const Value& value, int axis) const;
  // The axis of `value` that is in `axes`, or -1.
  int AxisIn(const AxisClass& axes, const Value& value) const;

 private:
  std::deque<Clause> clauses_;
  std::vector<AxisClass> classes_;
  std::vector<std::vector<int>> numbers_;  // Of the classes, by value id and axis. -1 is none.
};

}  // namespace weft::sharding
