// Grouped products over the rows of a round. Sums are float32, in an order that depends only on
// the choices.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"
#include "runtime/cuda/experts/routing.h"

namespace weft::runtime::cuda::experts {

// A vector for each row of a round: that of `data` which `index` names, or else the row's own.
struct Rows {
  const void* data;
  const int32_t* index = nullptr;
};

// Multiplies each row by its expert's matrix.
struct RowProduct {
  struct Term {
    Rows rows;
    const void* matrices;  // [experts, in, out], or [experts, out, in] if `transposed`.
    void* result;
  };
  enum class Second : uint8_t { kAbsent, kApart, kAddedToFirst };

  Element element;
  bool tensor_cores;  // Needs bfloat16, and `in` and `out` of whole packs.
  int in, out;
  bool transposed;
  Term first;
  Term second = {};
  Second second_is = Second::kAbsent;
  const int32_t* result_index = nullptr;  // As in Rows.
};

cudaError_t LaunchRowProduct(cudaStream_t stream, const Round& round, const RowProduct& product);

// For each expert, sums the outer products of its rows of `left` and `right`.
struct OuterProduct {
  Element element;
  bool tensor_cores;
  int height, width;
  Rows left, right;
  Element result_element;
  const void* addend;  // May be null, or the result.
  void* result;        // [experts, height, width]
};

cudaError_t LaunchOuterProduct(cudaStream_t stream, const Round& round,
                               const OuterProduct& product);

}  // namespace weft::runtime::cuda::experts
