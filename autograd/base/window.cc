#include "autograd/base/window.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace weft {
namespace {

// The runs that two windows share, walked by recursion so that no index array is needed.
struct SharedRuns {
  const Window& a;
  const Window& b;
  size_t run_axis;  // Both windows cover the same range of every later axis.
  int64_t inner_elements;
  absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit;

  void Walk(size_t axis, int64_t in_a, int64_t in_b) const {
    const int64_t begin = std::max(a.offset[axis], b.offset[axis]);
    const int64_t end = std::min(a.offset[axis] + a.shape[axis], b.offset[axis] + b.shape[axis]);
    in_a = (in_a * a.shape[axis]) + begin - a.offset[axis];
    in_b = (in_b * b.shape[axis]) + begin - b.offset[axis];
    if (axis < run_axis) {
      for (int64_t i = 0; i < end - begin; ++i) Walk(axis + 1, in_a + i, in_b + i);
    } else if (begin < end) {
      visit(in_a * inner_elements, in_b * inner_elements, (end - begin) * inner_elements);
    }
  }
};

}  // namespace

Window Window::Whole(ShapeView shape) {
  return {Shape(shape.size(), 0), Shape(shape.begin(), shape.end())};
}

bool Window::Contains(const Window& other) const {
  return Intersect(*this, other).size() == other.size();
}

Window Intersect(const Window& a, const Window& b) {
  Window shared = a;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    const int64_t end = std::min(a.offset[axis] + a.shape[axis], b.offset[axis] + b.shape[axis]);
    shared.offset[axis] = std::max(a.offset[axis], b.offset[axis]);
    shared.shape[axis] = std::max<int64_t>(end - shared.offset[axis], 0);
  }
  return shared;
}

void ForEachSharedRun(const Window& a, const Window& b,
                      absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  if (a.size() == 0 || b.size() == 0) return;
  if (a.shape.empty()) {
    visit(0, 0, 1);
    return;
  }
  size_t axis = a.shape.size() - 1;
  int64_t inner_elements = 1;
  for (; axis > 0 && a.offset[axis] == b.offset[axis] && a.shape[axis] == b.shape[axis]; --axis) {
    inner_elements *= a.shape[axis];
  }
  SharedRuns{a, b, axis, inner_elements, visit}.Walk(0, 0, 0);
}

void CopyShared(const Window& from, const void* source, const Window& to, void* destination,
                int64_t element_bytes) {
  ForEachSharedRun(from, to, [&](int64_t read_at, int64_t write_at, int64_t length) {
    std::memcpy(static_cast<std::byte*>(destination) + (write_at * element_bytes),
                static_cast<const std::byte*>(source) + (read_at * element_bytes),
                length * element_bytes);
  });
}

}  // namespace weft
