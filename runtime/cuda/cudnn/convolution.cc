// Convolution and its gradients, as graphs of cuDNN's frontend.
#include <array>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/cudnn/frontend.h"
#include "runtime/cuda/spatial/cudnn.h"

namespace weft::runtime::cuda {
namespace {

using Dims = std::vector<int64_t>;

int64_t UidOf(ConvolutionPart part) { return 1 + static_cast<int64_t>(part); }

// cuDNN takes images or volumes, and is faster on images.
Dims Positions(const ConvolutionProblem& p, const Extents& extents) {
  const bool flat = p.x[0] == 1 && p.y[0] == 1 && p.padding[0] == 0;
  return {extents.begin() + (flat ? 1 : 0), extents.end()};
}

// cuDNN's axes are [batch or outputs, channels, positions...], whatever their order in memory. It
// takes the number of groups from the channels of x and of the weight.
void DescribeTensor(const ConvolutionProblem& p, ConvolutionPart part,
                    fe::graph::Tensor_attributes& tensor) {
  const auto index = static_cast<size_t>(part);
  Dims dims = std::array{Dims{p.batch, p.groups * p.inputs}, Dims{p.groups * p.outputs, p.inputs},
                         Dims{p.batch, p.groups * p.outputs}}[index];
  for (const int64_t extent : Positions(p, std::array{p.x, p.window, p.y}[index]))
    dims.push_back(extent);
  Dims strides(dims.size(), 1);
  strides[0] = dims[1];
  for (size_t axis = dims.size() - 1; axis >= 2; --axis) {
    strides[axis] = strides[0];
    strides[0] *= dims[axis];
  }
  tensor.set_uid(UidOf(part)).set_name(absl::StrCat("tensor", UidOf(part)));
  tensor.set_dim(dims).set_stride(strides);
  tensor.set_data_type(p.element == Element::kBF16 ? fe::DataType_t::BFLOAT16
                                                   : fe::DataType_t::FLOAT);
}

// The default mode is cross-correlation, which is what neural networks call convolution.
template <typename Options>
Options OptionsFor(const ConvolutionProblem& p) {
  Options options;
  options.set_padding(Positions(p, p.padding))
      .set_stride(Positions(p, p.stride))
      .set_dilation(Positions(p, p.dilation))
      .set_name("convolution");
  return options;
}

void AddConvolution(const ConvolutionProblem& p, fe::graph::Graph& graph) {
  using enum ConvolutionPart;
  graph.set_compute_data_type(fe::DataType_t::FLOAT);
  const auto input = [&](ConvolutionPart part) {
    fe::graph::Tensor_attributes tensor;
    DescribeTensor(p, part, tensor);
    return graph.tensor(tensor);
  };
  std::shared_ptr<fe::graph::Tensor_attributes> result;
  if (p.result == kY) {
    result = graph.conv_fprop(input(kX), input(kWeight),
                              OptionsFor<fe::graph::Conv_fprop_attributes>(p));
  } else if (p.result == kX) {
    result = graph.conv_dgrad(input(kY), input(kWeight),
                              OptionsFor<fe::graph::Conv_dgrad_attributes>(p));
  } else {
    result =
        graph.conv_wgrad(input(kY), input(kX), OptionsFor<fe::graph::Conv_wgrad_attributes>(p));
  }
  DescribeTensor(p, p.result, result->set_output(true));
}

class ConvolutionPlan final : public CudnnConvolution {
 public:
  absl::Status Build(const ConvolutionProblem& problem, int64_t workspace_limit) {
    using enum fe::NumericalNote_t;
    FrontendGraph::Choice choice = {
        .workspace_limit = workspace_limit,
        .heuristics = {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK},
        .refused = {NONDETERMINISTIC, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION}};
    // On tensor cores, float32 is TF32.
    if (problem.element == Element::kF32 && !problem.tf32) choice.refused.push_back(TENSOR_CORE);
    return graph_.Build([&](fe::graph::Graph& graph) { AddConvolution(problem, graph); }, choice);
  }

  int64_t workspace_bytes() const override { return graph_.workspace_bytes(); }

  absl::Status Run(cudaStream_t stream, const ConvolutionTensors& tensors,
                   void* workspace) const override {
    using enum ConvolutionPart;
    return graph_.Run(
        stream, {{UidOf(kX), tensors.x}, {UidOf(kWeight), tensors.weight}, {UidOf(kY), tensors.y}},
        workspace);
  }

 private:
  FrontendGraph graph_;
};

}  // namespace

// Plans are cached by problem, since layers and microbatches repeat their shapes and each plan
// holds a cuDNN handle.
absl::StatusOr<std::shared_ptr<const CudnnConvolution>> PlanWithCudnn(
    const ConvolutionProblem& problem, int64_t workspace_limit) {
  WEFT_RETURN_IF_ERROR(LoadCudnn());
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) return absl::InternalError("no GPU is current");
  using Key = std::tuple<int, ConvolutionProblem, int64_t>;
  thread_local std::map<Key, std::weak_ptr<const CudnnConvolution>> plans;
  std::weak_ptr<const CudnnConvolution>& known = plans[{device, problem, workspace_limit}];
  if (auto plan = known.lock()) return plan;
  auto plan = std::make_shared<ConvolutionPlan>();
  WEFT_RETURN_IF_ERROR(plan->Build(problem, workspace_limit));
  known = plan;
  return plan;
}

}  // namespace weft::runtime::cuda
