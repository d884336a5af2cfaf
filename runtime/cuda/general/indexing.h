// Gather, scatter, running sums and sorting. None uses atomics, so each repeats to the bit.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"
#include "runtime/cuda/general/parts.h"
#include "runtime/cuda/general/walk.h"

namespace weft::runtime::cuda {

// The part of the indexed axis that this rank holds.
struct HeldRange {
  // An index's place in it, or `length` if it has none.
  constexpr int64_t PlaceOf(int32_t index) const {
    return index >= first && index - first < length ? index - first : length;
  }

  int64_t first;
  int64_t length;
};

struct GatherWork {
  Walk<2> walk;  // From each result to its index, and to the start of its line in the operand.
  HeldRange held;
  int64_t stride;  // Along such a line.
  int64_t element_bytes;
};

cudaError_t LaunchGather(cudaStream_t stream, const GatherWork& work, const void* operand,
                         const int32_t* indices, void* result);

// A scatter without atomics. The indices that could select the same result element form a *list*.
// Each list is sorted, and each result element then searches its list for its own updates. Elements
// along an axis over which the indices are broadcast share a list.
struct ScatterWork {
  int64_t WorkspaceBytes() const { return 2 * lists.size() * sources.size() * sizeof(uint64_t); }

  Combiner combiner;
  Element element;
  HeldRange held;
  Walk<1> lists;    // Gives the offset of each list's first index.
  Walk<2> sources;  // Walks along one list, in the indices and in the updates. It is not empty.
  // Gives each result element's list, its first update, and its position along the axis.
  Walk<3> results;
};

cudaError_t LaunchScatter(cudaStream_t stream, const ScatterWork& work, const void* updates,
                          const int32_t* indices, void* result, void* workspace);

// An array's lines along one axis.
struct Lines {
  // The row-major index of element `position` of a line, in an array whose lines have `extent`
  // elements.
  constexpr int64_t At(int64_t line, int64_t position, int64_t extent) const {
    const int64_t outer = inner.Divide(line);
    return ((outer * (extent - 1) + position) * inner.value()) + line;
  }

  int64_t count;
  int64_t length;
  Divisor inner;  // The stride along a line.
  Element element;
};

// `result` may be `operand`.
cudaError_t LaunchCumSum(cudaStream_t stream, const Lines& lines, bool reverse, const void* operand,
                         void* result);

struct SortWork {
  // A small top-k finds its picks one by one, without sorting.
  bool searches() const { return picks <= 8; }
  int64_t WorkspaceBytes() const {
    return searches() ? 0 : 2 * lines.count * lines.length * sizeof(uint64_t);
  }

  Lines lines;
  int64_t picks;
  bool descending;
};

cudaError_t LaunchArgSort(cudaStream_t stream, const SortWork& work, const void* operand,
                          int32_t* result, void* workspace);

}  // namespace weft::runtime::cuda
