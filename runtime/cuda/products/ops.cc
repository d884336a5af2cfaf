#include <memory>

#include "runtime/cuda/kernel.h"
#include "runtime/cuda/products/product.h"

namespace weft::cuda {
namespace {

Kernel PrepareMatMul(const BoundNode& bound) {
  const auto product = std::make_shared<DeviceProduct>(
      ProductProblemOf(bound.node, bound.operand(0).shape, bound.operand(1).shape,
                       bound.operands.size() > 2 ? bound.operand(2).size() : 0));
  return {.run = [product](const KernelCall& call) { return product->Run(call); },
          .workspace_bytes = product->workspace_bytes(),
          .load = [product](const KernelCall& call) { return product->Load(call); }};
}

const KernelRegistration kMatMul({.op = "matmul", .prepare = PrepareMatMul, .name = "cublaslt"});
const KernelRegistration kMatMulAdd({.op = "matmul_add",
                                     .prepare = PrepareMatMul,
                                     .name = "cublaslt"});

}  // namespace
}  // namespace weft::cuda
