#include "runtime/executor.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "autograd/base/status.h"
#include "runtime/comm/op_label.h"
#include "runtime/gather.h"
#include "runtime/plan/planner.h"

namespace weft {
namespace {

using runtime::OpLabel;

// Each rank's `values`, one list after another.
template <typename T>
absl::StatusOr<std::vector<T>> GatherFromAll(Channel& everyone, absl::Span<const T> values) {
  std::vector<T> all(values.size() * everyone.size());
  const std::vector<int64_t> words(everyone.size(), values.size() * sizeof(T) / sizeof(int32_t));
  WEFT_RETURN_IF_ERROR(everyone.AllGather(values.data(), all.data(), words, DType::kI32));
  return all;
}

absl::Status CheckSamePrograms(const Plan& plan, Channel& everyone) {
  if (everyone.size() == 1) return absl::OkStatus();
  const OpLabel label("comparing programs at the start");
  WEFT_ASSIGN_OR_RETURN(const auto hashes, GatherFromAll<uint64_t>(everyone, {HashPrograms(plan)}));
  for (int rank = 1; rank < everyone.size(); ++rank) {
    if (hashes[rank] == hashes[0]) continue;
    return InvalidArgument("ranks 0 and ", rank, " compiled different programs: every process ",
                           "needs the same settings, the same model and the same build");
  }
  return absl::OkStatus();
}

absl::Status CheckRanks(const Plan& plan, const Communicator& communicator) {
  if (plan.rank != communicator.rank()) {
    return InvalidArgument("rank ", communicator.rank(), " was given the plan of rank ", plan.rank);
  }
  for (const ProgramPlan& program : plan.programs) {
    const Mesh& mesh = program.graph->mesh();
    if (program.graph->partitioned() && mesh.size() != communicator.size()) {
      return InvalidArgument("mesh ", mesh.ToString(), " needs ", mesh.size(),
                             " ranks, but there are ", communicator.size());
    }
  }
  return absl::OkStatus();
}

}  // namespace

struct Executor::State {
  absl::Status SetUp(const Backend& backend) {
    WEFT_RETURN_IF_ERROR(CheckRanks(plan, communicator));
    std::vector<int> ranks(communicator.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    WEFT_ASSIGN_OR_RETURN(everyone, communicator.OpenChannel(kComputeStream, ranks));
    WEFT_RETURN_IF_ERROR(CheckSamePrograms(plan, *everyone));
    WEFT_ASSIGN_OR_RETURN(loaded, backend.Load(plan, communicator));
    return absl::OkStatus();
  }

  // On an error, aborts the job so that no peer keeps waiting for this rank.
  absl::Status AbortOnError(absl::Status status) {
    if (status.ok()) return status;
    failure.Update(status);
    communicator.Abort(status);
    return status;
  }

  absl::Status CheckProgram(int program) const {
    if (program >= 0 && program < std::ssize(plan.programs)) return absl::OkStatus();
    return InvalidArgument("there is no program ", program, " among ", plan.programs.size());
  }

  Shard ShardAt(const Value* value, int64_t offset) const {
    return {value, plan.rank, value->WindowOn(plan.rank), offset};
  }

  const Plan plan;
  Communicator& communicator;
  Channel* everyone = nullptr;
  std::unique_ptr<LoadedPlan> loaded;
  absl::Status failure;
  bool profiling = false;
};

Executor::Executor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Executor::~Executor() = default;

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(Plan plan, Communicator* communicator,
                                                           const Backend& backend) {
  if (communicator == nullptr) return InvalidArgument("an executor needs a communicator");
  auto state = std::make_unique<State>(std::move(plan), *communicator);
  WEFT_RETURN_IF_ERROR(state->AbortOnError(state->SetUp(backend)));
  return std::unique_ptr<Executor>(new Executor(std::move(state)));
}

const Plan& Executor::plan() const { return state_->plan; }

absl::StatusOr<Shard> Executor::Persistent(std::string_view name) const {
  const auto found = plan().persistent.find(name);
  if (found == plan().persistent.end()) {
    return absl::NotFoundError(absl::StrCat("there is no parameter or state named \"", name, "\""));
  }
  return state_->ShardAt(found->second.value, found->second.offset);
}

absl::StatusOr<Shard> Executor::Input(int program, std::string_view name) const {
  WEFT_RETURN_IF_ERROR(state_->CheckProgram(program));
  const ProgramPlan& planned = plan().programs[program];
  const Value* input = planned.graph->FindInput(name);
  if (input == nullptr)
    return absl::NotFoundError(absl::StrCat("there is no input named \"", name, "\""));
  return state_->ShardAt(input, planned.offsets[input->id()]);
}

absl::StatusOr<Shard> Executor::Output(int program, std::string_view name) const {
  WEFT_RETURN_IF_ERROR(state_->CheckProgram(program));
  const ProgramPlan& planned = plan().programs[program];
  for (int i = 0; i < std::ssize(planned.output_offsets); ++i) {
    const OutputRole& role = planned.graph->output_role(i);
    if (role.updates != nullptr || role.name != name) continue;
    return state_->ShardAt(planned.graph->outputs()[i], planned.output_offsets[i]);
  }
  return absl::NotFoundError(absl::StrCat("there is no output named \"", name, "\""));
}

LoadedPlan& Executor::loaded() const { return *state_->loaded; }

absl::Status Executor::Write(const Shard& shard, LoadedPlan::Filler fill) {
  if (!shard.window) return absl::OkStatus();
  return state_->loaded->Write(shard.offset, shard.bytes(), fill);
}

absl::Status Executor::WriteFromWhole(const Shard& shard, const void* whole) {
  return Write(shard, [&](void* host) {
    shard.CopyFromWhole(whole, host);
    return absl::OkStatus();
  });
}

absl::Status Executor::Run(int program) {
  State& state = *state_;
  WEFT_RETURN_IF_ERROR(state.failure);
  WEFT_RETURN_IF_ERROR(state.AbortOnError(state.CheckProgram(program)));
  return state.loaded->Run(program, state.profiling);
}

double Executor::stall_seconds() const { return state_->loaded->stall_seconds(); }

absl::StatusOr<WholeTensor> Executor::Gather(const Shard& shard) {
  return Gather(shard, Window::Whole(shard.value->shape()));
}

absl::StatusOr<WholeTensor> Executor::Gather(const Shard& shard, const Window& part) {
  const std::string& name = shard.value->name();
  const std::string purpose = absl::StrCat("reading ", name.empty() ? "an output" : name);
  const OpLabel label(purpose);
  absl::StatusOr<WholeTensor> whole =
      runtime::GatherShards(shard, part, *state_->loaded, state_->communicator, *state_->everyone);
  WEFT_RETURN_IF_ERROR(state_->AbortOnError(whole.status()));
  return whole;
}

absl::Status Executor::MaxOverRanks(absl::Span<double> values) {
  const OpLabel label("agreeing on figures between steps");
  WEFT_ASSIGN_OR_RETURN(const auto all, GatherFromAll<double>(*state_->everyone, values));
  for (size_t i = 0; i < all.size(); ++i) {
    double& value = values[i % values.size()];
    value = Combine(Reduction::kMax, value, all[i]);
  }
  return absl::OkStatus();
}

absl::Status Executor::Barrier() {
  const OpLabel label("barrier");
  return state_->everyone->AllReduce(nullptr, nullptr, 0, DType::kI32, Reduction::kSum);
}

void Executor::set_profiling(bool profiling) { state_->profiling = profiling; }

std::vector<OpProfile> Executor::Profile() const {
  std::map<std::string, OpProfile> by_op;
  state_->loaded->AddProfile(by_op);
  std::vector<OpProfile> profile;
  profile.reserve(by_op.size());
  for (auto& [op, total] : by_op) profile.push_back(std::move(total));
  std::ranges::sort(profile, std::greater(), &OpProfile::seconds);
  return profile;
}

std::vector<TimedSpan> Executor::Timeline(int program) const {
  return state_->loaded->Timeline(program);
}

}  // namespace weft
