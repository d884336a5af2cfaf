#include "trainer/planner/calibrate/calibrate.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/substitute.h"
#include "autograd/base/status.h"
#include "trainer/compiler/device.h"
#include "trainer/machine/known.h"
#include "trainer/machine/machine_costs.h"
#include "trainer/models/flops.h"
#include "trainer/planner/calibrate/rate_fit.h"
#include "trainer/planner/calibrate/trial.h"
#include "trainer/planner/run_machine.h"

namespace weft::trainer {
namespace {

using Clock = std::chrono::steady_clock;

enum class Family : uint8_t { kGpt2, kLlama, kMixtral };

// Two layers, and two microbatches on each of two ranks.
struct Sizes {
  Family family;
  int64_t vocabulary;
  int64_t width;
  int64_t head_dim;
  int64_t rows;  // In a microbatch.
  int64_t seq_len;
  bool splits_layers;  // By tp, or else by dp with zero 3.
};

// From tensors that stay in the nearest cache to weights that fit in none, at few and many rows.
constexpr auto kRuns = std::to_array<Sizes>({
    {Family::kLlama, 128, 64, 32, 1, 32, true},
    {Family::kLlama, 512, 128, 32, 1, 96, false},
    {Family::kLlama, 512, 192, 32, 2, 160, true},
    {Family::kGpt2, 2000, 256, 64, 1, 192, false},
    {Family::kLlama, 4000, 384, 64, 2, 320, true},
    {Family::kLlama, 6000, 640, 64, 1, 192, false},
    {Family::kGpt2, 24000, 640, 64, 1, 320, true},
    {Family::kGpt2, 16000, 896, 64, 1, 192, false},
    // Only on a CPU. An expert has few rows, so packing its matrices counts for more.
    {Family::kMixtral, 512, 256, 64, 1, 192, false},
    {Family::kMixtral, 512, 384, 96, 3, 192, false},
});
// On a CPU these of them run again in bfloat16.
constexpr std::array kNarrowRuns = {2, 4, 7, 9};
// And these on one rank with all the cores.
constexpr std::array kLoneRuns = {2, 4, 5};
constexpr int kRounds = 7;
constexpr std::array kAttentionOps = {"attention", "attention_grad"};
// An op gets rates of its own if it takes this share of some run.
constexpr double kNotableShare = 0.004;

Workload WorkloadOf(const Sizes& sizes, int64_t scale, int64_t replicas) {
  const int64_t width = sizes.width * scale;
  const int64_t batch = 2 * sizes.rows * replicas * scale;
  if (sizes.family == Family::kMixtral)
    return Mixtral(sizes.vocabulary, width, batch, sizes.seq_len);
  if (sizes.family == Family::kGpt2) {
    return Gpt2(sizes.vocabulary * scale, width, 2, width / sizes.head_dim, batch, sizes.seq_len);
  }
  return {absl::Substitute(R"({"model_type": "llama", "vocab_size": $0, "hidden_size": $1,
      "intermediate_size": $2, "num_hidden_layers": 2, "num_attention_heads": $3})",
                           sizes.vocabulary * scale, width, 3 * width, width / sizes.head_dim),
          batch, sizes.seq_len * scale};
}

// Without the extremes. A median would miss the waits of a rank that is ahead in only some turns.
double MiddleMean(std::vector<double> values) {
  std::ranges::sort(values);
  const int64_t cut = values.size() > 2 ? 1 : 0;
  return std::reduce(values.begin() + cut, values.end() - cut) /
         static_cast<double>(std::ssize(values) - 2 * cut);
}

// One training run, and what its steps took.
class TimedRun {
 public:
  explicit TimedRun(Trial trial) : trial_(std::move(trial)) { trial_.engine().StartProfiling(); }

  // The first steps after another run's find the caches cold, so they do not count.
  absl::Status TakeTurn() {
    constexpr std::chrono::milliseconds kTurn(60);
    if (step_s_.empty() || step_s_.back() < 0.3) WEFT_RETURN_IF_ERROR(trial_.Step().status());
    const std::vector<OpProfile> before = trial_.engine().OpProfiles();
    const Clock::time_point start = Clock::now();
    double steps = 0;
    for (; steps == 0 || Clock::now() - start < kTurn; ++steps)
      WEFT_RETURN_IF_ERROR(trial_.Step().status());
    step_s_.push_back(std::chrono::duration<double>(Clock::now() - start).count() / steps);
    host_s_.push_back(step_s_.back());
    for (const OpProfile& after : trial_.engine().OpProfiles()) {
      const OpProfile& earlier = *std::ranges::find(before, after.op, &OpProfile::op);
      Op& op = ops_[after.op];
      op.amounts = {static_cast<double>(after.calls - earlier.calls) / steps,
                    (after.flops - earlier.flops) / steps, (after.bytes - earlier.bytes) / steps};
      op.seconds.push_back((after.seconds - earlier.seconds) / steps);
      host_s_.back() -= op.seconds.back();
    }
    return absl::OkStatus();
  }

  double host_s() const { return std::max(Median(host_s_), 0.0); }

  // An error counts as its share of the step. The ops are scaled to add up to the median step.
  std::map<std::string, Observation> Observations() const {
    const double step_s = Median(step_s_);
    double sum = host_s();
    for (const auto& [name, op] : ops_) sum += MiddleMean(op.seconds);
    std::map<std::string, Observation> observations;
    for (const auto& [name, op] : ops_)
      observations[name] = {op.amounts, MiddleMean(op.seconds) * step_s / sum, 1 / step_s};
    return observations;
  }

 private:
  struct Op {
    Terms amounts;  // In a step.
    std::vector<double> seconds;
  };

  Trial trial_;
  std::map<std::string, Op> ops_;
  std::vector<double> step_s_;
  std::vector<double> host_s_;
};

// Adds an op to a run's hops, compute and bytes sent, and to the time that it spent in collectives.
// Between two ranks an all-reduce takes two hops and sends half of the bytes that it touches. The
// other collectives take one and send a third.
void AddToTransfers(const OpDef& op, const Observation& observation, Observation& total) {
  const auto [calls, flops, bytes] = observation.amounts;
  auto& [hops, compute_s, sent] = total.amounts;
  total.weight = observation.weight;
  (op.collective ? total.seconds : compute_s) += observation.seconds;
  if (!op.collective) return;
  const bool two_passes = op.communication.reduces && !op.communication.splits;
  hops += two_passes ? 2 * calls : calls;
  sent += two_passes ? bytes / 2 : bytes / 3;
}

// What one core or GPU did, for each op that computes.
std::map<std::string, std::vector<Observation>> ObservationsByOp(const std::vector<TimedRun>& runs,
                                                                 double threads) {
  std::map<std::string, std::vector<Observation>> by_op;
  for (const TimedRun& run : runs) {
    for (auto [name, observation] : run.Observations()) {
      const OpDef* op = FindOp(name);
      if (op == nullptr || op->collective) continue;
      // The arithmetic of most ops cannot be told from their bytes.
      const auto [calls, flops, bytes] = observation.amounts;
      observation.amounts = {calls, flops > bytes ? flops / threads : 0, bytes / threads};
      by_op[std::string(RatedAs(*op))].push_back(observation);
    }
  }
  return by_op;
}

bool OnlyMovesBytes(const Observation& observation) { return observation.amounts[1] == 0; }

void FitMachine(const std::vector<TimedRun>& runs, const std::vector<TimedRun>& narrow_runs,
                double threads, Machine& machine) {
  std::vector<Observation> transfers;
  for (const TimedRun& run : runs) {
    Observation& total = transfers.emplace_back();
    for (const auto& [name, observation] : run.Observations()) {
      if (const OpDef* op = FindOp(name)) AddToTransfers(*op, observation, total);
    }
  }
  // On a GPU the runs are in bfloat16. On a CPU they are in float32, and FitBFloat16 follows.
  const auto fit = [&](const std::vector<Observation>& observations, OpRates rates) {
    const auto [launch, flop, byte] = FitCosts(observations);
    rates.launch_s = Rounded(std::min(launch, 1.0));
    rates.bytes_per_s = RateOf(byte);
    rates.bfloat16_flops_per_s = RateOf(flop);
    if (!machine.gpu) rates.float32_flops_per_s = RateOf(flop);
    return rates;
  };
  // Both types share the cost of a byte, and some ops, such as `cast`, run only in bfloat16.
  auto by_op = ObservationsByOp(runs, threads);
  for (const auto& [name, observations] : ObservationsByOp(narrow_runs, threads)) {
    if (std::ranges::all_of(observations, OnlyMovesBytes))
      std::ranges::copy(observations, std::back_inserter(by_op[name]));
  }
  std::vector<Observation> others;
  for (const auto& [name, observations] : by_op) {
    const auto notable = [](const Observation& x) { return x.seconds * x.weight > kNotableShare; };
    if (std::ranges::any_of(observations, notable))
      machine.ops[name] =
          fit(observations, machine.ops.try_emplace(name, machine.compute).first->second);
    std::ranges::copy_if(observations, std::back_inserter(others), OnlyMovesBytes);
  }
  const OpRates general = fit(others, machine.compute);
  machine.compute.launch_s = general.launch_s;
  if (std::isfinite(general.bytes_per_s)) machine.compute.bytes_per_s = general.bytes_per_s;
  // What grows with the compute between collectives is time spent waiting for the other rank.
  const auto [hop, jitter, byte] = FitCosts(transfers);
  machine.jitter = Rounded(std::min(jitter, 1.0));
  if (hop > 0) machine.within_host.latency_s = Rounded(std::min(hop, 1.0));
  if (byte > 0) machine.within_host.bytes_per_s = RateOf(byte);
  machine.step_s = Rounded(std::min(runs[0].host_s(), 1.0));
}

// Both types share an op's costs of a launch and a byte, so its arithmetic gets the rest of the
// time.
void FitBFloat16(const std::vector<TimedRun>& runs, double threads, Machine& machine) {
  for (auto& [name, observations] : ObservationsByOp(runs, threads)) {
    const auto found = machine.ops.find(name);
    std::erase_if(observations, OnlyMovesBytes);
    if (found == machine.ops.end() || observations.empty()) continue;
    OpRates& rates = found->second;
    for (Observation& observation : observations) {
      const auto [calls, flops, bytes] = observation.amounts;
      observation.seconds -= calls * rates.launch_s + bytes / rates.bytes_per_s;
      observation.amounts = {0, flops, 0};
    }
    rates.bfloat16_flops_per_s = RateOf(FitCosts(observations)[1]);
  }
}

// How much longer the runs' ops took than the machine's rates say. Each run counts alike.
double OverheadOf(const std::vector<TimedRun>& runs, double threads, const Machine& machine) {
  double measured = 0;
  double rated = 0;
  for (const auto& [name, observations] : ObservationsByOp(runs, threads)) {
    const OpRates& rates = machine.ops.contains(name) ? machine.ops.at(name) : machine.compute;
    for (const auto& [amounts, seconds, weight] : observations) {
      const auto [calls, flops, bytes] = amounts;
      measured += weight * seconds;
      rated += weight * (calls * rates.launch_s + flops / rates.float32_flops_per_s +
                         bytes / rates.bytes_per_s);
    }
  }
  return rated > 0 ? Rounded(std::clamp(measured / rated - 1, 0.0, 1.0)) : 0;
}

// All but the rates that the runs will give.
absl::StatusOr<Calibration> Survey(const EngineOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckGpusUsable(options, Mesh(), "--device=cpu"));
  Calibration calibration;
  GpuOffer gpu;
  if (UsesGpu(options, Mesh())) {
    WEFT_ASSIGN_OR_RETURN(gpu, FindGpus(options, Mesh()));
    calibration.gpu_name = gpu.name;
  }
  Machine& machine = calibration.machine = UncalibratedHost(calibration.gpu_name);
  machine.name = calibration.gpu_name.value_or(ProcessorName());
  machine.memory_bytes = FreeMemory(options, Mesh());
  // The runs are under whatever power limit the GPU has.
  machine.rated_power_w = machine.power_limit_w = 0;
  // The network is measured under a launcher, or described by hand, so it stays as it was.
  const Machine earlier = CalibratedOrNearest(calibration.gpu_name).value_or(machine);
  machine.between_hosts = earlier.between_hosts;
  machine.hosts_per_pod = earlier.hosts_per_pod;
  machine.oversubscription = earlier.oversubscription;
  if (!machine.gpu) {
    machine.peak_float32_flops_per_s = Rounded(CorePeakFlops(DType::kF32));
    machine.peak_bfloat16_flops_per_s = Rounded(CorePeakFlops(DType::kBF16));
    return calibration;
  }
  DescribeKernels(gpu, machine);
  WEFT_ASSIGN_OR_RETURN(machine.ranks_per_host, CountUsableGpus("--device=cpu"));
  return calibration;
}

// A run whose dropout keeps its attention from cuDNN.
absl::StatusOr<std::map<std::string, Observation>> ObserveTiles(bool quick, Precision precision) {
  Workload workload = quick ? Gpt2(128, 64, 1, 2, 1, 32) : Gpt2(512, 768, 2, 12, 16, 1024);
  workload.attention_dropout = 0.1;
  WEFT_ASSIGN_OR_RETURN(
      Trial trial, Trial::Create(workload, {.precision = precision, .device = DeviceKind::kCuda}));
  TimedRun run(std::move(trial));
  for (int round = 0; round < (quick ? 1 : kRounds); ++round) WEFT_RETURN_IF_ERROR(run.TakeTurn());
  std::map<std::string, Observation> by_rated_op;
  for (const auto& [name, observation] : run.Observations()) {
    if (const OpDef* op = FindOp(name)) by_rated_op.emplace(RatedAs(*op), observation);
  }
  return by_rated_op;
}

// The bfloat16 rates of attention are cuDNN's, and these are the rates of Weft's own kernels.
absl::Status MeasureTiledAttention(bool quick, Machine& machine) {
  WEFT_ASSIGN_OR_RETURN(const auto wide, ObserveTiles(quick, Precision::kFloat32));
  WEFT_ASSIGN_OR_RETURN(const auto narrow, ObserveTiles(quick, Precision::kBFloat16));
  double cudnn_s = 0;
  double tensor_tiles_s = 0;
  for (const char* op : kAttentionOps) {
    OpRates& rates = machine.ops.at(op);
    rates.float32_flops_per_s = RateOf(wide.at(op).seconds / wide.at(op).amounts[1]);
    cudnn_s += narrow.at(op).amounts[1] / rates.bfloat16_flops_per_s;
    tensor_tiles_s += narrow.at(op).seconds;
  }
  if (tensor_tiles_s > 0)
    machine.tensor_tiles_speed = Rounded(std::clamp(cudnn_s / tensor_tiles_s, 0.001, 1000.0));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Calibration> Calibrate(DeviceKind device, bool quick) {
  WEFT_ASSIGN_OR_RETURN(Calibration calibration, Survey({.device = device}));
  Machine& machine = calibration.machine;
  // Two ranks keep all the cores busy, as a job does, and have something to send.
  const int ranks = (machine.gpu ? machine.ranks_per_host : machine.cores) > 1 ? 2 : 1;
  const int threads = machine.gpu ? 1 : ThreadsOf({}, Mesh({{"all", ranks}}));
  int64_t scale = machine.gpu ? 4 : 1;
  if (threads >= 8) scale = 2;

  const auto add_run = [&](const Sizes& sizes, Precision precision, int sharers,
                           std::vector<TimedRun>& to) -> absl::Status {
    const ModelLayout layout =
        sizes.splits_layers ? ModelLayout{.tp = sharers} : ModelLayout{.dp = sharers};
    WEFT_ASSIGN_OR_RETURN(
        Trial trial,
        Trial::Create(WorkloadOf(sizes, quick ? 1 : scale, sizes.splits_layers ? 1 : ranks),
                      {.microbatches = 2,
                       .zero = 3,
                       .precision = precision,
                       .overlap = Overlap::kNone,
                       .device = machine.gpu ? DeviceKind::kCuda : DeviceKind::kCpu},
                      layout));
    to.emplace_back(std::move(trial));
    return absl::OkStatus();
  };
  std::vector<TimedRun> runs;
  for (const Sizes& sizes : absl::MakeSpan(kRuns).first(quick ? 1 : kRuns.size())) {
    if (!machine.gpu || sizes.family != Family::kMixtral)
      WEFT_RETURN_IF_ERROR(add_run(sizes, Precision::kAuto, ranks, runs));
  }
  std::vector<TimedRun> narrow_runs;
  for (const int index : absl::MakeSpan(kNarrowRuns).first(quick ? 1 : kNarrowRuns.size())) {
    if (!machine.gpu)
      WEFT_RETURN_IF_ERROR(add_run(kRuns[index], Precision::kBFloat16, ranks, narrow_runs));
  }
  std::vector<TimedRun> lone_runs;
  for (const int index : absl::MakeSpan(kLoneRuns).first(quick ? 1 : kLoneRuns.size())) {
    if (!machine.gpu && ranks > 1)
      WEFT_RETURN_IF_ERROR(add_run(kRuns[index], Precision::kFloat32, 1, lone_runs));
  }
  // Taking turns spreads any slow spell of the host over all of them.
  for (int round = 0; round < (quick ? 1 : kRounds); ++round) {
    for (std::vector<TimedRun>* some : {&runs, &narrow_runs, &lone_runs}) {
      for (TimedRun& run : *some) WEFT_RETURN_IF_ERROR(run.TakeTurn());
    }
  }
  const Machine unfitted = machine;
  FitMachine(runs, narrow_runs, threads, machine);
  FitBFloat16(narrow_runs, threads, machine);
  machine.lone_rank_overhead = OverheadOf(lone_runs, ThreadsOf({}, Mesh()), machine);
  if (!machine.gpu) return calibration;
  if (!machine.cudnn) {
    // The runs timed Weft's own kernels, which say nothing of a cuDNN that is installed later.
    for (const char* op : kAttentionOps) machine.ops[op] = unfitted.ops.at(op);
  }
  runs.clear();
  WEFT_RETURN_IF_ERROR(MeasureTiledAttention(quick, machine));
  // For a GPU whose maker's figure is not known, the measured rate of products is the nearest.
  const double products = machine.ops.at("matmul").bfloat16_flops_per_s;
  machine.peak_float32_flops_per_s =
      GpuPeakFlops(machine.name, DType::kF32).value_or(machine.peak_float32_flops_per_s);
  machine.peak_bfloat16_flops_per_s =
      GpuPeakFlops(machine.name, DType::kBF16)
          .value_or(std::isfinite(products) ? products : machine.peak_bfloat16_flops_per_s);
  return calibration;
}

}  // namespace weft::trainer
