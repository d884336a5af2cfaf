// How matrix products are cut up, in the manner of BLIS.
//
// A thread's task is a rectangle of the result. It packs one block of b at a time, which stays in
// the L2 cache while every strip of rows of `a` is multiplied by it:
//
//   for each pass over the depth         one, unless k is long
//     for each block of columns          pack b
//       for each strip of rows           pack `a` if need be, multiply, and store or pass on the
//       sums
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {

// The most products that run together.
inline constexpr int kMostProducts = 8;

// The multiply-adds that take about as long as handing a task to another thread.
inline constexpr int64_t kLeastWork = 1 << 17;

// Packing or merging an element costs about as much as this many multiply-adds.
inline constexpr int64_t kMoveCost = 12;

// c is [batch, m, n]. a is [batch, m, k], or [batch, k, m] if transposed. b is [batch, k, n], or
// [batch, n, k] if transposed.
struct GemmShape {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  bool narrow_b = false;  // b is bfloat16 even if the microkernel is for float32.
};

class GemmPlan {
 public:
  // Where the sums go. Stored results are treated as lying side by side, as the columns of one
  // *wide result*. Products that go to an epilogue all cover the same columns instead.
  enum class Destination : uint8_t { kFloat32, kBfloat16, kEpilogue };

  struct Task {
    Range members;  // Of the batch.
    Range rows;
    Range columns;        // Of the wide result.
    int64_t depth_share;  // Which of the depth_shares().
  };

  // The block of b that a task packs at once, for each of some products.
  struct Block {
    Range products;
    int64_t pass;    // Over the depth of these products.
    Range columns;   // Of these products.
    int64_t offset;  // Of those columns in the task's.
  };

  // One worker's part of the workspace.
  struct Scratch {
    float* panels;
    Matrix a;
    // For an epilogue, each product's sums start sums_rows() rows after those of the product
    // before.
    Matrix sums;
  };

  GemmPlan(const Microkernel& kernel, absl::Span<const GemmShape> shapes, Destination destination,
           int threads);

  const Microkernel& kernel() const { return kernel_; }
  const GemmShape& shape(int64_t product) const { return shapes_[product]; }
  int64_t products() const { return static_cast<int64_t>(shapes_.size()); }
  Destination destination() const { return destination_; }
  int64_t block_rows() const { return std::min(kernel_.strip_rows, task_rows_); }
  int64_t block_columns() const { return block_columns_; }

  int64_t tasks() const;
  Task task(int64_t index) const;

  // How many tasks divide the depth (k) among them. All but the first write partial results.
  int64_t depth_shares() const { return depth_shares_; }

  // These iterate over a task's blocks. A block with no columns marks the end.
  Block FirstBlock(const Task& task) const { return BlockAt(task, 0, 0, 0); }
  Block NextBlock(const Task& task, const Block& block) const;
  Range Depths(const Task& task, int64_t product, int64_t pass) const;
  bool IsLastPass(const Block& block) const;

  // Whether the scratch holds the packed `a`, or the sums, of all the task's rows and not just of
  // one strip. `a` is kept when it is transposed, which is too slow to repeat for each block. Sums
  // are kept when they must last from one pass to the next.
  bool keeps_a() const { return keeps_a_; }
  bool keeps_sums() const { return !one_pass_ && destination_ != Destination::kFloat32; }
  int64_t sums_rows() const { return keeps_sums() ? task_rows_ : block_rows(); }

  int64_t workspace_bytes() const;
  Scratch ScratchOf(int worker, void* workspace) const;
  Matrix PartialResult(int64_t depth_share, void* workspace) const;

 private:
  bool side_by_side() const { return destination_ != Destination::kEpilogue; }
  int64_t Passes(int64_t product) const;
  Block BlockAt(const Task& task, int64_t product, int64_t pass, int64_t offset) const;
  void ChooseBlocks();
  void ChooseTasks();
  int64_t PanelFloats() const;
  int64_t PackedAFloats() const;
  int64_t SumsStride() const;
  int64_t ScratchFloats() const;
  int64_t PartialFloats() const;

  Microkernel kernel_;
  absl::InlinedVector<GemmShape, 3> shapes_;
  Destination destination_;
  int threads_;
  int64_t width_ = 0;  // Of the wide result.
  int64_t depth_ = 0;  // Of all the products that have the same columns.

  int64_t depth_shares_ = 1;
  bool one_pass_ = true;
  int64_t pass_words_ = 0;  // The packed depth of the longest pass.
  int64_t block_columns_ = 0;
  bool keeps_a_ = false;

  int64_t members_per_task_ = 1;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  int64_t task_rows_ = 0;  // Of the largest task, padded.
  int64_t task_columns_ = 0;
};

}  // namespace weft::runtime::inline math
