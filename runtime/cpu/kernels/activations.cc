#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/activation.h"

namespace weft::runtime {
namespace {

GeluForm FormOf(const Node& node) {
  return node.attr<bool>("approximate") ? GeluForm::kTanh : GeluForm::kErf;
}

Kernel PrepareGelu(const KernelSetup& setup) {
  return Kernel([form = FormOf(setup.node), count = setup.result().size()](const KernelCall& call) {
    Gelu(call.pool, form, count, call.operand(0), call.result());
  });
}

Kernel PrepareGeluGrad(const KernelSetup& setup) {
  return Kernel([form = FormOf(setup.node), count = setup.result().size()](const KernelCall& call) {
    GeluGrad(call.pool, form, count, call.operand(0), call.operand(1), call.result());
  });
}

Kernel PrepareSwiGlu(const KernelSetup& setup) {
  return Kernel([count = setup.result().size()](const KernelCall& call) {
    SwiGlu(call.pool, count, call.operand(0), call.operand(1), call.result());
  });
}

Kernel PrepareSwiGluGrad(const KernelSetup& setup) {
  return Kernel([count = setup.result().size()](const KernelCall& call) {
    SwiGluGrad(call.pool, count, call.operand(0), call.operand(1), call.operand(2), call.result(0),
               call.result(1));
  });
}

const KernelRegistration kGelu({"gelu", PrepareGelu});
const KernelRegistration kGeluGrad({"gelu_grad", PrepareGeluGrad});
const KernelRegistration kSwiGlu({"swiglu", PrepareSwiGlu});
const KernelRegistration kSwiGluGrad({"swiglu_grad", PrepareSwiGluGrad});

}  // namespace
}  // namespace weft::runtime
