#include "runtime/cuda/executor/program.h"

#include <utility>
#include <variant>

#include "autograd/analysis/cost_model.h"
#include "autograd/base/status.h"

namespace weft::runtime::cuda {
namespace {

// All of a program's streams as the one sequence in which a thread enqueues them. Work comes in the
// graph's order, which is the same on all ranks, as NCCL needs. Each event is recorded before it is
// awaited, since CUDA ignores a wait for any other.
absl::StatusOr<std::vector<Enqueued>> LaunchOrder(const ProgramPlan& program) {
  const auto streams = static_cast<Stream>(program.streams.size());
  std::vector<Enqueued> order;
  std::vector<size_t> next(streams);
  std::vector<bool> recorded(program.events);
  const auto advance = [&](Stream stream) {
    if (next[stream] == program.streams[stream].size()) return false;
    const Instruction* instruction = &program.streams[stream][next[stream]];
    const auto* await = std::get_if<AwaitEvent>(instruction);
    if (await != nullptr && !recorded[await->event]) return false;
    if (const auto* record = std::get_if<RecordEvent>(instruction)) recorded[record->event] = true;
    order.push_back({stream, instruction});
    ++next[stream];
    return true;
  };
  // Each transfer waits for an event that the compute stream records at the transfer's place in the
  // graph. So enqueueing as much as possible on the other streams, after each step of compute,
  // keeps the graph's order.
  for (bool more = true; more; more = advance(kComputeStream)) {
    for (Stream stream = kComputeStream + 1; stream < streams; ++stream) {
      while (advance(stream)) {
      }
    }
  }
  for (Stream stream = 0; stream < streams; ++stream) {
    if (next[stream] < program.streams[stream].size())
      return absl::InternalError("a stream waits for an event that is not recorded before");
  }
  return order;
}

}  // namespace

bool Program::Step::stalls() const {
  return stream == kComputeStream && (std::holds_alternative<AwaitEvent>(*instruction) ||
                                      (node != nullptr && node->op().collective));
}

absl::StatusOr<Program> Program::Prepare(const Plan& plan, int number, const Resources& resources,
                                         std::vector<std::byte>& constants) {
  const ProgramPlan& planned = plan.programs[number];
  Program program(planned, number, resources);
  WEFT_ASSIGN_OR_RETURN(const std::vector<Enqueued> order, LaunchOrder(planned));
  program.steps_.reserve(order.size());
  for (const Enqueued& enqueued : order) {
    Step& step = program.steps_.emplace_back(Step{enqueued});
    if (const auto* copy = std::get_if<CopyBytes>(step.instruction)) step.node = copy->node;
    const auto* launch = std::get_if<LaunchKernel>(step.instruction);
    if (launch == nullptr) continue;
    step.node = launch->node;
    WEFT_ASSIGN_OR_RETURN(step.kernel, PrepareKernel(*step.node, plan.rank));
    if (step.kernel.workspace_bytes > launch->workspace_bytes) {
      return InvalidArgument("the plan was not made for a GPU: ", step.node->Describe(),
                             " has too little workspace");
    }
    step.constants_at = constants.size();
    const std::vector<std::byte> own = std::exchange(step.kernel.constants, {});
    constants.insert(constants.end(), own.begin(), own.end());
    constants.resize(AlignInArena(std::ssize(constants)));
  }
  for (Stream stream = kComputeStream + 1; stream < std::ssize(planned.streams); ++stream) {
    if (!planned.streams[stream].empty()) program.side_streams_.push_back(stream);
  }
  return program;
}

absl::Status Program::Load() {
  for (Step& step : steps_) {
    if (!step.kernel.run) continue;
    for (const absl::Span<Value* const> values : {step.node->operands(), step.node->results()}) {
      for (const Value* value : values)
        step.pointers.push_back(resources_->memory.At(planned_->offsets[value->id()]));
    }
    if (!step.kernel.load) continue;
    if (const absl::Status status = step.kernel.load(CallOf(step)); !status.ok())
      return WithContext(status, step.node->Describe());
  }
  return absl::OkStatus();
}

KernelCall Program::CallOf(const Step& step) const {
  const auto& launch = std::get<LaunchKernel>(*step.instruction);
  const absl::Span<void* const> pointers = step.pointers;
  const size_t operands = step.node->operands().size();
  return {.stream = StreamOf(step.stream),
          .operands = pointers.first(operands),
          .results = pointers.subspan(operands),
          .workspace = resources_->memory.At(launch.workspace),
          .constants = resources_->memory.constants() + step.constants_at,
          .channel = resources_->channels.Find(launch.channel)};
}

absl::Status Program::Order(Stream earlier, Stream later) const {
  cudaEvent_t fork_and_join = resources_->fork_and_join.get();
  WEFT_RETURN_IF_ERROR(ToStatus(cudaEventRecord(fork_and_join, StreamOf(earlier))));
  return ToStatus(cudaStreamWaitEvent(StreamOf(later), fork_and_join, 0));
}

absl::Status Program::Enqueue(const Step& step) const {
  cudaStream_t stream = StreamOf(step.stream);
  if (const auto* record = std::get_if<RecordEvent>(step.instruction))
    return ToStatus(cudaEventRecord(resources_->events[record->event].get(), stream));
  if (const auto* await = std::get_if<AwaitEvent>(step.instruction))
    return ToStatus(cudaStreamWaitEvent(stream, resources_->events[await->event].get(), 0));
  if (const auto* copy = std::get_if<CopyBytes>(step.instruction))
    return resources_->memory.EnqueueCopy(*copy, stream);
  const KernelCall call = CallOf(step);
  if (step.node->op().collective && call.channel == nullptr) return absl::OkStatus();
  const NvtxRange range(step.node->op().name.c_str());
  const absl::Status status = step.kernel.run(call);
  return status.ok() ? status : WithContext(status, step.node->Describe());
}

absl::Status Program::Enqueue(bool timed) const {
  for (const Stream side : side_streams_) WEFT_RETURN_IF_ERROR(Order(kComputeStream, side));
  for (const Step& step : steps_) {
    const auto mark = [&](const OwnedEvent& event) {
      return ToStatus(timed && event ? cudaEventRecord(event.get(), StreamOf(step.stream))
                                     : cudaSuccess);
    };
    WEFT_RETURN_IF_ERROR(mark(step.started));
    WEFT_RETURN_IF_ERROR(Enqueue(step));
    WEFT_RETURN_IF_ERROR(mark(step.ended));
  }
  for (const Stream side : side_streams_) WEFT_RETURN_IF_ERROR(Order(side, kComputeStream));
  return resources_->memory.EnqueueOutputs(number_);
}

absl::StatusOr<OwnedGraph> Program::Capture() {
  // Relaxed, because NCCL allocates when it first connects two peers, and so that the threads of
  // other ranks are not restricted.
  WEFT_RETURN_IF_ERROR(
      ToStatus(cudaStreamBeginCapture(resources_->compute(), cudaStreamCaptureModeRelaxed)));
  absl::Status status = Enqueue(/*timed=*/false);
  cudaGraph_t captured = nullptr;
  status.Update(ToStatus(cudaStreamEndCapture(resources_->compute(), &captured)));
  OwnedGraph graph(captured);
  if (!status.ok()) return status;
  return graph;
}

absl::Status Program::EnqueueTimed() {
  if (!origin_) {
    for (Step& step : steps_) {
      if (step.node == nullptr && !step.stalls()) continue;
      WEFT_ASSIGN_OR_RETURN(step.started, CreateEvent(cudaEventDefault));
      WEFT_ASSIGN_OR_RETURN(step.ended, CreateEvent(cudaEventDefault));
    }
    WEFT_ASSIGN_OR_RETURN(origin_, CreateEvent(cudaEventDefault));
  }
  // The device is idle but for copying inputs, so it records this event at nearly the host's time.
  origin_time_ = Clock::now();
  WEFT_RETURN_IF_ERROR(ToStatus(cudaEventRecord(origin_.get(), resources_->compute())));
  return Enqueue(/*timed=*/true);
}

absl::Status Program::CollectTimes() {
  const auto time_of = [&](const OwnedEvent& event) -> absl::StatusOr<Clock::time_point> {
    float ms = 0;
    WEFT_RETURN_IF_ERROR(ToStatus(cudaEventElapsedTime(&ms, origin_.get(), event.get())));
    return origin_time_ +
           std::chrono::round<Clock::duration>(std::chrono::duration<double, std::milli>(ms));
  };
  ++timed_runs_;
  stall_seconds_ = 0;
  for (Step& step : steps_) {
    if (!step.started) continue;
    WEFT_ASSIGN_OR_RETURN(step.start, time_of(step.started));
    WEFT_ASSIGN_OR_RETURN(step.end, time_of(step.ended));
    const double seconds = std::chrono::duration<double>(step.end - step.start).count();
    step.total_seconds += seconds;
    if (step.stalls()) stall_seconds_ += seconds;
  }
  return absl::OkStatus();
}

std::vector<TimedSpan> Program::Timeline() const {
  std::vector<TimedSpan> spans;
  for (const Step& step : steps_) {
    if (step.started) spans.push_back({step.stream, step.node, step.start, step.end});
  }
  return spans;
}

void Program::AddProfile(std::map<std::string, OpProfile>& by_op) const {
  if (timed_runs_ == 0) return;
  for (const Step& step : steps_) {
    if (step.node == nullptr) continue;
    const std::string& op = step.node->op().name;
    OpProfile& total = by_op.try_emplace(op, OpProfile{.op = op}).first->second;
    total.calls += timed_runs_;
    total.seconds += step.total_seconds;
    total.flops += Flops(*step.node) * static_cast<double>(timed_runs_);
    total.bytes += static_cast<double>(BytesAccessed(*step.node) * timed_runs_);
  }
}

}  // namespace weft::runtime::cuda
