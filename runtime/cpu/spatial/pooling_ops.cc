// The kernels of max pooling and resampling.
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/spatial/pooling.h"

namespace weft::runtime {
namespace {

// Shares out the rows of the result, which are `width` long, as calls of body(call, rows, operand,
// result).
template <typename Body>
Kernel ByRows(const KernelSetup& setup, int64_t width, Body body) {
  return Kernel(
      [=, size = setup.result().size(), dtype = setup.result().dtype](const KernelCall& call) {
        call.pool.ParallelFor(size / width, RowGrain(width), [&](int64_t begin, int64_t end) {
          body(call, {begin, end}, {dtype, call.operands[0]}, {dtype, call.results[0]});
        });
      });
}

Kernel PrepareMaxPool(const KernelSetup& setup) {
  const PoolWalk walk = {autograd::PoolAxesOf(setup.node), setup.result().shape.back()};
  return ByRows(setup, walk.channels,
                [walk](const KernelCall& call, Range rows, ConstFloatPointer x, FloatPointer y) {
                  MaxPoolRows(walk, rows, x, y, call.result<int32_t>(1));
                });
}

Kernel PrepareMaxPoolGrad(const KernelSetup& setup) {
  const PoolWalk walk = {autograd::PoolAxesOf(setup.node), setup.result().shape.back()};
  return ByRows(setup, walk.channels,
                [walk](const KernelCall& call, Range rows, ConstFloatPointer dy, FloatPointer dx) {
                  MaxPoolGradRows(walk, rows, dy, call.operand<int32_t>(1), dx);
                });
}

Kernel PrepareResample(const KernelSetup& setup) {
  const auto matrix = autograd::Resampling::Of(setup.node, setup.operand(0).shape);
  return ByRows(setup, matrix.inner,
                [matrix](const KernelCall&, Range rows, ConstFloatPointer x, FloatPointer y) {
                  ResampleRows(matrix, rows, x, y);
                });
}

const KernelRegistration kMaxPool({.op = "max_pool",
                                   .prepare = PrepareMaxPool,
                                   .handles_bf16 = true});
const KernelRegistration kMaxPoolGrad({.op = "max_pool_grad",
                                       .prepare = PrepareMaxPoolGrad,
                                       .handles_bf16 = true});
const KernelRegistration kResample({.op = "resample",
                                    .prepare = PrepareResample,
                                    .handles_bf16 = true});

}  // namespace
}  // namespace weft::runtime
