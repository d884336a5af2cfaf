#include "runtime/cuda/attention/cudnn.h"

namespace weft::runtime::cuda {

absl::Status LoadCudnn() {
  return absl::UnimplementedError("this binary was built without cuDNN's headers");
}

absl::StatusOr<std::unique_ptr<CudnnPlan>> PlanWithCudnn(Direction, const AttentionProblem&,
                                                         int64_t) {
  return LoadCudnn();
}

}  // namespace weft::runtime::cuda
