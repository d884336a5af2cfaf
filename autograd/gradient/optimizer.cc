#include "autograd/gradient/optimizer.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/gradient/gradient.h"
#include "autograd/gradient/optimizer_registry.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"

namespace weft {
namespace {

// PyTorch's clip_grad_norm_ adds this to the norm.
constexpr double kClipEps = 1e-6;

// Parameters are updated together if they agree in all of these.
struct UpdateKey {
  const OptimizerChoice* optimizer;
  bool decayed;
  int64_t missed_updates;
  Mesh mesh;
  std::optional<int> stage;

  bool operator==(const UpdateKey&) const = default;
};

const OptimizerChoice& OptimizerOf(const TrainingSpec& spec, const Value& parameter) {
  for (const OptimizerGroup& group : spec.groups) {
    if (group.members && group.members(parameter)) return group.optimizer;
  }
  return spec.optimizer;
}

// Moves `value`'s node to the end of the graph, after those that it needs, if they are `unplaced`.
void PlaceLast(const Value* value, absl::flat_hash_set<const Node*>& unplaced) {
  Node* node = value->producer();
  if (unplaced.erase(node) == 0) return;
  for (const Value* operand : node->operands()) PlaceLast(operand, unplaced);
  value->graph().MoveBefore(node, nullptr);
}

// Reorders the nodes after `last_kept` so that each parameter's new state and direction are
// finished before the next one's begin. Otherwise the intermediate values of all would be in memory
// at once.
void OrderByParameter(const UpdateCall& call, const Node* last_kept) {
  Graph& graph = call.step.builder().graph();
  std::vector<const Node*> nodes;
  for (Node* node = graph.Next(last_kept); node != nullptr; node = graph.Next(node))
    nodes.push_back(node);
  absl::flat_hash_set<const Node*> unplaced(nodes.begin(), nodes.end());
  for (size_t i = 0; i < call.parameters.size(); ++i) {
    for (const std::vector<Tensor>& list : call.state) PlaceLast(list[i].value(), unplaced);
    PlaceLast(call.directions[i].value(), unplaced);
  }
  for (const Node* node : nodes) PlaceLast(node->result(), unplaced);
}

// Runs an optimizer's `update`, and leaves the last move of the parameters to the `sgd` op, so that
// the passes find an update of the usual form. Returns the new parameters and then the new state.
std::vector<Tensor> UpdateInOrdinaryOps(const OptimizerDef& def, UpdateCall call) {
  Builder& builder = call.step.builder();
  const Node* last_kept = builder.graph().Previous(nullptr);
  const Tensor scale = call.gradient_scale;
  const std::vector<std::vector<Tensor>> old_state = call.state;
  for (size_t i = 0; i < call.gradients.size(); ++i) {
    const Attributes owner = {{"parameter", call.parameters[i].value()->name()}};
    call.gradients[i] = builder.Op("gradient_of", {call.gradients[i]}, owner) * scale;
  }
  def.update(call);
  if (call.directions.size() != call.parameters.size()) {
    builder.Fail(InvalidArgument("optimizer ", def.name, " gave ", call.directions.size(),
                                 " directions for ", call.parameters.size(), " parameters"));
    return {};
  }
  // A scale that is NaN skips the step. Otherwise it has been applied already, so `sgd` gets 1.
  const Tensor applies = Equal(scale, scale);
  for (size_t kind = 0; kind < old_state.size(); ++kind) {
    for (size_t i = 0; i < call.parameters.size(); ++i)
      call.state[kind][i] = Where(applies, call.state[kind][i], old_state[kind][i]);
  }
  if (!builder.status().ok()) return {};
  OrderByParameter(call, last_kept);
  std::vector<Tensor> results =
      FindOptimizer("sgd")->fused_update({.optimizer = {"sgd", call.optimizer.weight_decay},
                                          .learning_rate = call.learning_rate,
                                          .gradient_scale = scale * 0 + 1,
                                          .step = call.step,
                                          .parameters = call.parameters,
                                          .gradients = call.directions});
  for (const std::vector<Tensor>& list : call.state)
    results.insert(results.end(), list.begin(), list.end());
  return results;
}

// `call` has its scalars, parameters and gradients.
absl::Status AddUpdate(Builder& builder, const UpdateKey& key, UpdateCall call) {
  builder.origin().stage = key.stage;
  WEFT_ASSIGN_OR_RETURN(call.optimizer, ResolveOptimizer(*key.optimizer));
  if (!key.decayed) call.optimizer.weight_decay = 0;
  std::vector<Tensor> targets = call.parameters;
  for (const std::string& suffix : StateSuffixes(call.optimizer)) {
    std::vector<Tensor>& list = call.state.emplace_back();
    for (const Tensor parameter : call.parameters)
      list.push_back(builder.State(parameter.value()->name() + suffix, parameter.type()));
    targets.insert(targets.end(), list.begin(), list.end());
  }
  if (key.missed_updates != 0) call.step = call.step - static_cast<double>(key.missed_updates);
  const OptimizerDef& def = *FindOptimizer(call.optimizer.name);
  const std::vector<Tensor> values =
      def.fused_update ? def.fused_update(call) : UpdateInOrdinaryOps(def, call);
  for (size_t i = 0; i < values.size(); ++i) builder.Update(targets[i], values[i]);
  return builder.status();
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

// Each stage sums its own squares. The first stage adds those sums, since its backward ends last.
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
  if (!std::isfinite(spec.clip_norm) || spec.clip_norm < 0)
    return InvalidArgument("clip_norm must be 0 or more");
  for (const OptimizerGroup& group : spec.groups) {
    if (!group.members) return InvalidArgument("a parameter group needs its `members`");
    WEFT_RETURN_IF_ERROR(ResolveOptimizer(group.optimizer).status());
  }
  return ResolveOptimizer(spec.optimizer).status();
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

  std::vector<std::pair<UpdateKey, UpdateCall>> updates;
  std::map<std::optional<int>, std::vector<Tensor>> squares;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!gradients[i]) continue;
    const Value& parameter = *parameters[i].value();
    const auto late = spec.missed_updates.find(parameter.name());
    const UpdateKey key = {
        .optimizer = &OptimizerOf(spec, parameter),
        .decayed = spec.decayed ? spec.decayed(parameter) : parameter.rank() >= 2,
        .missed_updates = late == spec.missed_updates.end() ? 0 : late->second,
        .mesh = parameter.LayoutOrReplicated().mesh,
        .stage = StageOf(parameter)};
    auto update = std::ranges::find(updates, key, &std::pair<UpdateKey, UpdateCall>::first);
    if (update == updates.end()) update = updates.emplace(update, key, UpdateCall());
    update->second.parameters.push_back(parameters[i]);
    update->second.gradients.push_back(gradients[i]);
    update->second.stored_shapes.push_back(spec.stored_shape ? spec.stored_shape(parameter)
                                                             : parameter.shape());
    builder.origin().stage = key.stage;
    squares[key.stage].push_back(builder.Op("sum_squares", {gradients[i]}));
  }
  if (squares.empty()) {
    return InvalidArgument("there is nothing to train: every parameter that \"", spec.loss,
                           "\" depends on is frozen");
  }

  const Tensor norm = GlobalNorm(builder, squares);
  builder.Output(std::string(kGradNormOutput), norm);
  const Tensor learning_rate = builder.Input(std::string(kLearningRateInput), F32({}));
  const Tensor gradient_scale = GradientScale(norm, spec);
  const Tensor step = builder.Input(std::string(kStepInput), I32({}));
  for (auto& [key, call] : updates) {
    call.learning_rate = learning_rate;
    call.gradient_scale = gradient_scale;
    call.step = step;
    WEFT_RETURN_IF_ERROR(AddUpdate(builder, key, std::move(call)));
  }
  return absl::OkStatus();
}

std::vector<std::string> OptimizerStateOf(const TrainingSpec& spec, const Value& parameter) {
  std::vector<std::string> names = StateSuffixes(OptimizerOf(spec, parameter));
  for (std::string& name : names) name.insert(0, parameter.name());
  return names;
}

}  // namespace weft
