// Follows each split back to the mark that it came from.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "autograd/ir/graph.h"
#include "sharding/notes.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {

class Provenance {
 public:
  // Before completion, while the only layouts are marks.
  explicit Provenance(Graph& graph);

  // Called when splits may have spread through a node, or between state and its update.
  void Through(const Node& node, const Rule& rule,
               absl::FunctionRef<const Layout&(const Value&)> layout_of);
  void Across(const Value& state, const Value& updated);

  // After completion.
  void Write(ShardingNotes& notes) const;

 private:
  struct Source {
    const Value* mark = nullptr;
    const Node* through = nullptr;
  };

  const Graph& graph_;
  std::vector<std::optional<Layout>> marks_;  // By value.
  std::vector<std::vector<Source>> sources_;  // By value, then axis.
};

}  // namespace weft::sharding
