// Each norm op sees its operands as [rows, width]: a statistic has the rows, a weight the width.
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/norm.h"

namespace weft::runtime {
namespace {

float EpsilonOf(const Node& node) { return static_cast<float>(node.attr<double>("eps")); }

Kernel PrepareRmsNorm(const KernelSetup& setup) {
  return Kernel([rows = setup.result(1).size(), width = setup.operand(1).size(),
                 epsilon = EpsilonOf(setup.node)](const KernelCall& call) {
    RmsNorm(call.pool, rows, width, call.operand(0), call.operand(1), epsilon, call.result(0),
            call.result(1));
  });
}

Kernel PrepareLayerNorm(const KernelSetup& setup) {
  return Kernel([rows = setup.result(1).size(), width = setup.operand(1).size(),
                 epsilon = EpsilonOf(setup.node)](const KernelCall& call) {
    LayerNorm(call.pool, rows, width, call.operand(0), call.operand(1), call.operand(2), epsilon,
              call.result(0), call.result(1), call.result(2));
  });
}

Kernel PrepareRmsNormGrad(const KernelSetup& setup) {
  return Kernel(
      [rows = setup.operand(2).size(), width = setup.operand(3).size()](const KernelCall& call) {
        RmsNormInputGrad(call.pool, rows, width, call.operand(0), call.operand(1),
                         /*weight=*/call.operand(3),
                         /*rstd=*/call.operand(2), /*addend=*/call.operand(4), call.result());
      });
}

Kernel PrepareLayerNormGrad(const KernelSetup& setup) {
  return Kernel(
      [rows = setup.operand(2).size(), width = setup.operand(4).size()](const KernelCall& call) {
        LayerNormInputGrad(call.pool, rows, width, call.operand(0), call.operand(1),
                           /*weight=*/call.operand(4),
                           /*mean=*/call.operand(2), /*rstd=*/call.operand(3),
                           /*addend=*/call.operand(5), call.result());
      });
}

Kernel PrepareRmsNormWeightGrad(const KernelSetup& setup) {
  const int64_t width = setup.result().size();
  return Kernel(
      [rows = setup.operand(2).size(), width](const KernelCall& call) {
        RmsNormWeightGrad(call.pool, rows, width, call.operand(0), call.operand(1), call.operand(2),
                          /*addend=*/nullptr, call.result(), call.workspace);
      },
      ColumnSumsWorkspaceBytes(width, setup.threads));
}

Kernel PrepareLayerNormWeightGrad(const KernelSetup& setup) {
  const int64_t width = setup.result().size();
  return Kernel(
      [rows = setup.operand(2).size(), width](const KernelCall& call) {
        LayerNormWeightGrad(call.pool, rows, width, call.operand(0), call.operand(1),
                            call.operand(2), call.operand(3), /*addend=*/nullptr, call.result(),
                            call.workspace);
      },
      ColumnSumsWorkspaceBytes(width, setup.threads));
}

const KernelRegistration kRmsNorm({"rms_norm", PrepareRmsNorm});
const KernelRegistration kRmsNormGrad({"rms_norm_grad", PrepareRmsNormGrad});
const KernelRegistration kRmsNormGradAdd({"rms_norm_grad_add", PrepareRmsNormGrad});
const KernelRegistration kRmsNormWeightGrad({"rms_norm_weight_grad", PrepareRmsNormWeightGrad});
const KernelRegistration kLayerNorm({"layer_norm", PrepareLayerNorm});
const KernelRegistration kLayerNormGrad({"layer_norm_grad", PrepareLayerNormGrad});
const KernelRegistration kLayerNormGradAdd({"layer_norm_grad_add", PrepareLayerNormGrad});
const KernelRegistration kLayerNormWeightGrad({"layer_norm_weight_grad",
                                               PrepareLayerNormWeightGrad});

}  // namespace
}  // namespace weft::runtime
