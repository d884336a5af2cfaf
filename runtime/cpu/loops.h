// Loops over strided arrays of any rank, prepared once and then run without allocating.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "runtime/cpu/math/thread_pool.h"
#include "runtime/plan/moves.h"

namespace weft::runtime {

// Fewer elements than this are not worth a second thread.
inline constexpr int64_t kThreadGrain = 16384;

// Walks a shape in row-major order, tracking a position in each of a few arrays. Axes that every
// array steps through evenly are merged, so that the innermost loop is as long as it can be.
class LoopNest {
 public:
  static constexpr int kMaxArrays = 4;
  using Offsets = std::array<int64_t, kMaxArrays>;
  using RunVisitor = absl::FunctionRef<void(const Offsets& offsets, int64_t length)>;

  // `strides` has an entry for each array.
  LoopNest(ShapeView shape, absl::Span<const Shape> strides);

  int64_t size() const { return size_; }
  // Whether there is only the innermost loop.
  bool flat() const { return axes_.size() == 1; }
  int64_t inner_stride(size_t array) const { return axes_.back().strides[array]; }

  // Visits elements [begin, end) in runs along the innermost loop.
  void ForEachRun(int64_t begin, int64_t end, RunVisitor visit) const;
  // Visits all the elements, on several threads if they are many.
  void ForEachRun(ThreadPool& pool, RunVisitor visit) const;

 private:
  struct Axis {
    int64_t extent;
    Offsets strides;
  };

  std::vector<Axis> axes_;
  int64_t size_;
};

// Copies a box between two arrays that do not overlap.
class BoxCopy {
 public:
  BoxCopy(ShapeView shape, const Strided& from, const Strided& to, int64_t element_bytes);

  void Run(ThreadPool& pool, const void* source, void* destination) const;

 private:
  // The axis that is contiguous in the source, where that is not the destination's.
  struct TiledAxis {
    int64_t extent;
    int64_t to_stride;
  };

  template <typename Word>
  void CopyWords(ThreadPool& pool, const void* source, void* destination) const;

  LoopNest nest_;  // Over the other axes.
  std::optional<TiledAxis> tiled_;
  int64_t from_first_;
  int64_t to_first_;
  int64_t element_bytes_;
};

// Writes `count` copies of one element.
void Repeat(const void* element, int64_t element_bytes, int64_t count, void* out);

// Writes `count` copies of `value`, as `dtype` holds it.
void FillWith(DType dtype, double value, int64_t count, void* out);

}  // namespace weft::runtime
