// Divides W, the weights' half of backward, into groups that share no weight and no node.
#pragma once

#include <vector>

#include "autograd/ir/graph.h"
#include "pipeline/backward/joint_graph.h"

namespace weft::pipeline {

struct WeightGroup {
  std::vector<const Value*> parameters;
  // The nodes of W that make their gradients, in order.
  std::vector<const Node*> nodes;
};

// Follows each weight forward until it first meets a value that depends on a stage input; that node
// is its boundary. Weights whose paths meet, at a boundary or before, form one group, transitively.
// Groups are ordered by their first parameters.
std::vector<WeightGroup> GroupWeights(const JointGraph& joint);

}  // namespace weft::pipeline
