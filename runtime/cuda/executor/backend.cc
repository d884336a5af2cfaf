// The GPU back end: loads a plan on the GPU that has the number of the local rank, and runs each
// program as a CUDA graph.
#include "runtime/backend.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/attention/fallback.h"
#include "runtime/cuda/executor/call_guard.h"
#include "runtime/cuda/executor/handles.h"
#include "runtime/cuda/executor/program.h"
#include "runtime/cuda/executor/survey.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// Keep sleeps short, since the GPU idles until the host notices that the step has ended.
constexpr Clock::duration kLongestPollInterval = std::chrono::microseconds(50);
constexpr Clock::duration kTimeBetweenChecks = std::chrono::milliseconds(5);

class GpuPlan final : public LoadedPlan {
 public:
  GpuPlan(const Plan& plan, Communicator& communicator)
      : plan_(plan),
        communicator_(communicator),
        device_(DeviceOf(communicator.local_rank())),
        guard_(communicator) {}

  ~GpuPlan() override {
    cudaSetDevice(device_);
    // Closing in the usual way may wait for a peer that has failed.
    if (const absl::Status status = communicator_.PollAbort(); !status.ok())
      Fail(status).IgnoreError();
  }

  // Allocating or loading a module can wait for a running NCCL kernel, whose peer may be waiting
  // for the same lock of the driver. So all ranks finish with both before any of them runs.
  absl::Status SetUp() {
    WEFT_RETURN_IF_ERROR(Enter());
    WEFT_RETURN_IF_ERROR(CreateStreams());
    WEFT_RETURN_IF_ERROR(LoadPrograms());
    if (!plan_.channels.empty()) {
      // A trial capture without collectives. NCCL has no timeout while it connects peers, so
      // anything that can fail on one rank alone must fail before that.
      for (Program& program : programs_) WEFT_RETURN_IF_ERROR(program.Capture().status());
    }
    WEFT_RETURN_IF_ERROR(Barrier());
    WEFT_RETURN_IF_ERROR(Watched("NCCL connected the GPUs", [&] {
      WEFT_RETURN_IF_ERROR(resources_.channels.Open(plan_.channels, communicator_));
      for (Program& program : programs_) WEFT_RETURN_IF_ERROR(Instantiate(program));
      // NCCL sets up on streams of its own, which the first launch of a graph would not wait for.
      return ToStatus(cudaDeviceSynchronize());
    }));
    return Barrier();
  }

  // Aborts the job, so that neither the peers nor this rank's own streams keep waiting.
  absl::Status Fail(const absl::Status& status) {
    failure_.Update(status);
    communicator_.Abort(failure_);
    graphs_.clear();
    resources_.channels.Abort();
    return failure_;
  }

  absl::Status Write(int64_t offset, int64_t bytes, Filler fill) override {
    WEFT_RETURN_IF_ERROR(Enter());
    return resources_.memory.Write(offset, bytes, fill);
  }

  absl::Status Read(int64_t offset, int64_t bytes, Reader read) override {
    WEFT_RETURN_IF_ERROR(Enter());
    return resources_.memory.Read(offset, bytes, read);
  }

  absl::Status Run(int program, bool timed) override {
    const absl::Status status = RunToEnd(program, timed);
    return status.ok() ? status : Fail(status);
  }

  double stall_seconds() const override { return stall_seconds_; }
  std::vector<TimedSpan> Timeline(int program) const override {
    return programs_[program].Timeline();
  }
  void AddProfile(std::map<std::string, OpProfile>& by_op) const override {
    for (const Program& program : programs_) program.AddProfile(by_op);
  }

 private:
  // Any thread may be the caller.
  absl::Status Enter() const {
    WEFT_RETURN_IF_ERROR(failure_);
    return ToStatus(cudaSetDevice(device_));
  }

  // Runs a call that may block on a peer, under the communicator's timeout. A plan with no channels
  // has no peers, and so no timeout.
  absl::Status Watched(std::string_view activity, absl::FunctionRef<absl::Status()> call) {
    return plan_.channels.empty() ? call() : guard_.Watch(activity, call);
  }

  absl::Status Barrier() {
    std::vector<int> ranks(communicator_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    WEFT_ASSIGN_OR_RETURN(Channel * everyone, communicator_.OpenChannel(kComputeStream, ranks));
    return everyone->AllReduce(nullptr, nullptr, 0, DType::kI32, Reduction::kSum);
  }

  absl::Status CreateStreams() {
    size_t streams = 1;
    int events = 0;
    for (const ProgramPlan& program : plan_.programs) {
      streams = std::max(streams, program.streams.size());
      events = std::max(events, program.events);
    }
    // Transfers get the higher priority. Otherwise compute would fill the GPU and delay the peers
    // too.
    int lowest = 0;
    int highest = 0;
    WEFT_RETURN_IF_ERROR(ToStatus(cudaDeviceGetStreamPriorityRange(&lowest, &highest)));
    for (size_t i = 0; i < streams; ++i) {
      cudaStream_t stream = nullptr;
      WEFT_RETURN_IF_ERROR(ToStatus(cudaStreamCreateWithPriority(
          &stream, cudaStreamNonBlocking, i == kComputeStream ? lowest : highest)));
      resources_.streams.emplace_back(stream);
    }
    for (int i = 0; i < events; ++i) {
      WEFT_ASSIGN_OR_RETURN(resources_.events.emplace_back(), CreateEvent());
    }
    WEFT_ASSIGN_OR_RETURN(resources_.fork_and_join, CreateEvent());
    return absl::OkStatus();
  }

  absl::Status LoadPrograms() {
    std::vector<std::byte> constants;
    for (int number = 0; number < std::ssize(plan_.programs); ++number) {
      WEFT_ASSIGN_OR_RETURN(Program program,
                            Program::Prepare(plan_, number, resources_, constants));
      programs_.push_back(std::move(program));
    }
    WEFT_RETURN_IF_ERROR(resources_.memory.Allocate(plan_, constants, resources_.compute()));
    for (Program& program : programs_) WEFT_RETURN_IF_ERROR(program.Load());
    return absl::OkStatus();
  }

  absl::Status Instantiate(Program& program) {
    WEFT_ASSIGN_OR_RETURN(const OwnedGraph graph, program.Capture());
    cudaGraphExec_t executable = nullptr;
    WEFT_RETURN_IF_ERROR(ToStatus(
        cudaGraphInstantiate(&executable, graph.get(), cudaGraphInstantiateFlagUseNodePriority)));
    graphs_.emplace_back(executable);
    return ToStatus(cudaGraphUpload(executable, resources_.compute()));
  }

  absl::Status RunToEnd(int number, bool timed) {
    const NvtxRange range("run");
    WEFT_RETURN_IF_ERROR(Enter());
    WEFT_RETURN_IF_ERROR(communicator_.PollAbort());
    Program& program = programs_[number];
    WEFT_RETURN_IF_ERROR(Watched("launching a step", [&] {
      return timed ? program.EnqueueTimed()
                   : ToStatus(cudaGraphLaunch(graphs_[number].get(), resources_.compute()));
    }));
    WEFT_RETURN_IF_ERROR(AwaitEnd());
    resources_.memory.set_finished(number);
    if (timed) WEFT_RETURN_IF_ERROR(program.CollectTimes());
    stall_seconds_ = timed ? program.stall_seconds() : 0;
    return absl::OkStatus();
  }

  // Polls, because cudaStreamSynchronize would never return if a peer had died.
  absl::Status AwaitEnd() {
    const Clock::time_point start = Clock::now();
    Clock::time_point checked = start;
    while (true) {
      const cudaError_t state = cudaStreamQuery(resources_.compute());
      if (state == cudaSuccess) return resources_.channels.Poll();
      if (state != cudaErrorNotReady) return ToStatus(state);
      const Clock::time_point now = Clock::now();
      if (now - checked >= kTimeBetweenChecks) {
        WEFT_RETURN_IF_ERROR(CheckPeers(absl::FromChrono(now - start)));
        checked = now;
      }
      std::this_thread::sleep_for(std::min((now - start) / 64, kLongestPollInterval));
    }
  }

  absl::Status CheckPeers(absl::Duration waited) {
    WEFT_RETURN_IF_ERROR(communicator_.PollAbort());
    WEFT_RETURN_IF_ERROR(resources_.channels.Poll());
    if (plan_.channels.empty() || waited < communicator_.timeout()) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat(
        "rank ", plan_.rank, " timed out after ", absl::FormatDuration(communicator_.timeout()),
        " in a step on GPU ", device_, ": another rank has stalled, or a step takes that long"));
  }

  const Plan& plan_;
  Communicator& communicator_;
  int device_;
  CallGuard guard_;
  Resources resources_;
  std::vector<Program> programs_;
  std::vector<OwnedGraphExec> graphs_;  // These must be destroyed before the channels.
  absl::Status failure_;
  double stall_seconds_ = 0;
};

class CudaBackend final : public GpuBackend {
 public:
  bool HasKernel(const Node& node) const override {
    return node.op().view || IsLocalCopy(node) || HasCudaKernel(node);
  }

  absl::StatusOr<int64_t> WorkspaceBytes(const Node& node, int rank) const override {
    WEFT_ASSIGN_OR_RETURN(const Kernel kernel, PrepareKernel(node, rank));
    return kernel.workspace_bytes;
  }

  absl::StatusOr<std::unique_ptr<LoadedPlan>> Load(const Plan& plan,
                                                   Communicator& communicator) const override {
    auto loaded = std::make_unique<GpuPlan>(plan, communicator);
    if (const absl::Status status = loaded->SetUp(); !status.ok()) return loaded->Fail(status);
    return loaded;
  }

  absl::StatusOr<GpuOffer> Survey(const GpuRequest& request) const override {
    return SurveyGpus(request);
  }

  absl::Status LoadOptionalLibraries() const override { return LoadCudnn(); }
  absl::Status TakeFallback() const override { return TakeFallbackCause(); }
};

const GpuBackendRegistration kCuda(std::make_shared<CudaBackend>());

}  // namespace
}  // namespace weft::runtime::cuda
