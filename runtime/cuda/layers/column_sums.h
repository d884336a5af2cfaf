// Where a kernel that sums the columns of some matrices keeps its sums.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace weft::runtime::cuda {

struct ColumnSums {
  static constexpr int kMaxMatrices = 3;

  // Where the first kernel writes. With only one part, that is the totals themselves.
  float* FirstPassTarget(int matrix) const {
    return parts == 1 ? totals[matrix] : partial_sums + (matrix * parts * width);
  }

  int64_t rows;
  int64_t width;
  int64_t parts;  // The blocks that share the rows.
  int matrices;
  float* partial_sums;          // [matrices, parts, width]
  float* totals[kMaxMatrices];  // [width]
};

cudaError_t LaunchMergeColumnSums(cudaStream_t stream, const ColumnSums& sums);

}  // namespace weft::runtime::cuda
