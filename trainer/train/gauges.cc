#include "trainer/train/gauges.h"

#include <algorithm>
#include <optional>

#include "trainer/compiler/device.h"
#include "trainer/machine/host.h"
#include "trainer/models/flops.h"

namespace weft {
namespace {

// A rank's share of the cores that compute. More threads than cores add nothing.
double CoresPerRank(const Job& job) {
  const EngineOptions& options = job.options;
  const bool launched = options.communicator != nullptr;
  const int64_t on_host = launched ? options.communicator->local_size() : options.mesh->size();
  // A launcher may have bound this process to its own share of the cores.
  const int usable = launched ? PhysicalCores() : std::min(PhysicalCores(), ThreadsOf({}, Mesh()));
  return std::min<double>(ThreadsOf(options, *options.mesh), usable / static_cast<double>(on_host));
}

}  // namespace

Gauges GaugesOf(const RunConfig& config, const Job& job, const Engine& engine, int64_t steps) {
  Gauges gauges = {.steps = steps};
  std::optional<double> rank_flops;
  if (engine.device().starts_with("cuda")) {
    gauges.device_bytes = engine.planned_bytes();
    rank_flops = GpuPeakFlops(engine.device(), PrecisionOf(job.options, *job.options.mesh).compute);
  } else {
    rank_flops = CorePeakFlops() * CoresPerRank(job);
  }
  if (rank_flops) {
    const double flops_per_token =
        TrainingFlops(*job.model.graph, job.options.training->frozen) /
        static_cast<double>(config.train.batch * job.task->shape().tokens);
    gauges.peak_tokens_per_s = *rank_flops * static_cast<double>(engine.ranks()) / flops_per_token;
  }
  return gauges;
}

}  // namespace weft
