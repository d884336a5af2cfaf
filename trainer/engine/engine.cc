#include "trainer/engine/engine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "autograd/base/status.h"
#include "autograd/ops/element.h"
#include "runtime/comm/threads.h"
#include "runtime/executor.h"
#include "trainer/engine/programs.h"
#include "trainer/engine/rank_threads.h"

namespace weft {
namespace {

enum Program : uint8_t { kStep, kEvaluate };

HostTensor ToHost(const TensorType& type, const void* elements) {
  HostTensor tensor = {type};
  const int64_t size = NumElements(type.shape);
  const auto convert = [&]<typename Stored>(auto& to, auto widen) {
    to.resize(size);
    const auto* from = static_cast<const Stored*>(elements);
    std::transform(from, from + size, to.begin(), widen);
  };
  if (type.dtype == DType::kF32) convert.operator()<float>(tensor.floats, std::identity());
  if (type.dtype == DType::kBF16) convert.operator()<uint16_t>(tensor.floats, BF16ToFloat);
  if (type.dtype == DType::kI32) convert.operator()<int32_t>(tensor.integers, std::identity());
  if (type.dtype == DType::kBool) convert.operator()<uint8_t>(tensor.integers, std::identity());
  return tensor;
}

// All ranks call this, and those that want the whole tensor give a place for it.
absl::Status Fetch(Executor& executor, const Shard& shard, HostTensor* tensor) {
  // A replicated tensor needs no help from the other ranks, nor a second copy.
  if (!shard.value->layout()) {
    if (tensor != nullptr) *tensor = ToHost(shard.value->type(), shard.data);
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(const WholeTensor whole, executor.Gather(shard));
  if (tensor != nullptr) *tensor = ToHost(whole.type, whole.bytes.data());
  return absl::OkStatus();
}

// Compiling a large model takes a while, and its weights alone may show that it is no use.
absl::Status CheckWeightsFit(const Graph& model, const EngineOptions& options) {
  const Mesh mesh = options.mesh.value_or(model.mesh());
  WEFT_RETURN_IF_ERROR(mesh.Validate());
  const bool has_moments =
      options.training && std::holds_alternative<AdamW>(options.training->optimizer);
  double bytes = 0;
  for (const Value* input : model.inputs()) {
    if (input->kind() != ValueKind::kParameter) continue;
    const bool trained = has_moments && !input->uses().empty() &&
                         !(options.training->frozen && options.training->frozen(*input));
    bytes += static_cast<double>(input->type().bytes()) * (trained ? 3 : 1);
  }
  const double least = std::min(bytes / static_cast<double>(mesh.size()), 0x1p62);
  // An explicit limit gets the exact figures, so that the user can set it to them.
  if (options.memory_limit || least <= static_cast<double>(MemoryLimit(options, mesh)))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the model does not fit in memory: its parameters and optimizer state alone take at least ",
      BytesToString(static_cast<int64_t>(least)),
      " a rank, but a rank's share of this host's free memory is ",
      BytesToString(MemoryLimit(options, mesh))));
}

absl::Status CheckFits(const MemoryUse& memory, const EngineOptions& options, const Mesh& mesh) {
  const int64_t limit = MemoryLimit(options, mesh);
  if (memory.total() <= limit) return absl::OkStatus();
  const bool mostly_scratch = memory.parameters + memory.state < limit;
  return absl::ResourceExhaustedError(absl::StrCat(
      "the model does not fit in memory: a rank needs ", memory.ToString(), ", but ",
      options.memory_limit ? "memory_limit is " : "its share of this host's free memory is ",
      BytesToString(limit),
      mostly_scratch ? "; more microbatches or a smaller batch would lower the scratch"
                     : "; the parameters and optimizer state alone are too large, unless tp splits "
                       "them over more hosts"));
}

}  // namespace

class Engine::Impl {
 public:
  Impl(const Graph& model, Programs programs, const EngineOptions& options)
      : model_(model.Clone()),
        programs_(std::move(programs)),
        loss_(options.training ? std::optional(options.training->loss) : std::nullopt),
        seed_(options.seed) {}

  absl::Status Start(const EngineOptions& options) {
    Communicator* const joined = options.communicator;
    if (joined != nullptr && joined->size() != ranks()) {
      return InvalidArgument("the mesh has ", ranks(), " ranks, but ", joined->size(),
                             " processes were started");
    }
    if (joined == nullptr && ranks() > kMaxLocalRanks) {
      return InvalidArgument(ranks(),
                             " ranks are too many to be threads of one process; the most is ",
                             kMaxLocalRanks);
    }
    if (options.threads < 0)
      return InvalidArgument("threads must be 0 or more, not ", options.threads);
    const int count = joined != nullptr ? 1 : static_cast<int>(ranks());
    const Mesh& mesh = programs_.step->mesh();
    const int threads = ThreadsOf(options, mesh);
    WEFT_ASSIGN_OR_RETURN(std::vector<Plan> plans, PlanRanks(programs_, options));
    const MemoryUse largest = LargestPlan(plans).memory;
    WEFT_RETURN_IF_ERROR(CheckFits(largest, options, mesh));
    planned_bytes_ = largest.total();
    if (joined != nullptr)
      std::erase_if(plans, [&](const Plan& plan) { return plan.rank != joined->rank(); });

    if (joined == nullptr) own_communicators_ = CreateThreadCommunicators(count, options.timeout);
    executors_.resize(count);
    threads_.emplace(count);
    const Initializer initializer =
        options.initializer ? options.initializer : DefaultInitializer(seed_);
    return threads_->Run([&](int index) -> absl::Status {
      Communicator* communicator = joined != nullptr ? joined : own_communicators_[index].get();
      WEFT_ASSIGN_OR_RETURN(executors_[index],
                            Executor::Create(std::move(plans[index]), communicator, threads));
      return Initialize(*executors_[index], initializer);
    });
  }

  absl::StatusOr<StepResult> Step(const Batch& batch, double learning_rate) {
    if (!std::isfinite(learning_rate) || learning_rate < 0) {
      return InvalidArgument("the learning rate must be 0 or more, not ", learning_rate);
    }
    StepResult result;
    WEFT_ASSIGN_OR_RETURN(result.outputs, Run(kStep, batch, learning_rate));
    ++steps_;
    for (const auto& executor : executors_)
      result.stall_seconds = std::max(result.stall_seconds, executor->stall_seconds());
    WEFT_ASSIGN_OR_RETURN(result.stall_seconds, MaxOverProcesses(result.stall_seconds));
    if (loss_) {
      result.loss = result.outputs.at(*loss_).floats[0];
      result.grad_norm = result.outputs.extract(std::string(kGradNormOutput)).mapped().floats[0];
    }
    return result;
  }

  absl::StatusOr<Outputs> Run(Program program, const Batch& batch, double learning_rate) {
    WEFT_RETURN_IF_ERROR(CheckBatch(*model_, batch));
    const std::array rate = {static_cast<float>(learning_rate)};
    const std::array step = {static_cast<int32_t>(steps_ + 1)};
    const RandomKey key = MakeRandomKey(seed_, steps_ + 1);
    Batch inputs = batch;
    inputs.emplace(kLearningRateInput, rate);
    inputs.emplace(kStepInput, step);
    inputs.emplace(Builder::kRandomKey, key);

    const Graph& graph = program == kStep ? *programs_.step : *programs_.evaluate;
    std::vector<const Value*> fed;
    for (const Value* input : graph.inputs()) {
      if (input->persistent() || input->uses().empty()) continue;
      if (!inputs.contains(input->name()))
        return InvalidArgument("the batch lacks \"", input->name(), "\"");
      fed.push_back(input);
    }

    Outputs outputs;
    WEFT_RETURN_IF_ERROR(threads_->Run([&](int index) -> absl::Status {
      Executor& executor = *executors_[index];
      for (const Value* input : fed) {
        WEFT_ASSIGN_OR_RETURN(const Shard shard, executor.Input(program, input->name()));
        shard.CopyFromWhole(inputs.at(input->name()).data);
      }
      WEFT_RETURN_IF_ERROR(executor.Run(program));
      for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
        const auto& [name, target] = graph.output_role(i);
        if (target != nullptr) continue;
        WEFT_ASSIGN_OR_RETURN(const Shard shard, executor.Output(program, name));
        WEFT_RETURN_IF_ERROR(Fetch(executor, shard, index == 0 ? &outputs[name] : nullptr));
      }
      return absl::OkStatus();
    }));
    return outputs;
  }

  absl::StatusOr<HostTensor> Read(std::string_view name) {
    HostTensor tensor;
    WEFT_RETURN_IF_ERROR(threads_->Run([&](int index) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const Shard shard, executors_[index]->Persistent(name));
      return Fetch(*executors_[index], shard, index == 0 ? &tensor : nullptr);
    }));
    return tensor;
  }

  absl::Status Write(std::string_view name, ArrayRef values) {
    for (const auto& executor : executors_) {
      WEFT_ASSIGN_OR_RETURN(const Shard shard, executor->Persistent(name));
      WEFT_RETURN_IF_ERROR(values.CheckFits(*shard.value));
      shard.CopyFromWhole(values.data);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> MaxOverProcesses(double value) {
    if (own_communicators_.empty())
      WEFT_RETURN_IF_ERROR(first_executor().MaxOverRanks({&value, 1}));
    return value;
  }

  Executor& first_executor() const { return *executors_[0]; }
  int64_t steps() const { return steps_; }
  int64_t ranks() const { return programs_.step->mesh().size(); }
  int64_t planned_bytes() const { return planned_bytes_; }

 private:
  absl::Status Initialize(const Executor& executor, const Initializer& initializer) const {
    for (const Value* input : model_->inputs()) {
      if (input->kind() != ValueKind::kParameter) continue;
      WEFT_ASSIGN_OR_RETURN(const Shard shard, executor.Persistent(input->name()));
      if (!shard.window) continue;
      const std::span values(static_cast<float*>(shard.data), shard.window->size());
      WEFT_RETURN_IF_ERROR(initializer(*input, *shard.window, values));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<Graph> model_;
  Programs programs_;
  std::optional<std::string> loss_;
  uint64_t seed_;
  int64_t steps_ = 0;
  int64_t planned_bytes_ = 0;
  std::vector<std::unique_ptr<Communicator>> own_communicators_;
  std::vector<std::unique_ptr<Executor>> executors_;
  std::optional<RankThreads> threads_;
};

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const Graph& model,
                                                       const EngineOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckWeightsFit(model, options));
  WEFT_ASSIGN_OR_RETURN(Programs programs, CompilePrograms(model, options));
  auto impl = std::make_unique<Impl>(model, std::move(programs), options);
  WEFT_RETURN_IF_ERROR(impl->Start(options));
  return std::unique_ptr<Engine>(new Engine(std::move(impl)));
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const Builder& model,
                                                       const EngineOptions& options) {
  WEFT_RETURN_IF_ERROR(model.status());
  return Create(model.graph(), options);
}

Engine::Engine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Engine::~Engine() = default;

absl::StatusOr<StepResult> Engine::Step(const Batch& batch, double learning_rate) {
  return impl_->Step(batch, learning_rate);
}
absl::StatusOr<Outputs> Engine::Evaluate(const Batch& batch) {
  return impl_->Run(kEvaluate, batch, 0);
}
absl::StatusOr<HostTensor> Engine::Read(std::string_view name) { return impl_->Read(name); }
absl::Status Engine::Write(std::string_view name, ArrayRef values) {
  return impl_->Write(name, values);
}
int64_t Engine::steps() const { return impl_->steps(); }
int64_t Engine::ranks() const { return impl_->ranks(); }
int64_t Engine::planned_bytes() const { return impl_->planned_bytes(); }
absl::StatusOr<double> Engine::MaxOverProcesses(double value) {
  return impl_->MaxOverProcesses(value);
}
void Engine::StartProfiling() { impl_->first_executor().set_profiling(true); }
std::string Engine::Profile() const { return ProfileToString(impl_->first_executor().Profile()); }

}  // namespace weft
