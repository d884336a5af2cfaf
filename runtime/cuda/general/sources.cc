// Ops whose elements depend on where in the whole tensor they lie.
#include <vector>

#include "autograd/ops/shapes.h"
#include "runtime/cuda/general/binding.h"
#include "runtime/cuda/general/fills.h"

namespace weft::runtime::cuda {
namespace {

Kernel PrepareConstant(const BoundNode& bound) {
  const auto& values = bound.node.attr<std::vector<double>>("values");
  const ShardType& out = bound.result();
  if (values.size() == 1) return Filling(out, values[0]);
  const int64_t bytes = out.size() * out.element_bytes();
  Kernel kernel = {[bytes](const KernelCall& call) {
    return ToStatus(cudaMemcpyAsync(call.result(), call.constants, bytes, cudaMemcpyDeviceToDevice,
                                    call.stream));
  }};
  kernel.constants.resize(bytes);
  ForEachGlobalIndex(out, bound.node.result()->shape(), [&](int64_t element, int64_t global) {
    WriteElement(out.dtype, values[global], kernel.constants.data(), element);
  });
  return kernel;
}

Kernel PrepareIota(const BoundNode& bound) {
  return {
      [first = bound.result().offset[0], count = bound.result().size()](const KernelCall& call) {
        return ToStatus(LaunchIota(call.stream, first, count, call.result<int32_t>()));
      }};
}

const KernelRegistration kConstant({"constant", PrepareConstant});
const KernelRegistration kIota({"iota", PrepareIota});

}  // namespace
}  // namespace weft::runtime::cuda
