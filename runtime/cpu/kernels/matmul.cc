#include "runtime/cpu/kernels/matmul.h"

#include "autograd/ops/shapes.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/gemm.h"
#include "runtime/cpu/math/microkernel.h"

namespace weft::runtime {
namespace {

Kernel PrepareMatMul(const KernelSetup& setup) {
  const GemmShape shape = GemmShapeOf(setup.node, setup.operand(0), setup.operand(1));
  // With a single row, a bias has the result's size. It is then treated as a matrix addend, since
  // the result may overwrite it.
  const bool bias = setup.operands.size() > 2 && setup.operand(2).size() != setup.result().size();
  const DType addend_dtype = setup.operands.back().dtype;
  const Gemm gemm(MicrokernelFor(setup.operand(0).dtype), {shape}, setup.result().dtype,
                  setup.threads);
  return Kernel(
      [=](const KernelCall& call) {
        const GemmAddend addend = {call.operand<void>(2), addend_dtype, bias};
        gemm.Run(call.pool, call.operands[0], {{call.operands[1], addend, call.results[0]}},
                 call.workspace);
      },
      gemm.workspace_bytes());
}

const KernelRegistration kMatMul({.op = "matmul", .prepare = PrepareMatMul, .handles_bf16 = true});
const KernelRegistration kMatMulAdd({.op = "matmul_add",
                                     .prepare = PrepareMatMul,
                                     .handles_bf16 = true});

}  // namespace

GemmShape GemmShapeOf(const Node& product, const ShardType& a, const ShardType& b) {
  const ProductShape groups = ProductShapeOf(product, a.shape, b.shape);
  return {.batch = NumElements(groups.batch),
          .m = NumElements(groups.m),
          .n = NumElements(groups.n),
          .k = NumElements(groups.k),
          .transpose_a = product.attr<bool>("transpose_a"),
          .transpose_b = product.attr<bool>("transpose_b"),
          .narrow_b = product.attr<bool>("narrow_b")};
}

}  // namespace weft::runtime
