#pragma once

#include "absl/status/statusor.h"
#include "runtime/backend.h"

namespace weft::runtime::cuda {

// The GPU of that number, or the only one that the process sees.
int DeviceOf(int local_rank);

// As GpuBackend::Survey: checks the driver, the GPUs and the libraries.
absl::StatusOr<GpuOffer> SurveyGpus(const GpuRequest& request);

}  // namespace weft::runtime::cuda
