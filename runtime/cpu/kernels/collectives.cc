// Collectives, as calls of a channel between copies to and from the workspace.
#include <array>
#include <utility>

#include "autograd/base/status.h"
#include "runtime/comm/communicator.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/mover.h"
#include "runtime/plan/parts.h"

namespace weft {
namespace {

// `move` takes the channel, the addresses of the two lists of parts, and the lists.
template <typename Call>
Kernel Moving(const KernelSetup& setup, Call move) {
  const CollectiveParts parts(setup);
  return Kernel(
      [=, pack = Mover(parts.sent.staging),
       unpack = Mover(parts.received.staging)](const KernelCall& call) -> absl::Status {
        void* const in = parts.sent.Start(call.workspace, call.operands[0]);
        void* const out = parts.received.Start(call.workspace, call.results[0]);
        pack.Run(call.pool, call.operands, {in});
        WEFT_RETURN_IF_ERROR(move(*call.channel, in, out, parts));
        unpack.Run(call.pool, {out}, call.results);
        return absl::OkStatus();
      },
      parts.workspace_bytes);
}

Reduction ReductionOf(const KernelSetup& setup) {
  return setup.node.operand(0)->layout()->reduction;
}

Kernel PrepareAllReduce(const KernelSetup& setup) {
  return Moving(setup,
                [dtype = setup.result().dtype, reduction = ReductionOf(setup)](
                    Channel& channel, const void* in, void* out, const CollectiveParts& parts) {
                  return channel.AllReduce(in, out, parts.sent.counts[0], dtype, reduction);
                });
}

Kernel PrepareReduceScatter(const KernelSetup& setup) {
  return Moving(setup,
                [dtype = setup.result().dtype, reduction = ReductionOf(setup)](
                    Channel& channel, const void* in, void* out, const CollectiveParts& parts) {
                  return channel.ReduceScatter(in, out, parts.sent.counts, dtype, reduction);
                });
}

Kernel PrepareAllGather(const KernelSetup& setup) {
  return Moving(setup, [dtype = setup.result().dtype](Channel& channel, const void* in, void* out,
                                                      const CollectiveParts& parts) {
    return channel.AllGather(in, out, parts.received.counts, dtype);
  });
}

Kernel PrepareExchange(const KernelSetup& setup) {
  return Moving(setup,
                [](Channel& channel, const void* in, void* out, const CollectiveParts& parts) {
                  return channel.AllToAll(in, parts.sent.bytes, out, parts.received.bytes);
                });
}

KernelRegistration Register(std::string op, Kernel (*prepare)(const KernelSetup&)) {
  return KernelRegistration({.op = std::move(op), .prepare = prepare, .handles_bf16 = true});
}

const std::array kCollectives = {
    Register("all_reduce", PrepareAllReduce), Register("reduce_scatter", PrepareReduceScatter),
    Register("all_gather", PrepareAllGather), Register("all_to_all", PrepareExchange),
    Register("transfer", PrepareExchange),    Register("send", PrepareExchange),
};

}  // namespace
}  // namespace weft
