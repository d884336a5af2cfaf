// Layers of experts, and the grouped products that they decompose into.
#include "autograd/ops/experts.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/experts.h"
#include "runtime/cpu/math/grouped_gemm.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/routing.h"

namespace weft::runtime {
namespace {

using ExpertOperand = autograd::ExpertOperands;

RoutingShape RoutingShapeOf(const Window& choices, const Window& matrices) {
  return {.tokens = NumElements(ShapeView(choices.shape).first(choices.shape.size() - 1)),
          .picks = choices.shape.back(),
          .experts = {matrices.offset[0], matrices.offset[0] + matrices.shape[0]}};
}

// An operand of a grouped product, which has a row for each choice or one for each token.
class RowsOfChoices {
 public:
  RowsOfChoices(const KernelSetup& setup, int operand)
      : operand_(operand),
        width_(setup.operand(operand).shape.back()),
        dtype_(setup.operand(operand).dtype),
        by_token_(setup.operand(operand).shape.end()[-2] == 1) {}

  int64_t width() const { return width_; }
  ConstIndexedRows In(const KernelCall& call, const RowGroups& groups) const {
    return {{call.operands[operand_], width_, dtype_}, by_token_ ? groups.tokens : groups.choices};
  }

 private:
  int operand_;
  int64_t width_;
  DType dtype_;
  bool by_token_;
};

Kernel PrepareGroupedMatMul(const KernelSetup& setup) {
  const RoutingShape shape = RoutingShapeOf(setup.operand(2), setup.operand(1));
  const RowsOfChoices x(setup, 0);
  const int64_t out = setup.result().shape.back();
  const DType dtype = setup.result().dtype;
  const bool narrow = setup.node.attr<bool>("narrow_b");
  const bool transposed = setup.node.attr<bool>("transpose_b");
  const GroupedGemm gemm(MicrokernelFor(dtype), shape.choices(), std::max(x.width(), out),
                         setup.threads);
  const int64_t gemm_at = Routing::WorkspaceBytes(shape);
  return Kernel(
      [=](const KernelCall& call) {
        const auto* choices = call.operand<int32_t>(2);
        const AnyMatrix y = {call.results[0], out, dtype};
        call.pool.ParallelFor(shape.choices(), RowGrain(out), [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            if (choices[i] < shape.experts.begin || choices[i] >= shape.experts.end)
              std::memset(y.From(i, 0).data, 0, out * SizeOf(dtype));
          }
        });
        const RowGroups groups = Routing(shape, choices, call.workspace).Groups();
        gemm.Multiply(call.pool, groups, x.In(call, groups),
                      {call.operands[1], x.width(), out, transposed, narrow}, {},
                      {y, groups.choices}, call.workspace + gemm_at);
      },
      gemm_at + gemm.workspace_bytes());
}

Kernel PrepareGroupedWeightGrad(const KernelSetup& setup) {
  const RoutingShape shape = RoutingShapeOf(setup.operand(2), setup.result());
  const RowsOfChoices a(setup, 0);
  const RowsOfChoices b(setup, 1);
  const GroupedGemm gemm(MicrokernelFor(setup.operand(0).dtype), shape.choices(),
                         std::max(a.width(), b.width()), setup.threads);
  const int64_t gemm_at = Routing::WorkspaceBytes(shape);
  return Kernel(
      [=, dtype = setup.result().dtype](const KernelCall& call) {
        const RowGroups groups = Routing(shape, call.operand<int32_t>(2), call.workspace).Groups();
        gemm.SumOuterProducts(call.pool, groups, a.In(call, groups), b.In(call, groups),
                              {call.operand<void>(3), b.width(), dtype},
                              {call.results[0], b.width(), dtype}, call.workspace + gemm_at);
      },
      gemm_at + gemm.workspace_bytes());
}

GatedExperts GatedExpertsOf(const KernelSetup& setup) {
  const ShardType& gate = setup.operand(ExpertOperand::kGate);
  const auto narrow = [&](int matrix) { return setup.operand(matrix).dtype == DType::kBF16; };
  return GatedExperts(MicrokernelFor(setup.operand(ExpertOperand::kTokens).dtype),
                      {.routing = RoutingShapeOf(setup.operand(ExpertOperand::kChoices), gate),
                       .width = gate.shape[2],
                       .hidden = gate.shape[1],
                       .capacity = autograd::CacheRows(setup.node),
                       .narrow_gate = narrow(ExpertOperand::kGate),
                       .narrow_up = narrow(ExpertOperand::kUp),
                       .narrow_down = narrow(ExpertOperand::kDown)},
                      setup.threads);
}

ExpertsOperands ExpertsOperandsOf(const KernelCall& call) {
  return {.x = call.operands[ExpertOperand::kTokens],
          .choices = call.operand<int32_t>(ExpertOperand::kChoices),
          .weights = call.operand(ExpertOperand::kWeights),
          .gate = call.operands[ExpertOperand::kGate],
          .up = call.operands[ExpertOperand::kUp],
          .down = call.operands[ExpertOperand::kDown],
          .dy = call.operand<void>(ExpertOperand::kIncoming)};
}

void* CacheResult(const KernelCall& call, size_t index) {
  return index < call.results.size() ? call.results[index] : nullptr;
}

Kernel PrepareExperts(const KernelSetup& setup) {
  const GatedExperts layer = GatedExpertsOf(setup);
  return Kernel(
      [=](const KernelCall& call) {
        layer.Forward(call.pool, ExpertsOperandsOf(call), call.results[0], CacheResult(call, 1),
                      CacheResult(call, 2), call.workspace);
      },
      layer.WorkspaceBytes());
}

Kernel PrepareExpertsInputGrad(const KernelSetup& setup) {
  const GatedExperts layer = GatedExpertsOf(setup);
  return Kernel(
      [=](const KernelCall& call) {
        layer.InputGrad(call.pool, ExpertsOperandsOf(call),
                        {.g = call.operand<void>(ExpertOperand::kFirstCache),
                         .u = call.operand<void>(ExpertOperand::kFirstCache + 1),
                         .dx = call.results[0],
                         .dweights = call.result(1),
                         .dg = CacheResult(call, 2),
                         .du = CacheResult(call, 3),
                         .h = CacheResult(call, 4)},
                        call.workspace);
      },
      layer.WorkspaceBytes());
}

Kernel PrepareExpertsWeightGrad(const KernelSetup& setup) {
  const GatedExperts layer = GatedExpertsOf(setup);
  const auto of =
      static_cast<ExpertMatrix>(autograd::DifferentiatedMatrix(setup.node) - ExpertOperand::kGate);
  const bool cached = autograd::CacheRows(setup.node) > 0;
  const DType dtype = setup.result().dtype;
  return Kernel(
      [=](const KernelCall& call) {
        layer.WeightGrad(
            call.pool, ExpertsOperandsOf(call),
            {.of = of,
             .cache = cached ? call.operands[ExpertOperand::kFirstCache] : nullptr,
             .addend = call.operand<void>(ExpertOperand::kFirstCache + (cached ? 1 : 0)),
             .result = call.results[0],
             .result_dtype = dtype},
            call.workspace);
      },
      layer.WeightGradWorkspaceBytes(dtype));
}

KernelRegistration RegisterGrouped(const char* op, Kernel (*prepare)(const KernelSetup&)) {
  return KernelRegistration({.op = op, .prepare = prepare, .handles_bf16 = true});
}

const std::array kGroupedProducts = {
    RegisterGrouped("grouped_matmul", PrepareGroupedMatMul),
    RegisterGrouped("grouped_matmul_weight_grad", PrepareGroupedWeightGrad),
    RegisterGrouped("grouped_matmul_weight_grad_add", PrepareGroupedWeightGrad),
    RegisterGrouped("experts", PrepareExperts),
    RegisterGrouped("experts_input_grad", PrepareExpertsInputGrad),
    RegisterGrouped("experts_weight_grad", PrepareExpertsWeightGrad),
    RegisterGrouped("experts_weight_grad_add", PrepareExpertsWeightGrad),
};

}  // namespace
}  // namespace weft::runtime
