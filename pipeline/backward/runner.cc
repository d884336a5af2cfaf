#include "pipeline/backward/runner.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"

namespace weft {
namespace {

std::string DescribeShapes(const Nest<Literal>& nest) {
  return nest.ToString(
      [](const Literal& tensor) { return absl::StrCat("tensor", ShapeToString(tensor.shape())); });
}

absl::Status CheckShape(const Literal& tensor, const Shape& shape) {
  if (tensor.shape() != shape) {
    return InvalidArgument("its shape is ", ShapeToString(tensor.shape()), ", not ",
                           ShapeToString(shape));
  }
  if (tensor.size() == NumElements(shape)) return absl::OkStatus();
  return InvalidArgument("it has ", tensor.size(), " elements, not ", NumElements(shape));
}

const Literal* Find(const Literals& literals, std::string_view name) {
  const auto found = literals.find(name);
  return found == literals.end() ? nullptr : &found->second;
}

Literal Filled(const TensorType& type, double element) {
  return {type.shape, std::vector<double>(NumElements(type.shape), element)};
}

// Whether the next stage sends this output a gradient, as it does not for a loss.
bool TakesGradient(const Signature& signature, const Port& output) {
  const auto seed = signature.seeds.find(output.name);
  return seed != signature.seeds.end() && std::holds_alternative<TensorType>(seed->second);
}

Nest<Literal> AllOnes(const Signature& signature) {
  return signature.outputs.Transform([&](const Port& output) {
    return TakesGradient(signature, output) ? Nest<Literal>(Filled(output.type, 1))
                                            : Nest<Literal>();
  });
}

// Every incoming gradient, under the name that backward knows it by.
absl::StatusOr<Literals> NameGradients(const Signature& signature, const Nest<Literal>& gradients) {
  Literals named;
  const auto take = [&](const Port& output, const Literal& gradient) {
    if (!signature.seeds.contains(output.name)) return absl::OkStatus();
    if (!TakesGradient(signature, output)) {
      return InvalidArgument(output.name, " is a loss and takes no gradient; to give it one, put ",
                             "its type in StageSpec::gradients");
    }
    named[OutputGradientName(output.name)] = gradient;
    return CheckShape(gradient, output.type.shape);
  };
  const absl::Status matched = ZipLeaves(signature.outputs, gradients, "gradients", take);
  if (!matched.ok()) return signature.Explain(matched, DescribeShapes(gradients));
  for (const Port& output : signature.outputs.Leaves()) {
    const std::string name = OutputGradientName(output.name);
    if (TakesGradient(signature, output) && !named.contains(name))
      named[name] = Filled(output.type, 0);
  }
  return named;
}

// Moves the values of `ports` that are still in `from`.
void Move(const std::vector<Port>& ports, Literals& from, Literals& to) {
  for (const Port& port : ports) to.insert(from.extract(port.name));
}

Nest<Literal> AddMatching(const Nest<Literal>& a, const Nest<Literal>& b) {
  if (a.absent() || b.absent()) return a.absent() ? b : a;
  if (a.kind() != NestKind::kLeaf)
    return a.WithItems([&](size_t i) { return AddMatching(a[i], b[i]); });
  Literal sum = a.leaf();
  for (int64_t i = 0; i < sum.size(); ++i) sum[i] += b.leaf()[i];
  return sum;
}

}  // namespace

StageRunner::StageRunner(const SplitStage* stage, Literals values, RunGraph run)
    : stage_(*stage), values_(std::move(values)), run_(std::move(run)) {
  for (const ParameterGroup& group : stage_.groups) {
    for (const std::string& name : group.parameters)
      parameter_of_accumulator_[AccumulatorName(name)] = name;
  }
  for (const auto* ports :
       {&stage_.forward_to_input, &stage_.forward_to_weight, &stage_.input_to_weight}) {
    for (const Port& port : *ports) saved_bytes_[port.name] = port.type.bytes();
  }
  ZeroWeightGradients();
}

absl::StatusOr<Nest<Literal>> StageRunner::Forward(int microbatch, const Nest<Literal>& inputs) {
  WEFT_RETURN_IF_ERROR(Expect(microbatch, "F", Progress::kNew));
  Literals given;
  const absl::Status matched = ZipLeaves(stage_.signature.inputs, inputs, "inputs",
                                         [&](const Port& input, const Literal& tensor) {
                                           given[input.name] = tensor;
                                           return CheckShape(tensor, input.type.shape);
                                         });
  if (!matched.ok()) {
    return InvalidArgument(matched.message(),
                           "\n  expected: ", DescribePorts(stage_.signature.inputs),
                           "\n  given:    ", DescribeShapes(inputs));
  }
  WEFT_ASSIGN_OR_RETURN(Literals results, Run(*stage_.forward, given, {}));
  Nest<Literal> outputs = stage_.signature.outputs.Transform(
      [&](const Port& output) -> Nest<Literal> { return results.at(output.name); });
  Microbatch& state = microbatches_[microbatch];
  state.progress = Progress::kForward;
  Move(stage_.forward_to_input, results, state.saved);
  Move(stage_.forward_to_weight, results, state.saved);
  return outputs;
}

absl::StatusOr<Nest<Literal>> StageRunner::BackwardInput(int microbatch,
                                                         const Nest<Literal>& gradients) {
  return RunBackward(microbatch, gradients, Progress::kInput);
}

absl::StatusOr<Nest<Literal>> StageRunner::BackwardInput(int microbatch) {
  return BackwardInput(microbatch, AllOnes(stage_.signature));
}

absl::StatusOr<Nest<Literal>> StageRunner::Backward(int microbatch,
                                                    const Nest<Literal>& gradients) {
  return RunBackward(microbatch, gradients, Progress::kDone);
}

absl::StatusOr<Nest<Literal>> StageRunner::Backward(int microbatch) {
  return Backward(microbatch, AllOnes(stage_.signature));
}

absl::StatusOr<Literals> StageRunner::BackwardWeight(int microbatch) {
  WEFT_RETURN_IF_ERROR(Expect(microbatch, "W", Progress::kInput));
  Microbatch& state = microbatches_.at(microbatch);
  WEFT_RETURN_IF_ERROR(Run(*stage_.backward_weight, {}, state.saved).status());
  state = {.progress = Progress::kDone};
  return weight_gradients_;
}

absl::StatusOr<Literals> StageRunner::FinishStep() {
  for (const auto& [microbatch, state] : microbatches_)
    WEFT_RETURN_IF_ERROR(Expect(microbatch, "the end of the step", Progress::kDone));
  microbatches_.clear();
  Literals totals = std::exchange(weight_gradients_, {});
  ZeroWeightGradients();
  return totals;
}

int64_t StageRunner::bytes_held() const {
  int64_t bytes = 0;
  for (const auto& [microbatch, state] : microbatches_) {
    for (const auto& [name, tensor] : state.saved) bytes += saved_bytes_.at(name);
  }
  return bytes;
}

absl::Status StageRunner::Expect(int microbatch, std::string_view action, Progress progress) const {
  const auto found = microbatches_.find(microbatch);
  const Progress actual = found == microbatches_.end() ? Progress::kNew : found->second.progress;
  if (actual == progress) return absl::OkStatus();
  constexpr std::array<std::string_view, 4> kReached = {"", "F", "I", "W or B"};
  const auto at = static_cast<size_t>(actual);
  return absl::FailedPreconditionError(absl::StrCat(
      "microbatch ", microbatch, ": ", action,
      actual < progress ? absl::StrCat(" comes before its ", kReached[at + 1])
                        : absl::StrCat(" comes after its ", kReached[at], " has already run")));
}

absl::StatusOr<Literals> StageRunner::Run(const Graph& graph, const Literals& given,
                                          const Literals& saved) {
  const auto kept = [&](const std::string& name) {
    const auto found = parameter_of_accumulator_.find(name);
    return found == parameter_of_accumulator_.end() ? std::pair(&values_, name)
                                                    : std::pair(&weight_gradients_, found->second);
  };
  Literals inputs;
  for (const Value* input : graph.inputs()) {
    const std::string& name = input->name();
    const Literal* tensor = Find(given, name);
    if (tensor == nullptr) tensor = Find(saved, name);
    if (tensor == nullptr && (input->persistent() || IsReservedName(name))) {
      const auto [store, key] = kept(name);
      tensor = Find(*store, key);
    }
    if (tensor != nullptr) {
      WEFT_RETURN_IF_ERROR(WithContext(CheckShape(*tensor, input->shape()), name));
      inputs[name] = *tensor;
    } else if (!input->uses().empty()) {
      return InvalidArgument(name, " must be given, as ", input->type().ToString());
    }
  }

  WEFT_ASSIGN_OR_RETURN(Evaluation evaluation, run_(graph, inputs));
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const OutputRole& role = graph.output_role(i);
    const std::string& name = role.updates == nullptr ? role.name : role.updates->name();
    if (!(role.updates == nullptr ? evaluation.outputs : evaluation.updates).contains(name))
      return InvalidArgument("the function that runs graphs did not return ", name);
  }
  for (auto& [name, tensor] : evaluation.updates) {
    const auto [store, key] = kept(name);
    (*store)[key] = std::move(tensor);
  }
  return std::move(evaluation.outputs);
}

absl::StatusOr<Nest<Literal>> StageRunner::RunBackward(int microbatch,
                                                       const Nest<Literal>& gradients,
                                                       Progress then) {
  const bool whole = then == Progress::kDone;
  WEFT_RETURN_IF_ERROR(Expect(microbatch, whole ? "B" : "I", Progress::kForward));
  WEFT_ASSIGN_OR_RETURN(const Literals given, NameGradients(stage_.signature, gradients));
  Microbatch& state = microbatches_.at(microbatch);
  const Graph& graph = whole ? *stage_.backward : *stage_.backward_input;
  WEFT_ASSIGN_OR_RETURN(Literals results, Run(graph, given, state.saved));
  Microbatch next = {.progress = then};
  if (!whole) {
    Move(stage_.forward_to_weight, state.saved, next.saved);
    Move(stage_.input_to_weight, results, next.saved);
  }
  state = std::move(next);
  return stage_.signature.inputs.Transform([&](const Port& input) {
    const Literal* gradient = Find(results, InputGradientName(input.name));
    return gradient == nullptr ? Nest<Literal>() : Nest<Literal>(*gradient);
  });
}

void StageRunner::ZeroWeightGradients() {
  for (const Value* input : stage_.backward_weight->inputs()) {
    const auto found = parameter_of_accumulator_.find(input->name());
    if (found != parameter_of_accumulator_.end())
      weight_gradients_[found->second] = Filled(input->type(), 0);
  }
}

absl::StatusOr<Nest<Literal>> AddGradients(const Nest<Literal>& a, const Nest<Literal>& b) {
  const absl::Status matched = ZipLeaves(a, b, "b", [](const Literal& x, const Literal& y) {
    WEFT_RETURN_IF_ERROR(CheckShape(x, x.shape()));
    return CheckShape(y, x.shape());
  });
  if (matched.ok()) return AddMatching(a, b);
  return InvalidArgument("the gradients to add do not match: ", matched.message(),
                         "\n  a: ", DescribeShapes(a), "\n  b: ", DescribeShapes(b));
}

}  // namespace weft
