// For tests: a small training step in each of the forms that data parallelism gives it.
#pragma once

#include <memory>
#include <vector>

#include "autograd/ir/graph.h"

namespace weft::itergraph {

struct ToyStep {
  // Parameters w1, w2, ... are declared in order, and their layers run in this one.
  std::vector<int> layers = {3, 1, 2};
  int zero = 1;  // 0, 1 or 3.
  bool clip = true;
  bool offload = false;
};

// A partitioned step on two data-parallel ranks, with outputs "loss" and "norm". Layer N has the
// nodes hN (forward), rN (its gradient's reduction), nN (its update) and aN (its gather).
std::unique_ptr<Graph> Build(const ToyStep& toy);

}  // namespace weft::itergraph
