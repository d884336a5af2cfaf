// Moves and combines parts of tensors, for the ops that copy and for collectives. Addresses need
// only the alignment of an element, and empty work launches nothing.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"
#include "runtime/cuda/general/walk.h"

namespace weft::runtime::cuda {

// A box of elements in two arrays.
struct BoxCopy {
  Walk<2> walk;  // Over the source and the destination.
  int64_t from_first;
  int64_t to_first;
  int64_t element_bytes;
};

// The two arrays do not overlap.
cudaError_t LaunchBoxCopy(cudaStream_t stream, const BoxCopy& copy, const void* source,
                          void* destination);

// In the order of Reduction, so that static_cast converts.
enum class Combiner : uint8_t { kSum, kMax, kMin, kLogSumExp };

// Folds `parts` (at least one) arrays of `count` elements, which lie end to end in `in`, from the
// first to the last, as a Channel reduces. `out` may be one of the parts.
cudaError_t LaunchFold(cudaStream_t stream, Element element, Combiner combiner, int64_t parts,
                       int64_t count, const void* in, void* out);

}  // namespace weft::runtime::cuda
