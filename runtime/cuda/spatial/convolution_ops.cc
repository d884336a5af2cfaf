// Runs a convolution on cuDNN, with its weight reordered in the workspace, or else on Weft's
// kernel.
#include <algorithm>
#include <array>
#include <memory>

#include "autograd/base/status.h"
#include "autograd/ops/convolution.h"
#include "glog/logging.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/spatial/convolution.h"
#include "runtime/cuda/spatial/cudnn.h"
#include "runtime/plan/plan.h"

namespace weft::runtime::cuda {
namespace {

class ConvolutionKernel {
 public:
  explicit ConvolutionKernel(const BoundNode& bound) : result_element_(ElementOf(bound.result())) {
    const auto shape = autograd::ConvolutionShape::Of(bound.node, bound.operand(0).shape,
                                                      bound.operand(1).shape, bound.result().shape);
    for (int i = 0; i < 3; ++i) parts_[i] = static_cast<ConvolutionPart>(shape.tensors[i]);
    problem_ = {parts_[2],
                ElementOf(bound.operand(0)),
                bound.node.attr<bool>("tf32"),
                shape.batch,
                shape.groups,
                shape.inputs,
                shape.outputs,
                shape.x,
                shape.window,
                shape.y,
                shape.stride,
                shape.padding,
                shape.dilation};
    const bool is_empty =
        bound.operand(0).size() == 0 || bound.operand(1).size() == 0 || bound.result().size() == 0;
    // cuDNN's result has the type of its operands. Only a weight's gradient may have another, since
    // it is copied afterwards anyway.
    suits_cudnn_ = !is_empty && (MakesWeight() || result_element_ == problem_.element);
    if (!suits_cudnn_) return;
    const int64_t element_bytes = bound.operand(0).element_bytes();
    weight_bytes_ = AlignInArena(problem_.Elements(ConvolutionPart::kWeight) * element_bytes);
    // Memory is planned before cuDNN can be asked what it needs. This is enough for it to pad or
    // reorder every tensor, or to keep partial sums of a weight's gradient.
    const int64_t elements =
        bound.operand(0).size() + bound.operand(1).size() + bound.result().size();
    cudnn_bytes_ = std::min(kSlackBytes + 2 * elements * element_bytes, kMostCudnnBytes);
  }

  int64_t workspace_bytes() const { return weight_bytes_ + cudnn_bytes_; }

  void Load() {
    if (!suits_cudnn_) return;
    auto plan = PlanWithCudnn(problem_, cudnn_bytes_);
    if (plan.ok() && (*plan)->workspace_bytes() > cudnn_bytes_)
      plan = absl::ResourceExhaustedError("cuDNN wants more workspace than was planned");
    if (plan.ok()) {
      plan_ = *std::move(plan);
    } else {
      LOG_FIRST_N(WARNING, 1) << "convolution falls back to a much slower kernel: "
                              << plan.status().message();
    }
  }

  absl::Status Run(const KernelCall& call) const {
    std::array<void*, 3> by_part;
    for (int i = 0; i < 3; ++i)
      by_part[static_cast<int>(parts_[i])] = i < 2 ? call.operands[i] : call.results[0];
    const auto [x, weight, y] = by_part;
    if (plan_ == nullptr)
      return ToStatus(LaunchConvolution(call.stream, problem_, {x, weight, y}, result_element_));

    const int64_t outputs = problem_.groups * problem_.outputs;
    const int64_t places = ConvolutionProblem::Count(problem_.window);
    const Element element = problem_.element;
    if (!MakesWeight()) {
      WEFT_RETURN_IF_ERROR(ToStatus(LaunchSwapAxes(call.stream, outputs, problem_.inputs, places,
                                                   weight, element, call.workspace, element)));
    }
    WEFT_RETURN_IF_ERROR(
        plan_->Run(call.stream, {x, call.workspace, y}, call.workspace + weight_bytes_));
    if (!MakesWeight()) return absl::OkStatus();
    return ToStatus(LaunchSwapAxes(call.stream, outputs, places, problem_.inputs, call.workspace,
                                   element, weight, result_element_));
  }

 private:
  static constexpr int64_t kSlackBytes = 4 << 20;
  static constexpr int64_t kMostCudnnBytes = 1 << 30;

  bool MakesWeight() const { return problem_.result == ConvolutionPart::kWeight; }

  std::array<ConvolutionPart, 3> parts_;  // The operands and the result.
  ConvolutionProblem problem_;
  Element result_element_;
  bool suits_cudnn_;
  int64_t weight_bytes_ = 0;
  int64_t cudnn_bytes_ = 0;
  std::shared_ptr<const CudnnConvolution> plan_;
};

Kernel PrepareConvolution(const BoundNode& bound) {
  const auto kernel = std::make_shared<ConvolutionKernel>(bound);
  return {.run = [kernel](const KernelCall& call) { return kernel->Run(call); },
          .workspace_bytes = kernel->workspace_bytes(),
          .load =
              [kernel](const KernelCall&) {
                kernel->Load();
                return absl::OkStatus();
              }};
}

const std::array kConvolutions = {
    KernelRegistration({"convolution", PrepareConvolution}),
    KernelRegistration({"convolution_input_grad", PrepareConvolution}),
    KernelRegistration({"convolution_weight_grad", PrepareConvolution}),
};

}  // namespace
}  // namespace weft::runtime::cuda
