// A window is a box in a tensor's index space, such as the shard that one rank holds.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "autograd/base/types.h"

namespace weft {

// The elements with offset[d] <= index[d] < offset[d] + shape[d], stored dense and row-major.
struct Window {
  Shape offset;
  Shape shape;

  static Window Whole(ShapeView shape);
  int64_t size() const { return NumElements(shape); }
  bool Contains(const Window& other) const;
  bool operator==(const Window&) const = default;
};

// Empty (size 0) where the two do not overlap.
Window Intersect(const Window& a, const Window& b);

// Calls `visit` for each longest run of elements that is contiguous in both windows, in order,
// with where it starts in the storage of each and its length. Allocates nothing.
void ForEachSharedRun(const Window& a, const Window& b,
                      absl::FunctionRef<void(int64_t in_a, int64_t in_b, int64_t length)> visit);

// Copies the elements that both windows cover.
void CopyShared(const Window& from, const void* source, const Window& to, void* destination,
                int64_t element_bytes);

}  // namespace weft
