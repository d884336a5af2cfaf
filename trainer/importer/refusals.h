// Collects the nodes of a program that Weft cannot take, so that one message can list them all.
//
// Lowering goes on past such a node with stand-ins for its results. In the end, only the nodes that
// the loss or a buffer depends on count: an accuracy that the module returns too may use any op.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "autograd/ir/graph.h"

namespace weft::trainer {

class Refusals {
 public:
  struct Refusal {
    std::string what;  // The op, and why. Empty if it only follows from an earlier refusal.
    std::string module;
    std::vector<Value*> operands;
    // It may have side effects, so it is reported even if its results are unused.
    bool always_counts = false;
  };

  // Returns its number.
  size_t Add(Refusal refusal);
  // A value for a result of that refusal's node.
  Value* StandIn(size_t refusal, const TensorType& type, Graph& graph);

  // Fails if an output of the graph depends on a stand-in.
  absl::Status Check(const Graph& graph) const;

 private:
  std::vector<bool> ThoseThatCount(const Graph& graph) const;

  std::vector<Refusal> refusals_;
  absl::flat_hash_map<const Value*, size_t> refusal_of_;
};

}  // namespace weft::trainer
