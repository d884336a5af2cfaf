// An op from outside the core, with its kernel: `repack` turns f32 into bf16, and bf16 into f32.
// Because it states that it `copies`, ZeRO runs it on a parameter's shard and gathers its result.
#include <cstdint>
#include <vector>

#include "autograd/ir/builder.h"
#include "autograd/ir/op.h"
#include "autograd/ir/op_calls.h"
#include "autograd/ops/ops.h"
#include "runtime/cpu/kernel.h"

namespace weft::trainer {
namespace {

const OpRegistration kRepack({
    .name = "repack",
    .min_operands = 1,
    .decompose =
        [](Builder&, const Node&, absl::Span<const Tensor> x) {
          return std::vector{Cast(x[0], x[0].dtype() == DType::kF32 ? DType::kBF16 : DType::kF32)};
        },
    .gradient =
        [](GradientCall& call) {
          call.Give(0, [&] { return call.incoming().builder().Op("repack", {call.incoming()}); });
        },
    .elementwise = true,
    .copies = true,
});

Kernel PrepareRepack(const KernelSetup& setup) {
  const bool narrows = setup.node.result()->dtype() == DType::kBF16;
  return Kernel([narrows, count = setup.result().size()](const KernelCall& call) {
    for (int64_t i = 0; i < count; ++i) {
      if (narrows) {
        call.result<uint16_t>()[i] = FloatToBF16(call.operand(0)[i]);
      } else {
        call.result()[i] = BF16ToFloat(call.operand<uint16_t>(0)[i]);
      }
    }
  });
}

const KernelRegistration kRepackKernel({.op = "repack",
                                        .prepare = PrepareRepack,
                                        .handles_bf16 = true});

}  // namespace
}  // namespace weft::trainer
