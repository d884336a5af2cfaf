#include "runtime/prepared_stream.h"

#include <cstring>
#include <utility>
#include <variant>

#include "autograd/analysis/cost_model.h"
#include "autograd/base/status.h"

namespace weft {

absl::StatusOr<PreparedStream> PreparedStream::Create(const ProgramPlan& program, Stream stream,
                                                      const Resources& resources) {
  PreparedStream prepared(program.streams[stream], resources.arena);
  for (const Instruction& instruction : prepared.instructions_) {
    const auto* launch = std::get_if<LaunchKernel>(&instruction);
    if (launch == nullptr) continue;
    const Node& node = *launch->node;
    WEFT_ASSIGN_OR_RETURN(Kernel kernel, PrepareKernel(node, resources.rank, resources.threads));
    if (kernel.workspace_bytes > launch->workspace_bytes) {
      return InvalidArgument("the plan was not made for a CPU with ", resources.threads,
                             " threads: ", node.Describe(), " has too little workspace");
    }
    const bool has_channel = launch->channel != LaunchKernel::kNoChannel;
    prepared.launches_.push_back(
        {.node = &node,
         .kernel = std::move(kernel.run),
         .first_pointer = prepared.pointers_.size(),
         .workspace = resources.arena.At(launch->workspace),
         .channel = has_channel ? resources.channels[launch->channel] : nullptr});
    for (const absl::Span<Value* const> values : {node.operands(), node.results()}) {
      for (const Value* value : values) {
        prepared.pointers_.push_back(resources.arena.At(program.offsets[value->id()]));
      }
    }
  }
  return prepared;
}

absl::Status PreparedStream::Run(ThreadPool& pool, Events& events, bool profiling) {
  stalled_ = {};
  auto launch = launches_.begin();
  for (const Instruction& instruction : instructions_) {
    if (std::holds_alternative<LaunchKernel>(instruction)) {
      WEFT_RETURN_IF_ERROR(RunKernel(*launch++, pool, profiling));
    } else if (const auto* copy = std::get_if<CopyBytes>(&instruction)) {
      std::memcpy(arena_->At(copy->to), arena_->At(copy->from), copy->bytes);
    } else if (const auto* record = std::get_if<RecordEvent>(&instruction)) {
      events.Record(record->event);
    } else {
      const Clock::time_point start = Clock::now();
      if (!events.Await(std::get<AwaitEvent>(instruction).event)) return events.status();
      stalled_ += Clock::now() - start;
    }
  }
  return absl::OkStatus();
}

absl::Status PreparedStream::RunKernel(Launch& launch, ThreadPool& pool, bool profiling) {
  const absl::Span<void* const> operands(&pointers_[launch.first_pointer],
                                         launch.node->operands().size());
  const KernelCall call = {pool,
                           operands,
                           {operands.end(), launch.node->results().size()},
                           launch.workspace,
                           launch.channel};
  const bool collective = launch.channel != nullptr;
  const bool timed = profiling || collective;
  const Clock::time_point start = timed ? Clock::now() : Clock::time_point();
  const absl::Status status = launch.kernel(call);
  const Clock::duration time = timed ? Clock::now() - start : Clock::duration();
  if (collective) stalled_ += time;
  if (profiling) {
    launch.time += time;
    ++launch.timed_calls;
  }
  // A collective mostly fails with a peer's error, which has nothing to do with this node.
  return status.ok() || collective ? status : WithContext(status, launch.node->Describe());
}

void PreparedStream::AddProfile(std::map<std::string, OpProfile>& by_op) const {
  for (const Launch& launch : launches_) {
    if (launch.timed_calls == 0) continue;
    const std::string& op = launch.node->op().name;
    OpProfile& total = by_op.try_emplace(op, OpProfile{.op = op}).first->second;
    total.calls += launch.timed_calls;
    total.seconds += std::chrono::duration<double>(launch.time).count();
    total.flops += Flops(*launch.node) * static_cast<double>(launch.timed_calls);
  }
}

}  // namespace weft
