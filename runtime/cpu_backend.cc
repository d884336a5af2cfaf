#include "runtime/cpu_backend.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "autograd/base/status.h"
#include "runtime/arena.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu/kernel.h"
#include "runtime/prepared_stream.h"
#include "runtime/stream_thread.h"

namespace weft {
namespace {

int MostEvents(const Plan& plan) {
  int events = 0;
  for (const ProgramPlan& program : plan.programs) events = std::max(events, program.events);
  return events;
}

class CpuPlan final : public LoadedPlan {
 public:
  CpuPlan(const Plan& plan, Communicator& communicator, const LinkEmulation& emulation)
      : communicator_(communicator), link_(emulation, plan.rank), events_(MostEvents(plan)) {}

  absl::Status SetUp(const Plan& plan, int threads) {
    WEFT_RETURN_IF_ERROR(
        WithContext(arena_.Map(plan.memory.total()),
                    absl::StrCat("rank ", plan.rank, " needs ", plan.memory.ToString())));
    if (plan.memory.offloaded > 0)
      WEFT_RETURN_IF_ERROR(arena_.CreateScratchFile(plan.memory.offloaded));
    std::vector<Channel*> channels;
    for (const ChannelPlan& channel : plan.channels) {
      WEFT_ASSIGN_OR_RETURN(channels.emplace_back(),
                            communicator_.OpenChannel(channel.id, channel.ranks));
      if (channel.id == kComputeStream) channels.back()->AllowBusyWaits();
    }
    for (int program = 0; program < std::ssize(plan.programs); ++program) {
      const ProgramPlan& planned = plan.programs[program];
      for (Stream stream = 0; stream < std::ssize(planned.streams); ++stream) {
        if (stream != kComputeStream && planned.streams[stream].empty()) continue;
        WEFT_ASSIGN_OR_RETURN(
            runtime::PreparedStream prepared,
            runtime::PreparedStream::Create(
                planned, stream, {plan.rank, threads, arena_, link_, communicator_, channels}));
        runners_[stream].programs.emplace(program, std::move(prepared));
      }
    }
    for (auto& [stream, runner] : runners_) {
      // An empty job starts the pool's threads now, so that the first run does not pay for that.
      runner.pool.emplace(stream == kComputeStream ? threads : 1).Run([](int /*worker*/) {});
      if (stream == kComputeStream) continue;
      WEFT_ASSIGN_OR_RETURN(runner.thread,
                            runtime::StreamThread::Create(
                                [this, &runner](int program) { RunStream(runner, program); }));
    }
    return absl::OkStatus();
  }

  absl::Status Write(int64_t offset, int64_t /*bytes*/, Filler fill) override {
    return WithHostBytes(offset, fill);
  }
  absl::Status Read(int64_t offset, int64_t /*bytes*/, Reader read) override {
    return WithHostBytes(offset, read);
  }

  absl::Status Run(int program, bool timed) override {
    WEFT_RETURN_IF_ERROR(events_.status());
    timed_ = timed;
    events_.Reset();
    for (auto& [stream, runner] : runners_) {
      if (runner.thread && runner.programs.contains(program)) runner.thread->Start(program);
    }
    StreamRunner& compute = runners_.at(kComputeStream);
    RunStream(compute, program);
    for (auto& [stream, runner] : runners_) {
      if (runner.thread) runner.thread->Finish();
    }
    stall_seconds_ = compute.programs.at(program).stall_seconds();
    return events_.status();
  }

  double stall_seconds() const override { return stall_seconds_; }

  std::vector<TimedSpan> Timeline(int program) const override {
    std::vector<TimedSpan> spans;
    for (const auto& [stream, runner] : runners_) {
      if (runner.programs.contains(program)) runner.programs.at(program).AddSpans(spans);
    }
    return spans;
  }

  void AddProfile(std::map<std::string, OpProfile>& by_op) const override {
    for (const auto& [stream, runner] : runners_) {
      for (const auto& [program, prepared] : runner.programs) prepared.AddProfile(by_op);
    }
  }

 private:
  // One stream of every program. All but the compute stream have a thread of their own.
  struct StreamRunner {
    std::map<int, runtime::PreparedStream> programs;  // Only the programs that use this stream.
    std::optional<ThreadPool> pool;
    std::unique_ptr<runtime::StreamThread> thread;
  };

  absl::Status WithHostBytes(int64_t offset, Filler use) {
    absl::Status status = use(arena_.At(offset));
    if (offset >= kOffloadBase) arena_.Evict();
    return status;
  }

  void RunStream(StreamRunner& runner, int program) {
    const absl::Status status = runner.programs.at(program).Run(*runner.pool, events_, timed_);
    if (status.ok()) return;
    // Releases the other streams and every peer from whatever they are waiting for.
    events_.Fail(status);
    communicator_.Abort(status);
  }

  Communicator& communicator_;
  runtime::Arena arena_;
  EmulatedLink link_;
  runtime::Events events_;
  bool timed_ = false;
  double stall_seconds_ = 0;
  std::map<Stream, StreamRunner> runners_;
};

}  // namespace

bool CpuBackend::HasKernel(const Node& node) const { return runtime::HasCpuKernel(node); }

absl::StatusOr<int64_t> CpuBackend::WorkspaceBytes(const Node& node, int rank) const {
  WEFT_ASSIGN_OR_RETURN(const Kernel kernel, PrepareKernel(node, rank, threads_));
  return kernel.workspace_bytes;
}

absl::StatusOr<std::unique_ptr<LoadedPlan>> CpuBackend::Load(const Plan& plan,
                                                             Communicator& communicator) const {
  if (threads_ < 1) return InvalidArgument("a rank needs at least one thread, not ", threads_);
  auto loaded = std::make_unique<CpuPlan>(plan, communicator, link_);
  WEFT_RETURN_IF_ERROR(loaded->SetUp(plan, threads_));
  return loaded;
}

}  // namespace weft
