// Binds the attention ops' operands and results to their kernels.
#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "autograd/base/status.h"
#include "autograd/ops/attention.h"
#include "runtime/cuda/attention/dispatch.h"
#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/cuda/general/reduce.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

using autograd::AttentionMask;

AttentionProblem ProblemOf(const BoundNode& bound) {
  const AttentionMask mask = AttentionMask::Of(bound.node);
  const auto [q, k] = QueryAndKeyShapes(bound.node, bound.operand(0).shape, bound.operand(1).shape);
  AttentionProblem problem = {
      .element = ElementOf(bound.operand(0)),
      .batch = q[0],
      .queries = q[1],
      .keys = k[1],
      .key_heads = q[2],
      .group = q[3],
      .head_dim = q[4],
      .scale = static_cast<float>(bound.node.attr<double>("scale")),
      .dropout_rate = static_cast<float>(bound.node.attr<double>(kDropoutRate)),
      .soft_cap = static_cast<float>(mask.soft_cap),
      .window = static_cast<int>(mask.window),
      .causal = mask.causal,
      .biased = AttentionMask::Has(mask.bias)};
  if (problem.biased) {
    const Shape& shape = bound.operand(mask.bias).shape;
    const Shape strides = RowMajorStrides(shape);
    const auto along = [&](int axis) { return shape[axis] == 1 ? 0 : strides[axis]; };
    problem.bias = {along(0), along(1), along(2), along(3)};
  }
  problem = problem.Dense();
  if (TakesOneQkv(bound.node)) {
    const VectorStrides view = {3 * problem.q.batch, 3 * problem.q.token, problem.q.key_head};
    problem.q = problem.k = problem.v = problem.dq = problem.dk = problem.dv = view;
  }
  return problem;
}

// Finds a call's tensors among its operands and results. The caller sets the gradients.
AttentionTensors TensorsOf(Direction direction, const AttentionMask& mask, const KernelCall& call) {
  const bool forward = direction == Direction::kForward;
  // In a backward op, the operands out, lse and d_out come just before the positions.
  const int out = mask.positions - 3;
  return {.q = call.operand(0),
          .k = call.operand(1),
          .v = call.operand(2),
          .positions = call.operand<int32_t>(mask.positions),
          .first_keys = call.operand<int32_t>(mask.first_keys),
          .last_keys = call.operand<int32_t>(mask.last_keys),
          .key_positions = call.operand<int32_t>(mask.key_positions),
          .row_bits = call.operand<int32_t>(mask.row_bits),
          .bias = call.operand<float>(mask.bias),
          .out = forward ? call.results[0] : call.operands[out],
          .lse = static_cast<float*>(forward ? call.results[1] : call.operands[out + 1]),
          .d_out = forward ? nullptr : call.operand(out + 2)};
}

// Makes the kernel of an op that runs one forward or backward pass of attention. `body(call,
// tensors, scratch, pass)` fills in the remaining tensors and calls `pass` with them. It may use
// `scratch_bytes` at `scratch`.
template <typename Body>
Kernel AroundPass(const BoundNode& bound, Direction direction, std::string_view name,
                  int64_t scratch_bytes, Body body) {
  const auto dispatch = std::make_shared<AttentionDispatch>(
      direction, ProblemOf(bound),
      AttentionTraitsOf(bound.node, bound.operand(0).shape, bound.operand(1).shape), name);
  const auto run = [=, mask = AttentionMask::Of(bound.node)](const KernelCall& call) {
    std::byte* scratch =
        call.workspace + (-reinterpret_cast<uintptr_t>(call.workspace) % kScratchAlignment);
    return body(call, TensorsOf(direction, mask, call), scratch, [&](const AttentionTensors& x) {
      return dispatch->Run(call.stream, x, scratch + ScratchBytes(scratch_bytes));
    });
  };
  return {.run = run,
          .workspace_bytes =
              kScratchAlignment + ScratchBytes(scratch_bytes) + dispatch->workspace_bytes(),
          .load = [dispatch](const KernelCall& call) { return dispatch->Load(call.stream); }};
}

Kernel PrepareAttention(const BoundNode& bound, std::string_view name) {
  return AroundPass(bound, Direction::kForward, name, 0,
                    [](const KernelCall&, const AttentionTensors& x, std::byte*, const auto& pass) {
                      return pass(x);
                    });
}

// q, k and v are read until the end, so a gradient that overwrites one is first made in scratch.
Kernel PrepareAttentionGrad(const BoundNode& bound, std::string_view name) {
  std::array<int64_t, 3> bytes = {};
  int64_t scratch_bytes = 0;
  for (const int i : {0, 1, 2}) {
    if (!bound.node.attr<bool>("in_place")) break;
    bytes[i] = bound.result(i).size() * bound.result(i).element_bytes();
    scratch_bytes += ScratchBytes(bytes[i]);
  }
  const auto body = [bytes](const KernelCall& call, AttentionTensors x, std::byte* scratch,
                            const auto& pass) -> absl::Status {
    const std::array gradients = {&x.dq, &x.dk, &x.dv};
    for (const int i : {0, 1, 2}) {
      *gradients[i] = bytes[i] > 0 && call.result(i) == call.operand(i) ? scratch : call.result(i);
      scratch += ScratchBytes(bytes[i]);
    }
    WEFT_RETURN_IF_ERROR(pass(x));
    for (const int i : {0, 1, 2}) {
      if (*gradients[i] == call.result(i) || bytes[i] == 0) continue;
      WEFT_RETURN_IF_ERROR(ToStatus(cudaMemcpyAsync(call.result(i), *gradients[i], bytes[i],
                                                    cudaMemcpyDeviceToDevice, call.stream)));
    }
    return absl::OkStatus();
  };
  return AroundPass(bound, Direction::kBackward, name, scratch_bytes, body);
}

// q, k and v lie side by side in each token of the first operand, and their gradients in the
// result.
template <Direction kDirection>
Kernel PrepareQkvAttention(const BoundNode& bound, std::string_view name) {
  const ShardType& qkv = bound.operand(0);
  const auto body = [part = qkv.shape[3] * qkv.shape[4] * qkv.element_bytes()](
                        const KernelCall& call, AttentionTensors x, std::byte*, const auto& pass) {
    x.k = call.operand<std::byte>(0) + part;
    x.v = call.operand<std::byte>(0) + (2 * part);
    if (kDirection == Direction::kBackward) {
      x.dq = call.result();
      x.dk = call.result<std::byte>() + part;
      x.dv = call.result<std::byte>() + (2 * part);
    }
    return pass(x);
  };
  return AroundPass(bound, kDirection, name, 0, body);
}

// The gradient of every score, summed over the axes that share one bias.
Kernel PrepareBiasGrad(const BoundNode& bound, std::string_view name) {
  const AttentionProblem p = ProblemOf(bound);
  const Shape scores = {p.batch, p.key_heads, p.group, p.queries, p.keys};
  const Shape& kept = bound.result().shape;
  Shape reduced = scores;
  for (size_t axis = 0; axis < kept.size(); ++axis)
    reduced[axis] = kept[axis] == 1 ? scores[axis] : 1;
  const Shape strides = RowMajorStrides(scores);
  const Reduce sum = {Combiner::kSum, Element::kF32, Element::kF32, Walk<1>(kept, {strides}),
                      Walk<1>(reduced, {strides})};
  const bool sums = NumElements(reduced) > 1 && NumElements(kept) > 0;
  // The size of the scores' gradients. They go straight to the result unless they must be summed.
  const int64_t bytes = NumElements(sums ? scores : kept) * 4;
  const auto body = [=](const KernelCall& call, AttentionTensors x, std::byte* scratch,
                        const auto& pass) -> absl::Status {
    x.d_scores = sums ? reinterpret_cast<float*>(scratch) : call.result<float>();
    WEFT_RETURN_IF_ERROR(ToStatus(cudaMemsetAsync(x.d_scores, 0, bytes, call.stream)));
    WEFT_RETURN_IF_ERROR(pass(x));
    if (!sums) return absl::OkStatus();
    return ToStatus(
        LaunchReduce(call.stream, sum, x.d_scores, call.result(), scratch + ScratchBytes(bytes)));
  };
  return AroundPass(bound, Direction::kBackward, name,
                    sums ? ScratchBytes(bytes) + ReduceWorkspaceBytes(sum) : 0, body);
}

using PrepareNamed = Kernel (*)(const BoundNode&, std::string_view);

std::array<KernelRegistration, 3> RegisterAttention(const std::string& op, PrepareNamed prepare) {
  const auto named = [&](std::string_view name) {
    return KernelRegistration(
        {.op = op,
         .prepare = [=](const BoundNode& bound) { return prepare(bound, name); },
         .name = name});
  };
  return {named(kCudnnKernel), named(kTensorTilesKernel), named(kFloatTilesKernel)};
}

const std::array kAttentionKernels = {
    RegisterAttention("attention", PrepareAttention),
    RegisterAttention("attention_grad", PrepareAttentionGrad),
    RegisterAttention("attention_bias_grad", PrepareBiasGrad),
    RegisterAttention("qkv_attention", PrepareQkvAttention<Direction::kForward>),
    RegisterAttention("qkv_attention_grad", PrepareQkvAttention<Direction::kBackward>),
};

}  // namespace
}  // namespace weft::runtime::cuda
