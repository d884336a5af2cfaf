// Ops on signals, images and volumes: convolution, pooling, interpolation and batch norm.
//
// Activations have their channels last: x[batch, positions..., channels], with one to three axes of
// positions. That is the order in which oneDNN and cuDNN are fastest, and it makes each position a
// row, so batch norm fuses with its neighbours as any other norm does. Weights are in PyTorch's
// order, and every function here computes what PyTorch's function of that name does.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"

namespace weft {

// [batch, channels, positions...] to [batch, positions..., channels], and back.
Tensor ChannelsLast(Tensor x);
Tensor ChannelsFirst(Tensor x);

// How a window slides. Each list has a number for each axis of positions, or one for all of them.
struct Sliding {
  Shape stride = {1};
  Shape padding = {0};  // At both ends.
  Shape dilation = {1};
};

// Convolution.

// With weight[outputs, inputs / groups, window...]. Where the windows tile `x` without overlap, as
// a 1 x 1 window or a vision transformer's patches do, this builds a matrix product.
Tensor Convolution(Tensor x, Tensor weight, const Sliding& sliding = {}, int64_t groups = 1);
// The same with a stride of 1, and the padding that keeps the size of `x`.
Tensor SameConvolution(Tensor x, Tensor weight, const Shape& dilation = {1}, int64_t groups = 1);
// With weight[inputs, outputs / groups, window...].
Tensor TransposedConvolution(Tensor x, Tensor weight, const Sliding& sliding = {},
                             int64_t groups = 1, const Shape& output_padding = {0});

// Pooling.

struct Pooling {
  Shape window;
  Sliding sliding;
  // Whether a last window may reach past the padding.
  bool ceil_mode = false;
};

struct Maxima {
  Tensor values;
  // i32: where each value came from, as a row-major index over the axes of positions. It is the
  // first of equal values, or the last NaN.
  Tensor positions;
};

Maxima MaxPool(Tensor x, const Pooling& pooling);
Maxima AdaptiveMaxPool(Tensor x, const Shape& size);
Tensor AveragePool(Tensor x, const Pooling& pooling, bool count_padding = true,
                   std::optional<int64_t> divisor = std::nullopt);
Tensor AdaptiveAveragePool(Tensor x, const Shape& size);

// Resampling, along any one axis.

// One term of a sparse matrix: result[to] += weight * x[from].
struct Tap {
  int64_t to;
  int64_t from;
  double weight = 1;
};
// The result has `size` elements along `axis`. One with no tap is zero.
Tensor Resample(Tensor x, int64_t axis, int64_t size, std::vector<Tap> taps);

struct Interpolation {
  // kNearest rounds the source of a pixel's corner down, and kNearestExact that of its centre.
  enum class Mode : uint8_t { kNearest, kNearestExact, kLinear, kCubic };

  Mode mode = Mode::kNearest;
  bool align_corners = false;
  // When shrinking, widen the filter to cover all of the source.
  bool antialias = false;
  // The new size over the old, where it was given as a factor. Otherwise the sizes give it.
  std::optional<double> scale;
};
// Bilinear interpolation is kLinear along each of two axes.
Tensor Interpolate(Tensor x, int64_t axis, int64_t size, const Interpolation& how);

// Training and evaluation.

// An op with this attribute does something else in evaluation, for which it is set to false.
inline constexpr std::string_view kTraining = "training";
// `in_training`, or in evaluation the other, which has the same type.
Tensor IfTraining(Tensor in_training, Tensor in_evaluation);

// A running mean and variance, f32[channels].
struct RunningStatistics {
  Tensor mean;
  Tensor variance;
};

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  // If false, the running statistics normalise in training too, and stay as they are.
  bool training = true;
};

struct BatchNormResults {
  Tensor y;
  RunningStatistics running;  // The new values, for `Builder::Update`.
  Tensor mean;                // The two statistics that normalised `x`.
  Tensor rstd;
};

// Normalises each channel of x[..., channels] by its mean and variance over the whole batch,
// however that is split among ranks and microbatches. Evaluation uses the running statistics, if
// there are any. Those, the weight and the bias may be absent.
BatchNormResults BatchNorm(Tensor x, Tensor weight, Tensor bias, const RunningStatistics& running,
                           const BatchNormOptions& options = {});

}  // namespace weft

// What references, sharding rules and kernels read from the nodes. They all see three axes of
// positions, the first of which have an extent of 1 if the tensors have fewer.
namespace weft::autograd {

inline constexpr int kPositionAxes = 3;
using Extents = std::array<int64_t, kPositionAxes>;

// A `Sliding` along one axis.
struct SlidingAxis {
  // From a window's first position to just past its last.
  int64_t reach() const { return (window - 1) * dilation + 1; }
  int64_t CountWindows(int64_t extent, bool ceil_mode = false) const;

  int64_t window, stride, padding, dilation;
};
// For tensors with `rank` axes in all. It refuses lists of the wrong length, and bad numbers.
absl::StatusOr<std::vector<SlidingAxis>> SlidingAxes(int rank, const Shape& window,
                                                     const Sliding& sliding);
Sliding SlidingOf(const Node& node);

// A convolution relates three tensors, and each of three ops computes one from the other two:
//
//   convolution(x, weight) -> y
//   convolution_input_grad(y, weight) -> x
//   convolution_weight_grad(y, x) -> weight
enum class ConvolutionTensor : uint8_t { kX, kWeight, kY };

struct ConvolutionShape {
  // At the given shapes of the node's two operands and its result, which may be shards.
  static ConvolutionShape Of(const Node& node, ShapeView first, ShapeView second, ShapeView result);

  // The node's two operands and its result.
  std::array<ConvolutionTensor, 3> tensors;
  int64_t batch;
  int64_t groups;
  int64_t inputs;  // Channels of one group.
  int64_t outputs;
  Extents x, window, y;
  Extents stride, padding, dilation;
};

// Along one axis of a `max_pool` or a `max_pool_grad`: for each position of the result, the first
// operand's positions that it is made from. For the gradient, those are the windows that cover it.
struct PoolAxis {
  struct Span {
    int64_t first;
    int64_t count;
  };

  int64_t extent;  // Of the operand.
  int64_t step;    // Between the positions of one window.
  std::vector<Span> windows;
};
std::array<PoolAxis, kPositionAxes> PoolAxesOf(const Node& node);

// The matrix of a `resample` node: element `to` sums taps[starts[to]] up to taps[starts[to + 1]].
// The operand is [outer, extent, inner].
struct Resampling {
  static Resampling Of(const Node& node, ShapeView operand);

  int64_t size() const { return std::ssize(starts) - 1; }

  int64_t outer, extent, inner;
  std::vector<int64_t> starts;
  std::vector<Tap> taps;
};

}  // namespace weft::autograd
