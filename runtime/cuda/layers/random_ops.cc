#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cuda/kernel.h"
#include "runtime/cuda/layers/random.h"

namespace weft::runtime::cuda {
namespace {

// A kernel that calls `launch(call, runs of the result, number of the random stream)`. The runs'
// axes are its constants.
template <typename Launcher>
Kernel WithRuns(const BoundNode& op, Launcher launch) {
  const Window& shard = op.result();
  const Shape strides = RowMajorStrides(op.node.result()->shape());
  ShardRuns runs = {.size = shard.size(), .run_length = 1};
  std::vector<RunAxis> axes;
  for (int d = static_cast<int>(strides.size()) - 1; d >= 0; --d) {
    runs.first += shard.offset[d] * strides[d];
    if (strides[d] == runs.run_length) {
      runs.run_length *= shard.shape[d];
    } else if (!axes.empty() && strides[d] == axes.back().extent * axes.back().stride) {
      axes.back().extent *= shard.shape[d];
    } else if (shard.shape[d] > 1) {
      axes.push_back({shard.shape[d], strides[d]});
    }
  }
  runs.num_axes = static_cast<int>(axes.size());
  const auto run = [=, purpose = op.node.attr<int64_t>("stream")](const KernelCall& call) {
    ShardRuns placed = runs;
    placed.axes = reinterpret_cast<const RunAxis*>(call.constants);
    return ToStatus(launch(call, placed, purpose));
  };
  const auto bytes = std::as_bytes(std::span(axes));
  return {.run = run, .constants = std::vector<std::byte>(bytes.begin(), bytes.end())};
}

Kernel PrepareRandomBits(const BoundNode& op) {
  return WithRuns(op, [](const KernelCall& call, const ShardRuns& runs, int64_t purpose) {
    return LaunchRandomBits(call.stream, runs, call.operand<int32_t>(0), purpose,
                            call.result<uint32_t>());
  });
}

Kernel PrepareDropout(const BoundNode& op) {
  const Element element = ElementOf(op.result());
  const auto rate = static_cast<float>(op.node.attr<double>(kDropoutRate));
  return WithRuns(op, [=](const KernelCall& call, const ShardRuns& runs, int64_t purpose) {
    return LaunchDropout(call.stream, element, runs, call.operand<int32_t>(1), purpose, rate,
                         call.operand(0), call.result());
  });
}

const KernelRegistration kRandomBits({"random_bits", PrepareRandomBits});
const KernelRegistration kDropout({"dropout", PrepareDropout});

}  // namespace
}  // namespace weft::runtime::cuda
