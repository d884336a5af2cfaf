// Registers CUDA as the GPU back end.
#include "runtime/backend.h"

#include <memory>

#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/attention/fallback.h"
#include "runtime/cuda/executor/gpu_plan.h"
#include "runtime/cuda/executor/survey.h"
#include "runtime/cuda/kernel.h"

namespace weft::cuda {
namespace {

class CudaBackend final : public GpuBackend {
 public:
  bool HasKernel(const Node& node) const override {
    return node.op().view || IsLocalCopy(node) || HasCudaKernel(node);
  }

  absl::StatusOr<int64_t> WorkspaceBytes(const Node& node, int rank) const override {
    WEFT_ASSIGN_OR_RETURN(const Kernel kernel, PrepareKernel(node, rank));
    return kernel.workspace_bytes;
  }

  absl::StatusOr<std::unique_ptr<LoadedPlan>> Load(const Plan& plan,
                                                   Communicator& communicator) const override {
    return LoadOnGpu(plan, communicator);
  }

  absl::StatusOr<GpuOffer> Survey(const GpuRequest& request) const override {
    return SurveyGpus(request);
  }

  absl::Status LoadOptionalLibraries() const override { return LoadCudnn(); }
  absl::Status TakeFallback() const override { return TakeFallbackCause(); }
};

const GpuBackendRegistration kCuda(std::make_shared<CudaBackend>());

}  // namespace
}  // namespace weft::cuda
