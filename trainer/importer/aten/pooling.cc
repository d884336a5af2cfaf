// Max and average pooling, in one to three dimensions.
#include <optional>
#include <vector>

#include "autograd/ops/convolution.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/images.h"

namespace weft::trainer {
namespace {

Pooling PoolingArguments(AtenCall& c) {
  const Shape window = c.Ints("kernel_size");
  return {window, SlidingArguments(c, window), c.Flag("ceil_mode")};
}

// The output size of an adaptive pool. It comes from the recorded result, since the argument may
// hold None, or one number for all axes.
Shape OutputSize(AtenCall& c, int axes) {
  c.Ignore({"output_size"});
  const Shape shape = c.ResultType().shape;
  return {shape.end() - std::min<int64_t>(axes, std::ssize(shape)), shape.end()};
}

template <int kAxes>
std::vector<Tensor> MaxPooled(AtenCall& c) {
  const Images images(c, kAxes);
  const Maxima maxima = c.Has("output_size")
                            ? AdaptiveMaxPool(images.ForWeft(), OutputSize(c, kAxes))
                            : MaxPool(images.ForWeft(), PoolingArguments(c));
  return {images.ForPyTorch(maxima.values), images.ForPyTorch(maxima.positions)};
}

template <int kAxes>
Tensor AveragePooled(AtenCall& c) {
  if (!IsFloat(c.TypeOf(""))) return c.Refuse("on integers");
  const Images images(c, kAxes);
  if (c.Has("output_size"))
    return images.ForPyTorch(AdaptiveAveragePool(images.ForWeft(), OutputSize(c, kAxes)));
  std::optional<int64_t> divisor;
  if (c.Has("divisor_override")) divisor = c.Int("divisor_override");
  return images.ForPyTorch(AveragePool(images.ForWeft(), PoolingArguments(c),
                                       c.Flag("count_include_pad", true), divisor));
}

const AtenOps kPooling({
    {"max_pool1d max_pool1d_with_indices adaptive_max_pool1d", MaxPooled<1>},
    {"max_pool2d max_pool2d_with_indices adaptive_max_pool2d", MaxPooled<2>},
    {"max_pool3d max_pool3d_with_indices adaptive_max_pool3d", MaxPooled<3>},
    {"avg_pool1d adaptive_avg_pool1d", AveragePooled<1>},
    {"avg_pool2d adaptive_avg_pool2d _adaptive_avg_pool2d", AveragePooled<2>},
    {"avg_pool3d adaptive_avg_pool3d _adaptive_avg_pool3d", AveragePooled<3>},
});

}  // namespace
}  // namespace weft::trainer
