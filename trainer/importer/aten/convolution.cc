// Convolutions, plain and transposed.
#include "autograd/ops/convolution.h"

#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/images.h"

namespace weft::trainer {
namespace {

Tensor Convolved(AtenCall& c, bool transposed) {
  c.Ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  const Tensor weight = c.Float("weight");
  const Images images(c, weight.rank() - 2);
  const Tensor x = images.ForWeft();
  const Sliding sliding = SlidingArguments(c, {1});
  const int64_t groups = c.Int("groups", 1);
  const Shape output_padding = c.Ints("output_padding", {0});
  const Tensor y = transposed ? TransposedConvolution(x, weight, sliding, groups, output_padding)
                   : c.Text("padding", "") == "same"
                       ? SameConvolution(x, weight, sliding.dilation, groups)
                       : Convolution(x, weight, sliding, groups);
  return images.ForPyTorch(c.Has("bias") ? y + c.Float("bias") : y);
}

const AtenOps kConvolutions({
    {"conv1d conv2d conv3d convolution _convolution _convolution_mode",
     [](AtenCall& c) { return Convolved(c, c.Flag("transposed")); }},
    {"conv_transpose1d conv_transpose2d conv_transpose3d",
     [](AtenCall& c) { return Convolved(c, /*transposed=*/true); }},
});

}  // namespace
}  // namespace weft::trainer
