#include "trainer/models/job.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/gradient/optimizer_registry.h"
#include "pipeline/schedule/csv.h"
#include "trainer/checkpoint/series.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/io/text.h"
#include "trainer/models/shard_table.h"
#include "trainer/models/weights.h"

namespace weft::trainer {
namespace {

absl::StatusOr<ModelLayout> LayoutOf(const RunConfig::Parallel& parallel, int launched_ranks) {
  ModelLayout layout = {.cp = parallel.cp,
                        .tp = parallel.tp,
                        .sequence_parallel = parallel.sequence_parallel,
                        .ep = parallel.ep};
  const int64_t replica = layout.cp * layout.tp * parallel.pp;
  layout.dp = parallel.dp.value_or(std::max<int64_t>(launched_ranks / replica, 1));
  if (launched_ranks > 0 &&
      (launched_ranks % replica != 0 || launched_ranks / replica != layout.dp)) {
    return InvalidArgument("the launcher started ", launched_ranks,
                           " ranks, which is not parallel.dp * tp * cp * pp = ", layout.dp, " * ",
                           layout.tp, " * ", layout.cp, " * ", parallel.pp);
  }
  return layout;
}

absl::Status CheckExpertRanks(const ModelLayout& layout, const TaskShape& shape) {
  if (layout.ep > 1 && shape.experts == 0) {
    return InvalidArgument("parallel.ep is ", layout.ep, ", but ",
                           shape.is_program ? "a program" : "this dense model",
                           " has no experts to share out; only 1 would do");
  }
  const int64_t ranks = layout.dp * layout.cp;
  if (ranks % layout.ep == 0) return absl::OkStatus();
  std::set<int64_t> divisors;
  for (int64_t ep = 1; ep * ep <= ranks; ++ep) {
    if (ranks % ep == 0) divisors.insert({ep, ranks / ep});
  }
  return InvalidArgument("parallel.ep is ", layout.ep,
                         ", which does not divide dp * cp = ", layout.dp, " * ", layout.cp,
                         "; set it to ", divisors.size() > 1 ? "one of " : "",
                         absl::StrJoin(divisors, ", "), ", or make parallel.dp a multiple of ",
                         layout.ep / std::gcd(layout.ep, layout.cp));
}

absl::Status ChooseSchedule(const RunConfig& config, int64_t dp, EngineOptions& options) {
  const RunConfig::Parallel& parallel = config.parallel;
  WEFT_ASSIGN_OR_RETURN(options.schedule, ScheduleNamed(parallel.schedule));
  // A run file may spell out `chunks = 1` as the default, whatever its schedule.
  if (parallel.chunks > 1 || parallel.schedule == "interleaved")
    options.schedule.chunks = parallel.chunks;
  if (const auto* own = std::get_if<Schedule>(&options.schedule.schedule)) {
    options.microbatches = own->microbatches();
    if (config.train.microbatches != 1 && config.train.microbatches != options.microbatches) {
      return InvalidArgument(parallel.schedule, " has ", options.microbatches,
                             " microbatches, but train.microbatches is ",
                             config.train.microbatches);
    }
  } else {
    // With more microbatches than a replica has sequences, some would be empty.
    options.microbatches = static_cast<int>(
        std::min<int64_t>(config.train.microbatches, CeilDiv(config.train.batch, dp)));
  }
  return PlacementOf(options.schedule, parallel.pp).status();
}

// Reads only the manifest, since a plan needs no values. It is empty if there is no checkpoint.
Manifest ManifestNamedBy(const std::string& from) {
  if (from.empty()) return {};
  std::string folder = from;
  for (const CheckpointSeries& series :
       {CheckpointSeries(from), CheckpointSeries(JoinPath(from, run_files::kCheckpoints))}) {
    const std::vector<int64_t> steps = series.Steps().value_or(std::vector<int64_t>());
    if (!steps.empty()) folder = series.PathOf(steps[0]);
  }
  return ParseManifest(ReadText(JoinPath(folder, kManifestFile)).value_or("")).value_or(Manifest());
}

}  // namespace

absl::StatusOr<TrainingSpec> TrainingOf(const RunConfig& config, const Model& model) {
  const RunConfig::Optim& optim = config.optim;
  TrainingSpec spec = {.loss = std::string(model.objective()),
                       .optimizer = OptimizerNamed(optim.name, optim),
                       .clip_norm = optim.clip_norm,
                       .decayed = Matrices(model),
                       .skip_non_finite = optim.skip_non_finite};
  if (const OptimizerDef* def = FindOptimizer(optim.name);
      def != nullptr && def->hidden_matrices_only) {
    const auto is_hidden = [&model](const Value& parameter) {
      return model.weights.at(parameter.name()).is_hidden_matrix;
    };
    spec.groups = {{is_hidden, std::exchange(spec.optimizer, OptimizerNamed("adamw", optim))}};
  }
  spec.stored_shape = [&model](const Value& parameter) {
    return model.weights.at(parameter.name()).stored_shape;
  };
  absl::StatusOr<ParameterFilter> frozen = MatchWeights(model, config.model.freeze);
  WEFT_RETURN_IF_ERROR(WithContext(frozen.status(), "model.freeze"));
  spec.frozen = [named = *std::move(frozen), &model](const Value& parameter) {
    const WeightInfo& info = model.weights.at(parameter.name());
    return named(parameter) || info.is_frozen || info.lora_trains == false;
  };
  if (std::ranges::all_of(model.graph->inputs(), [&](const Value* input) {
        return input->kind() != ValueKind::kParameter || spec.frozen(*input);
      })) {
    return InvalidArgument("model.freeze matches every parameter, so there is nothing to train");
  }
  return spec;
}

absl::StatusOr<std::unique_ptr<Job>> PrepareJob(const RunConfig& config, int launched_ranks) {
  const bool random = config.model.init == RunConfig::Model::Init::kRandom;
  WEFT_ASSIGN_OR_RETURN(auto task, OpenTask(config, random ? Weights::kIgnore : Weights::kRead));
  return PrepareJob(config, std::move(task), launched_ranks);
}

absl::StatusOr<std::unique_ptr<Job>> PrepareJob(const RunConfig& config,
                                                std::shared_ptr<const TrainingTask> task,
                                                int launched_ranks) {
  WEFT_ASSIGN_OR_RETURN(const ModelLayout layout, LayoutOf(config.parallel, launched_ranks));
  WEFT_RETURN_IF_ERROR(CheckExpertRanks(layout, task->shape()));
  WEFT_ASSIGN_OR_RETURN(Model model, task->Build(config.train.batch, layout, std::nullopt));
  auto job = std::make_unique<Job>(Job{std::move(task), std::move(model), config.engine});

  WEFT_ASSIGN_OR_RETURN(job->lora, AdaptAsConfigured(config, job->model));
  EngineOptions& options = job->options;
  const absl::Span<const MeshAxis> stage_axes = job->model.graph->mesh().axes();
  std::vector<MeshAxis> axes(stage_axes.begin(), stage_axes.end());
  if (config.parallel.pp > 1)
    axes.insert(axes.begin(), {std::string(kPipelineAxis), config.parallel.pp});
  options.mesh = Mesh(std::move(axes));
  WEFT_RETURN_IF_ERROR(options.mesh->Validate());
  WEFT_RETURN_IF_ERROR(
      WithContext(ChooseSchedule(config, layout.dp, options), "parallel.schedule"));
  options.link = DeviceOptionsOf(config).link;
  options.seed = config.train.seed;
  options.timeout = absl::Seconds(config.parallel.timeout_s);
  WEFT_ASSIGN_OR_RETURN(options.training, TrainingOf(config, job->model));
  if (job->model.balance_weight) {
    for (const std::string_view name : {Model::kLoss, Model::kBalanceLoss, Model::kExpertLoad})
      options.step_outputs.emplace_back(name);
  }
  options.initializes_state = true;
  options.frozen_storage = FrozenStorageOf(job->model, ManifestNamedBy(config.checkpoint.from));
  WEFT_ASSIGN_OR_RETURN(options.tensor_parallel,
                        TensorParallelOf(config.parallel, job->task->shape(), job->model));
  WEFT_ASSIGN_OR_RETURN(options.initializer, job->task->InitializerOf(job->model, options.seed));
  if (job->lora) {
    WEFT_ASSIGN_OR_RETURN(
        options.initializer,
        AdaptedInitializer(job->model, *job->lora, options.initializer, options.seed));
  }
  return job;
}

double ShareOf(const Model& model, const ParameterFilter& chosen) {
  double all = 0;
  double some = 0;
  for (const Value* input : model.graph->inputs()) {
    if (input->kind() != ValueKind::kParameter) continue;
    const auto elements = static_cast<double>(NumElements(input->shape()));
    all += elements;
    if (chosen(*input)) some += elements;
  }
  return some / all;
}

EngineOptions DeviceOptionsOf(const RunConfig& config) {
  return {.precision = config.engine.precision,
          .device = config.engine.device,
          .threads = config.engine.threads,
          .memory_limit = config.engine.memory_limit,
          .link = {.bytes_per_s = config.debug.link_mb_per_s * 1e6},
          .tf32 = config.engine.tf32};
}

absl::StatusOr<ScheduleChoice> ScheduleNamed(const std::string& name_or_path) {
  if (!IsScheduleFile(name_or_path)) return ScheduleChoice{name_or_path};
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadText(name_or_path));
  absl::StatusOr<Schedule> schedule = ParseScheduleCsv(text);
  WEFT_RETURN_IF_ERROR(WithContext(schedule.status(), name_or_path));
  return ScheduleChoice{*std::move(schedule)};
}

}  // namespace weft::trainer
