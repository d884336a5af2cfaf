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

namespace weft::runtime::cuda {
namespace {

// Takes the addresses of the two lists of parts.
using Transfer = std::function<absl::Status(const KernelCall&, const void* in, void* out)>;

Kernel WithStaging(const CollectiveParts& parts, Transfer transfer) {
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

// For a reduction that NCCL cannot do. Every member's term of this rank's result is received into
// the workspace, and a kernel reduces them there.
Kernel PrepareFold(const BoundNode& bound, const CollectiveParts& parts, Reduction reduction) {
  const DType dtype = bound.result().dtype;
  const int64_t members = std::ssize(GroupOf(bound.node, bound.rank));
  const int64_t count = parts.received.counts[0];
  const std::vector<int64_t> shares(members, parts.received.bytes[0]);
  const bool scatters = Scatters(bound.node);
  Kernel kernel =
      WithStaging(parts, [=](const KernelCall& call, const void* in, void* out) -> absl::Status {
        std::byte* const gathered = call.workspace + parts.workspace_bytes;
        WEFT_RETURN_IF_ERROR(
            scatters ? call.channel->AllToAll(call.stream, in, parts.sent.bytes, gathered, shares)
                     : call.channel->AllGather(call.stream, in, gathered, shares, DType::kBool));
        return ToStatus(LaunchFold(call.stream, static_cast<Element>(dtype),
                                   static_cast<Combiner>(reduction), members, count, gathered,
                                   out));
      });
  kernel.workspace_bytes += members * shares[0];
  return kernel;
}

Kernel PrepareCollective(const BoundNode& bound) {
  const Node& node = bound.node;
  const CollectiveParts parts(bound);
  const DType dtype = bound.result().dtype;
  const Reduction reduction =
      Reduces(node) ? node.operand(0)->layout()->reduction : Reduction::kSum;
  if (!NcclCanReduce(dtype, reduction)) return PrepareFold(bound, parts, reduction);
  return WithStaging(
      parts, [=, scatters = Scatters(node), reduces = Reduces(node), gathers = Gathers(node)](
                 const KernelCall& call, const void* in, void* out) {
        const NcclChannel& channel = *call.channel;
        const std::vector<int64_t>& counts = gathers ? parts.received.counts : parts.sent.counts;
        if (scatters) return channel.ReduceScatter(call.stream, in, out, counts, dtype, reduction);
        if (reduces) return channel.AllReduce(call.stream, in, out, counts[0], dtype, reduction);
        if (gathers) return channel.AllGather(call.stream, in, out, counts, dtype);
        return channel.AllToAll(call.stream, in, parts.sent.bytes, out, parts.received.bytes);
      });
}

bool HasFewAxes(const Node& node) {
  return std::ranges::all_of(node.operands(), [](const Value* operand) {
    return std::ssize(operand->shape()) <= kMaxAxes;
  });
}

KernelRegistration RegisterCollective(std::string op) {
  return KernelRegistration({std::move(op), PrepareCollective, HasFewAxes});
}

const std::array kCollectives = {
    RegisterCollective("all_reduce"),
    RegisterCollective("reduce_scatter"),
    RegisterCollective("all_gather"),
    RegisterCollective("all_to_all"),
    RegisterCollective("permute"),
    RegisterCollective("zigzag"),
    RegisterCollective("transfer"),
    RegisterCollective("send"),
    // NCCL takes its sizes from the host, so these send every row, whatever their masks say.
    RegisterCollective("dispatch"),
    RegisterCollective("combine"),
};

}  // namespace
}  // namespace weft::runtime::cuda
