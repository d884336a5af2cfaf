// cuDNN's convolution on the emulated device, by the definition. It shares no code with the
// kernels.
#include <algorithm>
#include <array>
#include <vector>

#include "autograd/base/types.h"
#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/spatial/cudnn.h"
#include "runtime/cuda/testing/cudnn_stand_in.h"
#include "runtime/cuda/testing/emulator/faults.h"
#include "runtime/cuda/testing/emulator/streams.h"

namespace weft::runtime::cuda {
namespace {

Extents Coordinates(int64_t index, const Extents& extents) {
  return {index / extents[2] / extents[1] % extents[0], index / extents[2] % extents[1],
          index % extents[2]};
}

// Visits the elements of x, the weight and y that meet in each product. Channels come last in all.
template <typename Visit>
void ForEachProduct(const ConvolutionProblem& p, Visit visit) {
  const int64_t places = NumElements(p.window);
  const int64_t outputs = p.groups * p.outputs;
  for (int64_t row = 0; row < p.batch * NumElements(p.y); ++row) {
    for (int64_t place = 0; place < places; ++place) {
      int64_t read = row / NumElements(p.y);
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const int64_t at = Coordinates(row, p.y)[axis] * p.stride[axis] - p.padding[axis] +
                           Coordinates(place, p.window)[axis] * p.dilation[axis];
        inside = inside && at >= 0 && at < p.x[axis];
        read = read * p.x[axis] + at;
      }
      for (int64_t out = 0; inside && out < outputs; ++out) {
        for (int64_t in = 0; in < p.inputs; ++in) {
          visit(std::array{(read * p.groups + out / p.outputs) * p.inputs + in,
                           (out * places + place) * p.inputs + in, row * outputs + out});
        }
      }
    }
  }
}

void Convolve(const ConvolutionProblem& p, const std::array<void*, 3>& tensors) {
  const auto dtype = static_cast<DType>(p.element);
  const auto made = static_cast<size_t>(p.result);
  std::vector<double> sums(p.Elements(p.result));
  ForEachProduct(p, [&](const std::array<int64_t, 3>& at) {
    const auto factor = [&](size_t i) { return ReadElement(dtype, tensors[i % 3], at[i % 3]); };
    sums[at[made]] += factor(made + 1) * factor(made + 2);
  });
  for (int64_t i = 0; i < std::ssize(sums); ++i) WriteElement(dtype, sums[i], tensors[made], i);
}

class FakeConvolution final : public CudnnConvolution {
 public:
  FakeConvolution(const ConvolutionProblem& problem, int64_t workspace_bytes)
      : problem_(problem), workspace_bytes_(workspace_bytes) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  absl::Status Run(cudaStream_t stream, const ConvolutionTensors& given,
                   void* workspace) const override {
    const auto holds = [](const void* address, int64_t bytes) {
      return emulator::IsDeviceMemory(address, bytes) &&
             reinterpret_cast<uintptr_t>(address) % 16 == 0;
    };
    if (!holds(workspace, workspace_bytes_))
      return absl::InternalError("cuDNN's workspace is too small or misaligned");
    const std::array tensors = {given.x, given.weight, given.y};
    for (int i = 0; i < 3; ++i) {
      const int64_t elements = problem_.Elements(static_cast<ConvolutionPart>(i));
      if (elements == 0 ||
          !holds(tensors[i], elements * SizeOf(static_cast<DType>(problem_.element))))
        return absl::InternalError("one of cuDNN's tensors is empty, too small or misaligned");
    }
    ++TheFakeCudnn().runs;
    return ToStatus(emulator::Enqueue(stream, [problem = problem_, tensors] {
      Convolve(problem, tensors);
      return true;
    }));
  }

 private:
  ConvolutionProblem problem_;
  int64_t workspace_bytes_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const CudnnConvolution>> PlanWithCudnn(
    const ConvolutionProblem& problem, int64_t workspace_limit) {
  if (absl::Status loaded = LoadCudnn(); !loaded.ok()) return loaded;
  if (emulator::HasFault("cudnn_declines")) return absl::InternalError("cuDNN has no plan");
  const bool greedy = TheFakeCudnn().fault == FakeCudnn::Fault::kGreedy;
  return std::make_shared<FakeConvolution>(problem, workspace_limit + (greedy ? 1 : 0));
}

}  // namespace weft::runtime::cuda
