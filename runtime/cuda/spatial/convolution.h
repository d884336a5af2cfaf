// Convolution without cuDNN: a thread sums one element of the result, in a fixed order. That is
// slow, and is only for a host that lacks cuDNN or a shape that it declines.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <compare>
#include <cstdint>

#include "runtime/cuda/device/types.h"

namespace weft::runtime::cuda {

using Extents = std::array<int64_t, 3>;

// In the order of ConvolutionTensor, so that static_cast converts.
enum class ConvolutionPart : uint8_t { kX, kWeight, kY };

// As ConvolutionShape has it, in autograd/ops/convolution.h.
struct ConvolutionProblem {
  static constexpr int64_t Count(const Extents& e) { return e[0] * e[1] * e[2]; }

  constexpr int64_t Elements(ConvolutionPart part) const {
    if (part == ConvolutionPart::kX) return batch * Count(x) * groups * inputs;
    if (part == ConvolutionPart::kY) return batch * Count(y) * groups * outputs;
    return groups * outputs * inputs * Count(window);
  }

  auto operator<=>(const ConvolutionProblem&) const = default;

  ConvolutionPart result;
  Element element;  // Of the two operands.
  bool tf32;
  int64_t batch, groups, inputs, outputs;
  Extents x, window, y;
  Extents stride, padding, dilation;
};

// The result is one of these, and the others are only read.
struct ConvolutionTensors {
  void* x;
  void* weight;
  void* y;
};

cudaError_t LaunchConvolution(cudaStream_t stream, const ConvolutionProblem& problem,
                              const ConvolutionTensors& tensors, Element result_element);

// Swaps the last two axes of from[count, rows, columns], and converts its type. That takes a weight
// between its own order and cuDNN's.
cudaError_t LaunchSwapAxes(cudaStream_t stream, int64_t count, int64_t rows, int64_t columns,
                           const void* from, Element from_element, void* to, Element to_element);

}  // namespace weft::runtime::cuda
