// Box copies, in the widest words that the box and the two addresses allow.
#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/parts.h"

namespace weft::runtime::cuda {
namespace {

// `words` visits each word of the box, but gives its offsets in elements.
template <typename Word>
__global__ void __launch_bounds__(kBlockThreads)
    CopyWords(Walk<2> words, int64_t element_bytes, const char* __restrict__ from,
              char* __restrict__ to) {
  for (int64_t i = FirstItem(); i < words.size(); i += ItemStride()) {
    const auto at = words[i];
    *reinterpret_cast<Word*>(to + (at[1] * element_bytes)) =
        *reinterpret_cast<const Word*>(from + (at[0] * element_bytes));
  }
}

int64_t WidestWordBytes(const BoxCopy& copy, const char* from, const char* to) {
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  for (int64_t bytes = sizeof(uint4); bytes > copy.element_bytes; bytes /= 2) {
    const int64_t width = bytes / copy.element_bytes;
    if (addresses % bytes == 0 && copy.walk.HasGroupsOf(width, 0) &&
        copy.walk.HasGroupsOf(width, 1)) {
      return bytes;
    }
  }
  return copy.element_bytes;
}

}  // namespace

cudaError_t LaunchBoxCopy(cudaStream_t stream, const BoxCopy& copy, const void* source,
                          void* destination) {
  if (copy.walk.size() == 0) return cudaSuccess;
  const char* from = static_cast<const char*>(source) + (copy.from_first * copy.element_bytes);
  char* to = static_cast<char*>(destination) + (copy.to_first * copy.element_bytes);
  if (copy.walk.flat() && copy.walk.inner_stride(0) == 1 && copy.walk.inner_stride(1) == 1) {
    return cudaMemcpyAsync(to, from, copy.walk.size() * copy.element_bytes,
                           cudaMemcpyDeviceToDevice, stream);
  }
  const int64_t bytes = WidestWordBytes(copy, from, to);
  const Walk<2> words = copy.walk.InGroupsOf(bytes / copy.element_bytes);
  const auto kernel = bytes == 16  ? CopyWords<uint4>
                      : bytes == 8 ? CopyWords<uint64_t>
                      : bytes == 4 ? CopyWords<uint32_t>
                      : bytes == 2 ? CopyWords<uint16_t>
                                   : CopyWords<uint8_t>;
  return Launch(kernel, ThreadForEach(words.size()), stream, words, copy.element_bytes, from, to);
}

}  // namespace weft::runtime::cuda
