#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/spatial/cudnn.h"

namespace weft::runtime::cuda {

absl::Status LoadCudnn() {
  return absl::UnimplementedError("this binary was built without cuDNN's headers");
}

absl::StatusOr<std::unique_ptr<CudnnPlan>> PlanWithCudnn(Direction, const AttentionProblem&,
                                                         int64_t) {
  return LoadCudnn();
}

absl::StatusOr<std::shared_ptr<const CudnnConvolution>> PlanWithCudnn(const ConvolutionProblem&,
                                                                      int64_t) {
  return LoadCudnn();
}

}  // namespace weft::runtime::cuda
