// A tape's instructions, as functions that each work through one block of rows.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/fusion/tape.h"

namespace weft::runtime {

// The part of a tape's rows and columns that is being worked on.
class TapeBlock {
 public:
  static constexpr int64_t kMaxRows = 64;

  explicit TapeBlock(const Shape& row_extents) : row_extents_(row_extents) {}

  // For RowMapping::kStrided: the tensor's row for each of the block's.
  const int64_t* MapRows(const Shape& strides);

  Range rows;
  Range columns;

 private:
  const Shape& row_extents_;
  // The strides of the latest MapRows call, whose answer is reused. Tables such as cos and sin have
  // the same strides.
  const Shape* mapped_strides_ = nullptr;
  Range mapped_range_;
  std::array<int64_t, kMaxRows> mapped_;
};

struct BoundStep;
using StepFunction = void (*)(const BoundStep&, TapeBlock&);

// An instruction, with the places of its values. A buffer's rows are each padded to a whole cache
// line, and one that is a single column fills its line. A stride of 0 repeats one row.
struct BoundStep {
  bool Repeats(int operand) const { return (repeated >> operand) % 2 == 1; }

  const Matrix& operand(size_t k) const { return *operands[k]; }

  StepFunction run;  // Null if the value already lies where it is needed.
  Matrix result;     // For a sum of rows, its totals so far, as doubles.
  std::array<const Matrix*, 3> operands;
  // If the result lies in a tensor and not in a buffer, its address for the first block.
  float* origin;
  int64_t width;  // Within the block.
  // Bit i says that operand i is a single column, though the instruction is wider.
  unsigned repeated;
  // Whether the block's rows can be processed as one long row, because every operand is laid out
  // like the result.
  bool runs_on;
  bool streams;  // Its part of the tensor is worth prefetching.
  void* tensor;  // Of a load or a store.
  const TapeInstruction* instruction;
};

StepFunction StepFunctionOf(const TapeInstruction& instruction, unsigned repeated);

}  // namespace weft::runtime
