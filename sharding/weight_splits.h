// Chooses the classes of axes that tensor parallelism splits.
#pragma once

#include <vector>

#include "autograd/analysis/cost_model.h"
#include "autograd/ir/graph.h"
#include "sharding/axis_classes.h"
#include "sharding/tensor_parallel.h"

namespace weft::sharding {

// Which kinds of input each value is computed from.
class Ancestry {
 public:
  explicit Ancestry(const Graph& graph);

  bool FromBatch(const Value& value) const { return from_batch_[value.id()]; }
  bool FromParameter(const Value& value) const { return from_parameter_[value.id()]; }
  bool IsWeight(const Value& value) const { return FromParameter(value) && !FromBatch(value); }
  bool HasGradient(const Value& value) const {
    return FromParameter(value) && IsFloat(value.dtype());
  }

 private:
  std::vector<bool> from_batch_;
  std::vector<bool> from_parameter_;
};

struct ClassSplit {
  const AxisClasses* among;
  const AxisClass* axes;
  Cut cut;
  // Where `cut` takes only part of the mesh axis, a class within `axes` may take the rest, as the
  // query heads of each key head do when there are more ranks than key heads.
  const AxisClass* inner = nullptr;
  Cut inner_cut;

  bool Splits(const Value& value) const { return among->AxisIn(*axes, value) >= 0; }
};

// The classes that splits are chosen from.
struct SplitSpace {
  SplitSpace(const Graph& graph, int mesh_axis);

  const Graph& graph;
  Cut whole_axis;
  Ancestry ancestry;
  AxisClasses classes;
  // Classes that stop at the first node to mix a weight with the batch. Splitting one gathers or
  // reduces that node's result at once, so any weight can be split in this way.
  AxisClasses local_classes;
};

// No two of them share a value or a node. The choice depends only on the arguments, and naming the
// chosen weights and axes in `options` gives the same choice again.
std::vector<ClassSplit> ChooseSplits(const SplitSpace& space, const TensorParallelOptions& options,
                                     const CostModel& costs);

}  // namespace weft::sharding
