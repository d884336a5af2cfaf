// Binds max pooling and resampling to their kernels. Their tables of windows and taps are
// constants.
#include <span>
#include <vector>

#include "autograd/ops/convolution.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/spatial/pooling.h"

namespace weft::runtime::cuda {
namespace {

template <typename T>
void AppendTable(const std::vector<T>& table, std::vector<std::byte>& constants) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(table));
  constants.insert(constants.end(), bytes.begin(), bytes.end());
}

Kernel PrepareMaxPooling(const BoundNode& bound) {
  const ShardType& result = bound.result();
  PoolProblem problem = {ElementOf(result), result.size(), result.shape.back()};
  const auto narrow = [](int64_t number) { return static_cast<int32_t>(number); };
  std::vector<PoolSpan> spans;
  auto* next = problem.axes.data();
  for (const autograd::PoolAxis& axis : autograd::PoolAxesOf(bound.node)) {
    *next++ = {narrow(axis.extent), narrow(std::ssize(axis.windows)), narrow(axis.step),
               narrow(std::ssize(spans))};
    for (const auto [first, count] : axis.windows) spans.push_back({narrow(first), narrow(count)});
  }
  Kernel kernel = {[problem](const KernelCall& call) {
    const auto* table = reinterpret_cast<const PoolSpan*>(call.constants);
    return ToStatus(call.operands.size() == 1
                        ? LaunchMaxPool(call.stream, problem, table, call.operand(0),
                                        call.result(0), call.result<int32_t>(1))
                        : LaunchMaxPoolGrad(call.stream, problem, table, call.operand(0),
                                            call.operand<int32_t>(1), call.result()));
  }};
  AppendTable(spans, kernel.constants);
  return kernel;
}

Kernel PrepareResample(const BoundNode& bound) {
  const auto matrix = autograd::Resampling::Of(bound.node, bound.operand(0).shape);
  const ResampleProblem problem = {ElementOf(bound.result()), matrix.outer, matrix.extent,
                                   matrix.size(), matrix.inner};
  Kernel kernel = {[problem](const KernelCall& call) {
    const auto* starts = reinterpret_cast<const int64_t*>(call.constants);
    const auto* taps = reinterpret_cast<const DeviceTap*>(starts + problem.size + 1);
    return ToStatus(
        LaunchResample(call.stream, problem, starts, taps, call.operand(0), call.result()));
  }};
  std::vector<DeviceTap> taps;
  taps.reserve(matrix.taps.size());
  for (const Tap& tap : matrix.taps) taps.push_back({tap.from, static_cast<float>(tap.weight)});
  AppendTable(matrix.starts, kernel.constants);
  AppendTable(taps, kernel.constants);
  return kernel;
}

const KernelRegistration kMaxPool({"max_pool", PrepareMaxPooling});
const KernelRegistration kMaxPoolGrad({"max_pool_grad", PrepareMaxPooling});
const KernelRegistration kResample({"resample", PrepareResample});

}  // namespace
}  // namespace weft::runtime::cuda
