#include "runtime/cuda/fusion/device_tape.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "autograd/base/status.h"
#include "autograd/ops/fusion.h"
#include "runtime/cuda/choice/fusion_choice.h"
#include "runtime/cuda/fusion/schedule.h"
#include "runtime/fusion/lower.h"
#include "runtime/fusion/primitives.h"

namespace weft::runtime::cuda {
namespace {

constexpr int64_t kTapeAlignment = 64;

int64_t Aligned(int64_t bytes) { return CeilDiv(bytes, kTapeAlignment) * kTapeAlignment; }

// Returns the items' offset.
template <typename T>
int64_t AppendBytes(const std::vector<T>& items, std::vector<std::byte>& bytes) {
  const int64_t at = Aligned(std::ssize(bytes));
  bytes.resize(at);
  const std::span<const std::byte> added = std::as_bytes(std::span(items));
  bytes.insert(bytes.end(), added.begin(), added.end());
  return at;
}

Walk<1> Line(int64_t extent, int64_t stride) {
  return {Shape{extent}, {std::span<const int64_t>(&stride, 1)}};
}

Kernel PrepareTape(const BoundNode& bound) {
  Kernel kernel;
  absl::StatusOr<DeviceTape> tape = DeviceTape::Create(bound, kernel.constants);
  if (!tape.ok()) return FailingKernel(tape.status());
  kernel.workspace_bytes = tape->workspace_bytes();
  kernel.run = [tape = *std::move(tape)](const KernelCall& call) { return tape.Run(call); };
  return kernel;
}

// A lone elementwise op is a tape too.
const std::vector<KernelRegistration> kTapeKernels = [] {
  std::vector<std::string> ops = ElementwisePrimitives();
  ops.insert(ops.end(), kGpuTapeOps.begin(), kGpuTapeOps.end());
  ops.emplace_back(autograd::kFusion);
  std::vector<KernelRegistration> kernels;
  kernels.reserve(ops.size());
  for (const std::string& op : ops)
    kernels.emplace_back(KernelDef{op, PrepareTape, DeviceTape::Accepts});
  return kernels;
}();

}  // namespace

absl::StatusOr<DeviceTape> DeviceTape::Create(const BoundNode& bound,
                                              std::vector<std::byte>& constants) {
  const Node& node = bound.node;
  WEFT_ASSIGN_OR_RETURN(const Tape tape, LowerToTape(bound));
  const absl::StatusOr<TapeSchedule> schedule =
      ScheduleTape(tape, node.num_operands(), node.num_results());
  if (!schedule.ok()) return WithContext(schedule.status(), node.Describe());

  DeviceTape made;
  const SweepList& list = schedule->list;
  made.launch_ = {.grid = schedule->grid,
                  .slots = list.slots,
                  .rows = NumElements(tape.rows),
                  .row_sweeps = schedule->row_sweeps,
                  .num_sweeps = static_cast<int32_t>(list.sweeps.size())};
  constants.clear();
  AppendBytes(list.sweeps, constants);
  made.steps_at_ = AppendBytes(list.steps, constants);
  made.accesses_at_ = AppendBytes(list.accesses, constants);

  for (const TapeInstruction& store : tape.instructions) {
    if (store.op != TapeOp::kStoreSumOfRows || store.access.first_column != 0) continue;
    const int result = store.access.tensor;
    const int64_t columns = store.access.pitch;
    const int64_t groups = schedule->grid.groups();
    const Reduce reduce = {Combiner::kSum, Element::kF32, ElementOf(bound.result(result)),
                           Line(columns, 1), Line(groups, columns)};
    made.sums_.push_back({result, reduce, made.Reserve(groups * columns * SizeOf(DType::kF32)),
                          made.Reserve(ReduceWorkspaceBytes(reduce))});
  }
  std::map<int, int64_t> detour_at;  // By result.
  for (const auto& [result, operand] : schedule->unsafe_in_place) {
    const auto& overwrites = node.op().overwrites;
    if (!overwrites || std::ranges::count(overwrites(node, result), operand) == 0) continue;
    const int64_t bytes = bound.result(result).size() * bound.result(result).element_bytes();
    if (!detour_at.contains(result)) detour_at[result] = made.Reserve(bytes);
    made.detours_.push_back({result, operand, detour_at[result], bytes});
  }
  return made;
}

bool DeviceTape::Accepts(const Node& node) {
  const auto fits = [](const Value* value) { return value->rank() <= kMaxAxes; };
  const size_t products = node.regions().empty() ? 0 : autograd::ProductsIn(node).size();
  return std::ranges::all_of(node.operands(), fits) && std::ranges::all_of(node.results(), fits) &&
         node.operands().size() + node.results().size() + products <= TapeTensors().size();
}

absl::Status DeviceTape::Run(const KernelCall& call, absl::Span<void* const> products) const {
  TapeTensors tensors = {};
  void** results = std::ranges::copy(call.operands, tensors.data()).out;
  std::ranges::copy(products, std::ranges::copy(call.results, results).out);
  const auto is_taken = [&](const Detour& detour) {
    return call.results[detour.result] == call.operands[detour.operand];
  };
  for (const SumOfRows& sum : sums_) results[sum.result] = call.workspace + sum.parts_at;
  for (const Detour& detour : detours_) {
    if (is_taken(detour)) results[detour.result] = call.workspace + detour.at;
  }

  TapeLaunch launch = launch_;
  launch.sweeps = reinterpret_cast<const Sweep*>(call.constants);
  launch.steps = reinterpret_cast<const TapeStep*>(call.constants + steps_at_);
  launch.accesses = reinterpret_cast<const TensorAccess*>(call.constants + accesses_at_);
  WEFT_RETURN_IF_ERROR(ToStatus(LaunchTape(call.stream, launch, tensors)));

  for (const SumOfRows& sum : sums_) {
    WEFT_RETURN_IF_ERROR(
        ToStatus(LaunchReduce(call.stream, sum.reduce, results[sum.result], call.result(sum.result),
                              call.workspace + sum.workspace_at)));
  }
  for (const Detour& detour : detours_) {
    if (!is_taken(detour)) continue;
    WEFT_RETURN_IF_ERROR(
        ToStatus(cudaMemcpyAsync(call.result(detour.result), results[detour.result], detour.bytes,
                                 cudaMemcpyDeviceToDevice, call.stream)));
  }
  return absl::OkStatus();
}

int64_t DeviceTape::Reserve(int64_t bytes) {
  return std::exchange(workspace_bytes_, workspace_bytes_ + Aligned(bytes));
}

Kernel FailingKernel(absl::Status error) {
  const auto fail = [error = std::move(error)](const KernelCall&) { return error; };
  return {.run = fail, .load = fail};
}

}  // namespace weft::runtime::cuda
