// The grouped product and its gradient for the matrices. They read and write each row where it
// lies, so one round takes all the choices.
#include <array>

#include "autograd/base/status.h"
#include "runtime/cuda/choice/experts_choice.h"
#include "runtime/cuda/experts/products.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda::experts {
namespace {

constexpr int kChoices = 2;

RoutingShape GroupedRouting(const BoundNode& op, const ShardType& matrices) {
  const ShapeView choices = op.operand(kChoices).shape;
  return {NumElements(choices.first(choices.size() - 1)), choices.back(), matrices.offset[0],
          matrices.shape[0]};
}

// An operand with a vector for each choice, or one for all the choices of a token.
class RowOperand {
 public:
  RowOperand(const BoundNode& op, int operand)
      : operand_(operand),
        width_(static_cast<int>(op.operand(operand).shape.back())),
        shared_(op.operand(operand).shape.end()[-2] == 1) {}

  int width() const { return width_; }
  Rows In(const KernelCall& call, const Round& round) const {
    return {call.operand(operand_), shared_ ? round.tokens : round.choices};
  }

 private:
  int operand_;
  int width_;
  bool shared_;
};

// Calls `launch(call, round)` once the choices are sorted.
template <typename Launcher>
Kernel InOneRound(const RoutingShape& shape, const Launcher& launch) {
  return {.run = [=](const KernelCall& call) -> absl::Status {
            const Routing routing(shape, call.operand<int32_t>(kChoices), call.workspace);
            WEFT_RETURN_IF_ERROR(ToStatus(LaunchSortChoices(call.stream, routing)));
            return ToStatus(launch(call, Round(routing, 0, shape.choices())));
          },
          .workspace_bytes = shape.WorkspaceBytes()};
}

Kernel PrepareGroupedMatMul(const BoundNode& op) {
  const RowOperand x(op, 0);
  const ShardType& y = op.result();
  const int out = static_cast<int>(y.shape.back());
  const RowProduct form = {.element = ElementOf(y),
                           .tensor_cores = WhyNotOnTensorCores(y.dtype, x.width(), out).empty(),
                           .in = x.width(),
                           .out = out,
                           .transposed = op.node.attr<bool>("transpose_b")};
  const size_t bytes = y.size() * y.element_bytes();
  return InOneRound(
      GroupedRouting(op, op.operand(1)), [=](const KernelCall& call, const Round& round) {
        RowProduct product = form;
        product.first = {x.In(call, round), call.operand(1), call.result()};
        product.result_index = round.choices;
        // Zero the result first, since no row is written for a choice of another rank's expert.
        const cudaError_t error = cudaMemsetAsync(call.result(), 0, bytes, call.stream);
        return error != cudaSuccess ? error : LaunchRowProduct(call.stream, round, product);
      });
}

Kernel PrepareGroupedWeightGrad(const BoundNode& op) {
  const RowOperand left(op, 0);
  const RowOperand right(op, 1);
  const OuterProduct form = {
      .element = ElementOf(op.operand(0)),
      .tensor_cores = WhyNotOnTensorCores(op.operand(0).dtype, left.width(), right.width()).empty(),
      .height = left.width(),
      .width = right.width(),
      .result_element = ElementOf(op.result())};
  return InOneRound(GroupedRouting(op, op.result()),
                    [=](const KernelCall& call, const Round& round) {
                      OuterProduct product = form;
                      product.left = left.In(call, round);
                      product.right = right.In(call, round);
                      product.addend = call.operand(kChoices + 1);
                      product.result = call.result();
                      return LaunchOuterProduct(call.stream, round, product);
                    });
}

const std::array kGroupedKernels = {
    KernelRegistration({"grouped_matmul", PrepareGroupedMatMul, nullptr, kGroupedTilesKernel}),
    KernelRegistration(
        {"grouped_matmul_weight_grad", PrepareGroupedWeightGrad, nullptr, kGroupedTilesKernel}),
    KernelRegistration(
        {"grouped_matmul_weight_grad_add", PrepareGroupedWeightGrad, nullptr, kGroupedTilesKernel}),
};

}  // namespace
}  // namespace weft::runtime::cuda::experts
