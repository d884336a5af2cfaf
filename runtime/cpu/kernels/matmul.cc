#include "autograd/ops/shapes.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/gemm.h"

namespace weft::runtime {
namespace {

Kernel PrepareMatMul(const KernelSetup& setup) {
  const ProductShape groups =
      ProductShapeOf(setup.node, setup.operand(0).shape, setup.operand(1).shape);
  const GemmShape shape = {.batch = NumElements(groups.batch),
                           .m = NumElements(groups.m),
                           .n = NumElements(groups.n),
                           .k = NumElements(groups.k),
                           .transpose_a = setup.node.attr<bool>("transpose_a"),
                           .transpose_b = setup.node.attr<bool>("transpose_b")};
  // With a single row, a bias counts as a matrix, since the result may then overwrite it.
  const bool bias = setup.operands.size() > 2 && setup.operand(2).size() != setup.result().size();
  return Kernel(
      [=](const KernelCall& call) {
        Gemm(call.pool, shape, call.operand(0), call.operand(1),
             {.data = call.operand(2), .is_row = bias}, call.result(), call.workspace);
      },
      GemmWorkspaceBytes(shape, setup.threads));
}

const KernelRegistration kMatMul({"matmul", PrepareMatMul});
const KernelRegistration kMatMulAdd({"matmul_add", PrepareMatMul});

}  // namespace
}  // namespace weft::runtime
