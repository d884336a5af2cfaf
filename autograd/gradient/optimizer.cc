#include "autograd/gradient/optimizer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/gradient/gradient.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"

namespace weft {
namespace {

// PyTorch's clip_grad_norm_ adds this to the norm.
constexpr double kClipEps = 1e-6;

// Parameters that one node updates.
struct Group {
  std::vector<Tensor> parameters;
  std::vector<Tensor> gradients;
  bool decayed;
  int64_t missed_updates;
  Mesh mesh;
  std::optional<int> stage;
};

struct StepScalars {
  Tensor learning_rate, gradient_scale, step;
};

void Append(std::vector<Tensor>& list, absl::Span<const Tensor> more) {
  list.insert(list.end(), more.begin(), more.end());
}

void UpdateAll(Builder& builder, absl::Span<const Tensor> targets,
               absl::Span<const Tensor> values) {
  for (size_t i = 0; i < targets.size(); ++i) builder.Update(targets[i], values[i]);
}

void AddUpdate(Builder& builder, const Sgd& sgd, const StepScalars& scalars, const Group& group) {
  std::vector<Tensor> operands = {scalars.learning_rate, scalars.gradient_scale};
  Append(operands, group.parameters);
  Append(operands, group.gradients);
  UpdateAll(
      builder, group.parameters,
      builder.MultiOp("sgd", operands, {{"weight_decay", group.decayed ? sgd.weight_decay : 0.0}},
                      group.parameters.size()));
}

void AddUpdate(Builder& builder, const AdamW& adam, const StepScalars& scalars,
               const Group& group) {
  std::vector<Tensor> moments;
  for (const std::string_view suffix : {kMeanSuffix, kVarianceSuffix, kMaxVarianceSuffix}) {
    if (suffix == kMaxVarianceSuffix && !adam.amsgrad) continue;
    for (const Tensor parameter : group.parameters) {
      moments.push_back(
          builder.State(absl::StrCat(parameter.value()->name(), suffix), parameter.type()));
    }
  }
  const Tensor step = group.missed_updates == 0
                          ? scalars.step
                          : scalars.step - static_cast<double>(group.missed_updates);
  std::vector<Tensor> operands = {scalars.learning_rate, scalars.gradient_scale, step};
  Append(operands, group.parameters);
  Append(operands, group.gradients);
  Append(operands, moments);
  std::vector<Tensor> targets = group.parameters;
  Append(targets, moments);
  UpdateAll(builder, targets,
            builder.MultiOp("adamw", operands,
                            {{"beta1", adam.beta1},
                             {"beta2", adam.beta2},
                             {"eps", adam.eps},
                             {"amsgrad", adam.amsgrad},
                             {"weight_decay", group.decayed ? adam.weight_decay : 0.0}},
                            targets.size()));
}

// A parameter that several stages read belongs to the first.
std::optional<int> StageOf(const Value& parameter) {
  std::optional<int> first;
  for (const Use& use : parameter.uses()) {
    const std::optional<int> stage = use.user == nullptr ? std::nullopt : use.user->origin().stage;
    if (stage && (!first || stage < first)) first = stage;
  }
  return first;
}

// Each stage sums its own squares. The first, whose backward ends last, sums those sums.
Tensor GlobalNorm(Builder& builder,
                  const std::map<std::optional<int>, std::vector<Tensor>>& squares) {
  std::vector<Tensor> sums;
  for (const auto& [stage, of_stage] : squares) {
    builder.origin().stage = stage;
    sums.push_back(Sum(Stack(of_stage, 0)));
  }
  builder.origin().stage = squares.begin()->first;
  return Sqrt(sums.size() == 1 ? sums[0] : Sum(Stack(sums, 0)));
}

Tensor GradientScale(Tensor norm, const TrainingSpec& spec) {
  const Tensor one = ScalarLike(norm, 1);
  const Tensor scale = spec.clip_norm > 0 ? Minimum(spec.clip_norm / (norm + kClipEps), one) : one;
  // Infinity times zero is NaN, which is what tells an update to skip.
  return spec.skip_non_finite ? scale + norm * 0 : scale;
}

absl::Status CheckSettings(const TrainingSpec& spec) {
  const auto usable = [](double x) { return std::isfinite(x) && x >= 0; };
  if (!usable(spec.clip_norm)) return InvalidArgument("clip_norm must be 0 or more");
  if (!usable(std::visit([](const auto& optimizer) { return optimizer.weight_decay; },
                         spec.optimizer))) {
    return InvalidArgument("weight_decay must be 0 or more");
  }
  const auto* adam = std::get_if<AdamW>(&spec.optimizer);
  if (adam != nullptr && !(usable(adam->eps) && usable(adam->beta1) && usable(adam->beta2) &&
                           adam->beta1 < 1 && adam->beta2 < 1)) {
    return InvalidArgument("AdamW's eps must be 0 or more, and its betas in [0, 1)");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddTrainingStep(Graph& graph, const TrainingSpec& spec) {
  WEFT_RETURN_IF_ERROR(CheckSettings(spec));
  Value* loss = graph.FindOutput(spec.loss);
  if (loss == nullptr)
    return InvalidArgument("the graph has no output named \"", spec.loss, "\" to minimise");
  Builder builder(&graph);
  std::vector<Tensor> parameters;
  for (Value* input : graph.inputs()) {
    const bool trained =
        input->kind() == ValueKind::kParameter && !(spec.frozen && spec.frozen(*input));
    if (trained) parameters.push_back(builder.Wrap(input));
  }
  const Node* last_forward = graph.Previous(nullptr);
  const std::vector<Tensor> gradients = Gradients(builder.Wrap(loss), parameters);
  WEFT_RETURN_IF_ERROR(builder.status());
  for (Node* node = graph.Next(last_forward); node != nullptr; node = graph.Next(node))
    node->origin().part = StepPart::kBackward;
  builder.origin().part = StepPart::kUpdate;

  std::vector<Group> groups;
  std::map<std::optional<int>, std::vector<Tensor>> squares;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!gradients[i]) continue;
    const Value& parameter = *parameters[i].value();
    const bool decayed = spec.decayed ? spec.decayed(parameter) : parameter.rank() >= 2;
    const Mesh mesh = parameter.LayoutOrReplicated().mesh;
    const std::optional<int> stage = builder.origin().stage = StageOf(parameter);
    const auto late = spec.missed_updates.find(parameter.name());
    const int64_t missed = late == spec.missed_updates.end() ? 0 : late->second;
    auto group = std::ranges::find_if(groups, [&](const Group& each) {
      return each.decayed == decayed && each.missed_updates == missed && each.mesh == mesh &&
             each.stage == stage;
    });
    if (group == groups.end())
      group = groups.insert(
          group, {.decayed = decayed, .missed_updates = missed, .mesh = mesh, .stage = stage});
    group->parameters.push_back(parameters[i]);
    group->gradients.push_back(gradients[i]);
    squares[stage].push_back(builder.Op("sum_squares", {gradients[i]}));
  }
  if (squares.empty()) {
    return InvalidArgument("there is nothing to train: every parameter that \"", spec.loss,
                           "\" depends on is frozen");
  }

  const Tensor norm = GlobalNorm(builder, squares);
  builder.Output(std::string(kGradNormOutput), norm);
  const StepScalars scalars = {
      .learning_rate = builder.Input(std::string(kLearningRateInput), F32({})),
      .gradient_scale = GradientScale(norm, spec),
      .step = builder.Input(std::string(kStepInput), I32({}))};
  for (const Group& group : groups) {
    builder.origin().stage = group.stage;
    std::visit([&](const auto& optimizer) { AddUpdate(builder, optimizer, scalars, group); },
               spec.optimizer);
  }
  return builder.status();
}

}  // namespace weft
