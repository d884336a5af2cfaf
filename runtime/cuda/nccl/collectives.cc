// Collectives, as calls of NCCL between copies to and from the workspace.
#include "autograd/ir/collectives.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/cuda/general/mover.h"
#include "runtime/cuda/general/parts.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/nccl/channel.h"
#include "runtime/plan/parts.h"

namespace weft::cuda {
namespace {

// Takes the addresses of the two lists of parts.
using Transfer = std::function<absl::Status(const KernelCall&, const void* in, void* out)>;

Kernel Moving(const CollectiveParts& parts, Transfer transfer) {
  return {.run = [parts, transfer = std::move(transfer), pack = Mover(parts.sent.staging),
                  unpack = Mover(parts.received.staging)](const KernelCall& call) -> absl::Status {
            void* const in = parts.sent.Start(call.workspace, call.operands[0]);
            void* const out = parts.received.Start(call.workspace, call.results[0]);
            WEFT_RETURN_IF_ERROR(pack.Launch(call.stream, call.operands, {in}));
            WEFT_RETURN_IF_ERROR(transfer(call, in, out));
            return unpack.Launch(call.stream, {out}, call.results);
          },
          .workspace_bytes = parts.workspace_bytes};
}

// A reduction that NCCL lacks: every member's share of this rank's result comes to the workspace,
// and is folded there.
Kernel PrepareFold(const BoundNode& bound, const CollectiveParts& parts, Reduction reduction) {
  const DType dtype = bound.result().dtype;
  const int64_t members = std::ssize(GroupOf(bound.node, bound.rank));
  const int64_t count = parts.received.counts[0];
  const std::vector<int64_t> shares(members, parts.received.bytes[0]);
  const bool scatters = Scatters(bound.node);
  Kernel kernel =
      Moving(parts, [=](const KernelCall& call, const void* in, void* out) -> absl::Status {
        std::byte* const inbox = call.workspace + parts.workspace_bytes;
        WEFT_RETURN_IF_ERROR(
            scatters ? call.channel->AllToAll(call.stream, in, parts.sent.bytes, inbox, shares)
                     : call.channel->AllGather(call.stream, in, inbox, shares, DType::kBool));
        return ToStatus(LaunchFold(call.stream, static_cast<Element>(dtype),
                                   static_cast<Combiner>(reduction), members, count, inbox, out));
      });
  kernel.workspace_bytes += members * shares[0];
  return kernel;
}

Kernel PrepareReduction(const BoundNode& bound) {
  const CollectiveParts parts(bound);
  const DType dtype = bound.result().dtype;
  const Reduction reduction = bound.node.operand(0)->layout()->reduction;
  if (!NcclCanReduce(dtype, reduction)) return PrepareFold(bound, parts, reduction);
  return Moving(parts, [=, counts = parts.sent.counts, scatters = Scatters(bound.node)](
                           const KernelCall& call, const void* in, void* out) {
    return scatters ? call.channel->ReduceScatter(call.stream, in, out, counts, dtype, reduction)
                    : call.channel->AllReduce(call.stream, in, out, counts[0], dtype, reduction);
  });
}

Kernel PrepareAllGather(const BoundNode& bound) {
  const CollectiveParts parts(bound);
  return Moving(parts, [counts = parts.received.counts, dtype = bound.result().dtype](
                           const KernelCall& call, const void* in, void* out) {
    return call.channel->AllGather(call.stream, in, out, counts, dtype);
  });
}

Kernel PrepareExchange(const BoundNode& bound) {
  const CollectiveParts parts(bound);
  return Moving(parts, [sent = parts.sent.bytes, received = parts.received.bytes](
                           const KernelCall& call, const void* in, void* out) {
    return call.channel->AllToAll(call.stream, in, sent, out, received);
  });
}

bool HasFewAxes(const Node& node) {
  return std::ranges::all_of(node.operands(), [](const Value* operand) {
    return std::ssize(operand->shape()) <= kMaxAxes;
  });
}

KernelRegistration Register(std::string op, Kernel (*prepare)(const BoundNode&)) {
  return KernelRegistration({.op = std::move(op), .prepare = prepare, .accepts = HasFewAxes});
}

const std::array kCollectives = {
    Register("all_reduce", PrepareReduction), Register("reduce_scatter", PrepareReduction),
    Register("all_gather", PrepareAllGather), Register("all_to_all", PrepareExchange),
    Register("transfer", PrepareExchange),    Register("send", PrepareExchange),
};

}  // namespace
}  // namespace weft::cuda
