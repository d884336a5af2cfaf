#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/fills.h"

namespace weft::runtime::cuda {
namespace {

constexpr int64_t kWordBytes = sizeof(uint4);

__global__ void __launch_bounds__(kBlockThreads) Fill(uint32_t pattern, int64_t bytes, void* out) {
  const int64_t words = bytes / kWordBytes;
  for (int64_t i = FirstItem(); i < words; i += ItemStride()) {
    static_cast<uint4*>(out)[i] = {pattern, pattern, pattern, pattern};
  }
  const int64_t tail = (words * kWordBytes) + FirstItem();
  if (tail < bytes) static_cast<uint8_t*>(out)[tail] = pattern >> (tail % 4 * 8);
}

__global__ void __launch_bounds__(kBlockThreads) Iota(int64_t first, int64_t count, int32_t* out) {
  for (int64_t i = FirstItem(); i < count; i += ItemStride()) {
    out[i] = static_cast<int32_t>(first + i);
  }
}

}  // namespace

cudaError_t LaunchFill(cudaStream_t stream, uint32_t pattern, int64_t bytes, void* out) {
  return Launch(Fill, ThreadForEach(bytes / kWordBytes), stream, pattern, bytes, out);
}

cudaError_t LaunchIota(cudaStream_t stream, int64_t first, int64_t count, int32_t* out) {
  return Launch(Iota, ThreadForEach(count), stream, first, count, out);
}

}  // namespace weft::runtime::cuda
