// Turns a tape into the sweeps that interpreter.h describes, and chooses their grid.
#pragma once

#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/cuda/fusion/interpreter.h"
#include "runtime/cuda/fusion/sweep_builder.h"
#include "runtime/fusion/tape.h"

namespace weft::runtime::cuda {

// Tensors are numbered in this order: operands, results, and the sums of products. For a result
// that is a sum over rows, the tensor is instead an f32 matrix with a row of partial sums for each
// group.
struct TapeSchedule {
  TapeGrid grid;
  SweepList list;
  IndexRange row_sweeps;
  // The pairs (result, operand) for which a store could come before a load of the same element.
  std::set<std::pair<int, int>> unsafe_in_place;
};

// The grid depends only on the tape, so the order of every sum is the same on all GPUs.
absl::StatusOr<TapeSchedule> ScheduleTape(const Tape& tape, int num_operands, int num_results);

}  // namespace weft::runtime::cuda
