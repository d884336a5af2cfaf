// What a program's graph says about the arguments of its `forward`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "trainer/engine/batch.h"

namespace weft::trainer {

struct ProgramArgument {
  int64_t ElementsInExample() const { return NumElements(ShapeView(type.shape).subspan(1)); }

  std::string name;
  TensorType type;  // Its first axis counts examples.
  // If its elements only pick rows or classes, as ids and labels do: how many there are.
  std::optional<int64_t> index_limit;
  bool may_be_negative = true;
};

// Fails if the program cannot take a batch, as when a label is out of range.
using BatchCheck = std::function<absl::Status(const Batch&)>;

// Fails unless `forward` has at least one tensor argument, and all have the same number of
// examples.
absl::StatusOr<std::vector<ProgramArgument>> ArgumentsOf(const Graph& graph);

}  // namespace weft::trainer
