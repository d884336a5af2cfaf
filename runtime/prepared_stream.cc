#include "runtime/prepared_stream.h"

#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/base/status.h"
#include "runtime/comm/op_label.h"

namespace weft::runtime {
namespace {

// How often a busy stream checks, between kernels, whether the job has failed.
constexpr std::chrono::milliseconds kTimeBetweenPolls(100);

// "send of add's f32[2,8], backward, stage 1, microbatch 3"
std::string LabelOf(const Node& node) {
  std::string label = node.op().name;
  if (!node.operands().empty()) {
    const Value& first = *node.operand(0);
    const bool is_named = first.producer() == nullptr;
    absl::StrAppend(&label, " of ", is_named ? first.name() : first.producer()->op().name,
                    is_named ? " " : "'s ", first.type().ToString());
    if (node.operands().size() > 1)
      absl::StrAppend(&label, " and ", node.operands().size() - 1, " more");
  }
  const Origin& origin = node.origin();
  absl::StrAppend(&label, ", ", kStepPartNames[static_cast<int>(origin.part)]);
  if (origin.stage) absl::StrAppend(&label, ", stage ", *origin.stage);
  if (origin.microbatch) absl::StrAppend(&label, ", microbatch ", *origin.microbatch);
  return label;
}

}  // namespace

absl::StatusOr<PreparedStream> PreparedStream::Create(const ProgramPlan& program, Stream stream,
                                                      const Resources& resources) {
  PreparedStream prepared(program, stream, resources);
  prepared.steps_.reserve(prepared.instructions_.size());
  for (const Instruction& instruction : prepared.instructions_) {
    Step& step = prepared.steps_.emplace_back();
    if (const auto* launch = std::get_if<LaunchKernel>(&instruction))
      WEFT_RETURN_IF_ERROR(prepared.Prepare(*launch, program, resources, step));
    if (const auto* copy = std::get_if<CopyBytes>(&instruction)) step.node = copy->node;
    step.stalls = std::holds_alternative<AwaitEvent>(instruction) ||
                  (step.node != nullptr && step.node->op().collective);
    if (step.stalls && step.node != nullptr) step.label = LabelOf(*step.node);
  }
  return prepared;
}

absl::Status PreparedStream::Prepare(const LaunchKernel& launch, const ProgramPlan& program,
                                     const Resources& resources, Step& step) {
  const Node& node = *launch.node;
  WEFT_ASSIGN_OR_RETURN(Kernel kernel, PrepareKernel(node, resources.rank, resources.threads));
  if (kernel.workspace_bytes > launch.workspace_bytes) {
    return InvalidArgument("the plan was not made for a CPU with ", resources.threads,
                           " threads: ", node.Describe(), " has too little workspace");
  }
  const bool has_channel = launch.channel != LaunchKernel::kNoChannel;
  step = {.node = &node,
          .kernel = std::move(kernel.run),
          .first_pointer = pointers_.size(),
          .workspace = arena_->At(launch.workspace),
          .channel = has_channel ? resources.channels[launch.channel] : nullptr,
          .link_bytes = BytesSent(node)};
  for (const absl::Span<Value* const> values : {node.operands(), node.results()}) {
    for (const Value* value : values) pointers_.push_back(arena_->At(program.offsets[value->id()]));
  }
  return absl::OkStatus();
}

absl::Status PreparedStream::Run(ThreadPool& pool, Events& events, bool profiling) {
  stalled_ = {};
  Clock::time_point next_poll = Clock::now() + kTimeBetweenPolls;
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step& step = steps_[i];
    const bool timed = profiling || step.stalls;
    const bool transfers = step.stalls && step.node != nullptr;
    step.start = Clock::now();
    if (step.start >= next_poll) {
      WEFT_RETURN_IF_ERROR(communicator_->PollAbort());
      next_poll = step.start + kTimeBetweenPolls;
    }
    const OpLabel label(step.label);
    if (transfers) link_->Jitter();
    WEFT_RETURN_IF_ERROR(Execute(instructions_[i], step, pool, events));
    if (transfers) {
      WEFT_RETURN_IF_ERROR(link_->Carry(step.link_bytes, *communicator_));
      link_->Jitter();
    }
    if (timed) step.end = Clock::now();
    if (step.stalls) stalled_ += step.end - step.start;
    if (profiling) {
      step.time += step.end - step.start;
      ++step.timed_calls;
    }
  }
  return absl::OkStatus();
}

absl::Status PreparedStream::Execute(const Instruction& instruction, Step& step, ThreadPool& pool,
                                     Events& events) {
  if (std::holds_alternative<LaunchKernel>(instruction)) return RunKernel(step, pool);
  if (const auto* copy = std::get_if<CopyBytes>(&instruction))
    return arena_->Copy(copy->from, copy->to, copy->bytes);
  if (const auto* await = std::get_if<AwaitEvent>(&instruction))
    return events.Await(await->event) ? absl::OkStatus() : events.status();
  events.Record(std::get<RecordEvent>(instruction).event);
  return absl::OkStatus();
}

absl::Status PreparedStream::RunKernel(Step& step, ThreadPool& pool) {
  const absl::Span<void* const> operands(pointers_.data() + step.first_pointer,
                                         step.node->operands().size());
  const absl::Status status = step.kernel({pool,
                                           operands,
                                           {operands.end(), step.node->results().size()},
                                           step.workspace,
                                           step.channel,
                                           &step.link_bytes});
  // A collective usually fails with a peer's error, so naming this node would mislead.
  return status.ok() || step.channel != nullptr ? status
                                                : WithContext(status, step.node->Describe());
}

void PreparedStream::AddProfile(std::map<std::string, OpProfile>& by_op) const {
  for (const Step& step : steps_) {
    if (step.timed_calls == 0 || step.node == nullptr) continue;
    const std::string& op = step.node->op().name;
    OpProfile& total = by_op.try_emplace(op, OpProfile{.op = op}).first->second;
    total.calls += step.timed_calls;
    total.seconds += std::chrono::duration<double>(step.time).count();
    total.flops += Flops(*step.node) * static_cast<double>(step.timed_calls);
    total.bytes += static_cast<double>(BytesAccessed(*step.node) * step.timed_calls);
  }
}

void PreparedStream::AddSpans(std::vector<TimedSpan>& spans) const {
  for (const Step& step : steps_) {
    if (step.node != nullptr || (step.stalls && stream_ == kComputeStream))
      spans.push_back({stream_, step.node, step.start, step.end});
  }
}

}  // namespace weft::runtime
