// Kernels that fill an array without reading any.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace weft::runtime::cuda {

// Repeats the four bytes of `pattern`, the lowest first. `out` is aligned to 16 bytes.
cudaError_t LaunchFill(cudaStream_t stream, uint32_t pattern, int64_t bytes, void* out);

cudaError_t LaunchIota(cudaStream_t stream, int64_t first, int64_t count, int32_t* out);

}  // namespace weft::runtime::cuda
