#include "trainer/train/verify.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/analysis/liveness.h"
#include "autograd/base/status.h"
#include "autograd/ops/element.h"
#include "autograd/reference/compare.h"
#include "itergraph/iter_graph.h"
#include "trainer/compiler/compile.h"
#include "trainer/compiler/programs.h"
#include "trainer/machine/host.h"
#include "trainer/train/resume/run_folder.h"

namespace weft::trainer {
namespace {

absl::StatusOr<Literals> FirstStepInputs(const RunConfig& config, const Job& job,
                                         const Graph& step) {
  Literals inputs;
  for (const Value* input : step.inputs()) {
    Literal& literal = inputs[input->name()] = Literal(Window::Whole(input->shape()));
    if (job.model.graph->FindInput(input->name()) == nullptr || !IsInitialized(job.options, *input))
      continue;
    std::vector<float> weights(literal.size());
    WEFT_RETURN_IF_ERROR(job.options.initializer(*input, literal.window, weights));
    literal.data.assign(weights.begin(), weights.end());
  }
  WEFT_ASSIGN_OR_RETURN(
      const auto feed,
      job.task->OpenFeed(DataSplit::kTrain, RunFolder(config.output.dir).OutputPaths()));
  WEFT_ASSIGN_OR_RETURN(const Batch batch, feed->BatchAt(0, config.train.batch));
  const auto give = [&](std::string_view name, const auto& values) {
    inputs[std::string(name)].data.assign(values.begin(), values.end());
  };
  for (const auto& [name, array] : batch) {
    const auto as = [&]<typename T>(T) {
      return std::span(static_cast<const T*>(array.data), array.size);
    };
    if (array.dtype == DType::kF32) give(name, as(float()));
    if (array.dtype == DType::kI32) give(name, as(int32_t()));
    if (array.dtype == DType::kBool) give(name, as(uint8_t()));
  }
  give(Builder::kRandomKey, MakeRandomKey(job.options.seed, 1));
  give(kStepInput, std::array{1});
  give(kLearningRateInput, std::array{config.optim.lr});
  return inputs;
}

// The interpreter holds every rank's values and the single device's, all as doubles.
absl::Status CheckFits(const Graph& plain, const Graph& compiled) {
  const auto bytes_of = [](const Graph& graph) {
    auto bytes = static_cast<double>(autograd::Liveness(graph).PeakResultBytes());
    for (const Value* input : graph.inputs())
      bytes += static_cast<double>(NumElements(input->LargestShard())) * sizeof(float);
    return 2 * bytes;
  };
  const double needed =
      2 * bytes_of(plain) + static_cast<double>(compiled.mesh().size()) * bytes_of(compiled);
  if (needed <= static_cast<double>(AvailableMemoryBytes())) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("all ranks in float64 need about %.1f GiB, but %s is free; verify a smaller "
                      "train.batch or train.seq_len, or a "
                      "config with fewer layers",
                      needed / (1 << 30), BytesToString(AvailableMemoryBytes())));
}

// Runs the graphs one after another on the same batch. Later results replace earlier ones.
absl::StatusOr<Evaluation> InterpretInTurn(const std::vector<const Graph*>& graphs,
                                           Literals inputs) {
  Evaluation all;
  for (const Graph* graph : graphs) {
    for (const Value* input : graph->inputs())
      inputs.try_emplace(input->name(), Window::Whole(input->shape()));
    WEFT_ASSIGN_OR_RETURN(const Evaluation latest, Interpret(*graph, inputs));
    for (const auto& [name, literal] : latest.updates) inputs[name] = all.updates[name] = literal;
    for (const auto& [name, literal] : latest.outputs)
      all.outputs[std::string(absl::StripPrefix(name, kLatePrefix))] = literal;
  }
  return all;
}

// Work that has moved into the next step can be checked only by running two steps.
absl::Status CheckMoves(const Graph& plain, const IterGraph& moved, const Literals& inputs) {
  WEFT_ASSIGN_OR_RETURN(const Evaluation expected, InterpretInTurn({&plain, &plain}, inputs));
  WEFT_ASSIGN_OR_RETURN(
      const Evaluation actual,
      InterpretInTurn({&moved.graph(Phase::kSetup), &moved.main(), &moved.graph(Phase::kFlush)},
                      inputs));
  return WithContext(CheckClose(expected, actual, kPassTolerance),
                     "the layout differs once the end of a step moves into the next");
}

}  // namespace

absl::Status VerifyJob(const RunConfig& config, const Job& job, std::ostream& out) {
  WEFT_ASSIGN_OR_RETURN(
      const Programs programs,
      CompilePrograms(*job.model.graph, job.options, MemoryLimit(job.options, *job.options.mesh)));
  const std::unique_ptr<Graph> plain = job.model.graph->Clone();
  WEFT_RETURN_IF_ERROR(AddTrainingStep(*plain, *job.options.training));
  WEFT_RETURN_IF_ERROR(CheckFits(*plain, *programs.step));
  WEFT_RETURN_IF_ERROR(PlanRanks(programs, job.options).status());
  WEFT_ASSIGN_OR_RETURN(const Literals inputs, FirstStepInputs(config, job, *plain));

  double flops = 0;
  for (const Node& node : plain->nodes()) flops += Flops(node);
  out << absl::StrFormat("interpreting a step of %.3g GFLOP on one device and on mesh %s\n",
                         flops / 1e9, programs.step->mesh().ToString())
      << std::flush;
  WEFT_ASSIGN_OR_RETURN(const Evaluation expected, Interpret(*plain, inputs));
  absl::StatusOr<Evaluation> actual = Interpret(*programs.step, inputs);
  if (const absl::Status status =
          actual.ok() ? CheckClose(expected, *actual, kPassTolerance) : actual.status();
      !status.ok()) {
    WEFT_ASSIGN_OR_RETURN(const StagedModel staged, StageModel(*job.model.graph, job.options));
    WEFT_RETURN_IF_ERROR(AddTrainingStep(*staged.graph, *job.options.training));
    const absl::Status blamed =
        RunAndCompare(LoweringPasses(programs.choices), *staged.graph, inputs);
    return absl::InternalError(absl::StrCat("the layout differs from one device: ",
                                            (blamed.ok() ? status : blamed).message()));
  }
  if (programs.moved) WEFT_RETURN_IF_ERROR(CheckMoves(*programs.step, *programs.moved, inputs));
  out << absl::StrFormat(
      "they agree within %g: loss %.9f, gradient norm %.9f, and %d updated tensors\n",
      kPassTolerance, expected.outputs.at(std::string(Model::kLoss))[0],
      expected.outputs.at(std::string(kGradNormOutput))[0], expected.updates.size());
  return absl::OkStatus();
}

}  // namespace weft::trainer
