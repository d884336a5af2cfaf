#include "trainer/train/job.h"

#include <algorithm>
#include <utility>

#include "autograd/base/status.h"
#include "trainer/models/weights.h"

namespace weft {
namespace {

absl::StatusOr<Mesh> MeshOf(const RunConfig::Parallel& parallel, int launched_ranks) {
  const int dp = parallel.dp.value_or(std::max(launched_ranks, 1));
  if (launched_ranks > 0 && dp != launched_ranks) {
    return InvalidArgument("the launcher started ", launched_ranks,
                           " ranks, but parallel.dp = ", dp, " makes ", dp);
  }
  return Mesh({{std::string(kDataAxis), dp}});
}

absl::StatusOr<TrainingSpec> TrainingOf(const RunConfig& config, const LanguageModel& model) {
  const RunConfig::Optim& optim = config.optim;
  TrainingSpec spec = {.loss = std::string(LanguageModel::kLoss),
                       .optimizer = Sgd{optim.weight_decay},
                       .clip_norm = optim.clip_norm,
                       .decayed = Matrices(model)};
  if (optim.name == RunConfig::Optim::Name::kAdamW) {
    spec.optimizer = AdamW{optim.betas[0], optim.betas[1], optim.eps, optim.weight_decay};
  }
  absl::StatusOr<ParameterFilter> frozen = MatchWeights(model, config.model.freeze);
  WEFT_RETURN_IF_ERROR(WithContext(frozen.status(), "model.freeze"));
  spec.frozen = *std::move(frozen);
  return spec;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> PrepareJob(const RunConfig& config, int launched_ranks) {
  WEFT_ASSIGN_OR_RETURN(const Mesh mesh, MeshOf(config.parallel, launched_ranks));
  WEFT_ASSIGN_OR_RETURN(
      ModelFolder folder,
      ModelFolder::Open(config.model.path, config.model.init == RunConfig::Model::Init::kRandom));
  absl::StatusOr<LanguageModel> model =
      BuildTrainingModel(folder.config(), config.train.batch, config.train.seq_len);
  WEFT_RETURN_IF_ERROR(WithContext(model.status(), folder.path()));
  auto job = std::make_unique<Job>(Job{std::move(folder), *std::move(model)});

  EngineOptions& options = job->options;
  options.mesh = mesh;
  // Any beyond one for each of a replica's sequences would be empty.
  const int64_t dp = mesh.axes()[*mesh.FindAxis(kDataAxis)].size;
  options.microbatches = static_cast<int>(
      std::min<int64_t>(config.train.microbatches, (config.train.batch + dp - 1) / dp));
  options.seed = config.train.seed;
  options.threads = config.train.threads;
  options.memory_limit = config.train.memory_limit;
  options.timeout = absl::Seconds(config.parallel.timeout_s);
  WEFT_ASSIGN_OR_RETURN(options.training, TrainingOf(config, job->model));
  WEFT_ASSIGN_OR_RETURN(options.initializer,
                        WeightInitializer(job->model, job->folder, options.seed));
  return job;
}

}  // namespace weft
