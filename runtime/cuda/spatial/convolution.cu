#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/spatial/convolution.h"

namespace weft::runtime::cuda {
namespace {

// A place in the window joins a row of y to a row of x. These give one from the other, or -1 if
// there is none. A row is the channels of one position of one image.

__device__ __forceinline__ int64_t RowOfX(const ConvolutionProblem& p, int64_t row, int64_t place) {
  int64_t found = 0;
  int64_t step = 1;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t at = row % p.y[axis] * p.stride[axis] - p.padding[axis] +
                       place % p.window[axis] * p.dilation[axis];
    if (at < 0 || at >= p.x[axis]) return -1;
    found += at * step;
    step *= p.x[axis];
    row /= p.y[axis];
    place /= p.window[axis];
  }
  return found + row * step;
}

__device__ __forceinline__ int64_t RowOfY(const ConvolutionProblem& p, int64_t row, int64_t place) {
  int64_t found = 0;
  int64_t step = 1;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t start =
        row % p.x[axis] + p.padding[axis] - place % p.window[axis] * p.dilation[axis];
    const int64_t at = start / p.stride[axis];
    if (start < 0 || at * p.stride[axis] != start || at >= p.y[axis]) return -1;
    found += at * step;
    step *= p.y[axis];
    row /= p.x[axis];
    place /= p.window[axis];
  }
  return found + row * step;
}

// Computes y from x, or x from y.
template <bool kForward>
__global__ void __launch_bounds__(kBlockThreads)
    SumOverWindow(ConvolutionProblem p, const void* operand, const void* weight, void* result,
                  Element result_element) {
  const int64_t places = ConvolutionProblem::Count(p.window);
  const int64_t made = kForward ? p.outputs : p.inputs;
  const int64_t read = kForward ? p.inputs : p.outputs;
  for (int64_t i = FirstItem(); i < p.Elements(p.result); i += ItemStride()) {
    const int64_t own = i % made;
    const int64_t group = i / made % p.groups;
    const int64_t row = i / made / p.groups;
    float sum = 0;
    for (int64_t place = 0; place < places; ++place) {
      const int64_t from = kForward ? RowOfX(p, row, place) : RowOfY(p, row, place);
      for (int64_t other = 0; from >= 0 && other < read; ++other) {
        const int64_t output = group * p.outputs + (kForward ? own : other);
        const int64_t input = kForward ? other : own;
        sum += LoadFloat(operand, p.element, (from * p.groups + group) * read + other) *
               LoadFloat(weight, p.element, (output * p.inputs + input) * places + place);
      }
    }
    Store(result, result_element, i, sum);
  }
}

// Computes the weight. Its sums are long, so they are kept in double.
__global__ void __launch_bounds__(kBlockThreads)
    SumOverRows(ConvolutionProblem p, ConvolutionTensors tensors, Element result_element) {
  const int64_t places = ConvolutionProblem::Count(p.window);
  for (int64_t i = FirstItem(); i < p.Elements(p.result); i += ItemStride()) {
    const int64_t output = i / places / p.inputs;
    const int64_t input = output / p.outputs * p.inputs + i / places % p.inputs;
    double sum = 0;
    for (int64_t row = 0; row < p.batch * ConvolutionProblem::Count(p.y); ++row) {
      const int64_t from = RowOfX(p, row, i % places);
      if (from < 0) continue;
      sum += LoadFloat(tensors.y, p.element, row * p.groups * p.outputs + output) *
             LoadFloat(tensors.x, p.element, from * p.groups * p.inputs + input);
    }
    Store(tensors.weight, result_element, i, static_cast<float>(sum));
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    SwapAxes(int64_t size, int64_t rows, int64_t columns, const void* from, Element from_element,
             void* to, Element to_element) {
  for (int64_t i = FirstItem(); i < size; i += ItemStride()) {
    const int64_t within = i % (rows * columns);
    const int64_t source = i - within + within % rows * columns + within / rows;
    Store(to, to_element, i, LoadFloat(from, from_element, source));
  }
}

}  // namespace

cudaError_t LaunchConvolution(cudaStream_t stream, const ConvolutionProblem& problem,
                              const ConvolutionTensors& tensors, Element result_element) {
  const LaunchShape shape = ThreadForEach(problem.Elements(problem.result));
  const auto [x, weight, y] = tensors;
  if (problem.result == ConvolutionPart::kWeight)
    return Launch(SumOverRows, shape, stream, problem, tensors, result_element);
  return problem.result == ConvolutionPart::kY
             ? Launch(SumOverWindow<true>, shape, stream, problem, x, weight, y, result_element)
             : Launch(SumOverWindow<false>, shape, stream, problem, y, weight, x, result_element);
}

cudaError_t LaunchSwapAxes(cudaStream_t stream, int64_t count, int64_t rows, int64_t columns,
                           const void* from, Element from_element, void* to, Element to_element) {
  const int64_t size = count * rows * columns;
  return Launch(SwapAxes, ThreadForEach(size), stream, size, rows, columns, from, from_element, to,
                to_element);
}

}  // namespace weft::runtime::cuda
