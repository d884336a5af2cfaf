// What a graph does with each of its parameters: where it is stored, when it is gathered and
// released, and which values are its copies and its gradient. The answers come from `ValueRoles`,
// the same analysis that the passes use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "autograd/analysis/roles.h"
#include "autograd/ir/graph.h"

namespace weft {

// One gathered copy of a parameter. No op releases it: its memory is free after its last reader.
// So `release` is that reader, or null if the copy lives to the end of the graph.
struct GatheredCopy {
  const Node* gather;
  const Node* release;
};

struct ParameterRecord {
  int id;  // Counts the graph's parameters, in the order of its inputs.
  const Value* input;
  std::string name;
  Shape full_shape;
  // What the table's rank stores. Absent if it stores none.
  std::optional<Shape> local_shape;
  DType dtype;
  // The ranks that store it, and whether they do so outside their devices' memory.
  Mesh devices;
  bool offloaded;
  // The copies that forward and backward read. One that is kept for both is in both lists.
  std::vector<GatheredCopy> forward;
  std::vector<GatheredCopy> backward;
  // As the optimizer gets it. Null if the parameter is frozen or unused.
  const Value* gradient = nullptr;

  int64_t elements() const { return NumElements(full_shape); }
};

// For a graph from any point in the compiler. Editing the graph invalidates the table.
class ParameterTable {
 public:
  explicit ParameterTable(const Graph& graph, int64_t rank = 0);

  // By id.
  absl::Span<const ParameterRecord> records() const { return records_; }
  // The record of the parameter that `value` is, or is a copy, shard, view or gradient of.
  // Otherwise null.
  const ParameterRecord* Find(const Value* value) const;
  // What any value of the graph is.
  ValueRole RoleOf(const Value* value) const { return roles_.Of(value); }
  // For messages and files. Passes should not depend on names.
  const ParameterRecord* FindByName(std::string_view name) const;

 private:
  void NoteReads(const Graph& graph);

  const Graph* graph_;
  ValueRoles roles_;
  std::vector<ParameterRecord> records_;
  std::vector<int> ids_;  // By the parameter's position among the graph's inputs.
};

}  // namespace weft
