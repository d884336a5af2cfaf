// Collectives. Channels move parts that lie end to end; other pieces go through the workspace.
#include "autograd/ir/collectives.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/comm/communicator.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/loops.h"
#include "runtime/plan/plan.h"

namespace weft {
namespace {

// Whether `box` is one run of the storage of `held`.
bool IsContiguous(const Window& held, const Window& box) {
  const Shape strides = RowMajorStrides(held.shape);
  int64_t span = 1;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    span += (box.shape[axis] - 1) * strides[axis];
  return span == box.size();
}

// A piece of one buffer for each member of the group, as the parts that a channel wants.
class Parts {
 public:
  // Each piece is what `held` shares with a member's window, or nothing. Any staging starts at
  // `workspace_offset`.
  Parts(const ShardType& held, const std::vector<std::optional<Window>>& windows,
        int64_t workspace_offset = 0)
      : workspace_offset_(workspace_offset) {
    const int64_t element_bytes = held.element_bytes();
    int64_t total = 0;
    for (const std::optional<Window>& window : windows) {
      const Window box = window && held.size() > 0 ? Intersect(held, *window) : Window::Whole({0});
      counts_.push_back(box.size());
      bytes_.push_back(box.size() * element_bytes);
      if (box.size() == 0) continue;
      const Strided in_buffer = Strided::Within(held, box);
      const Strided in_workspace = {RowMajorStrides(box.shape), total};
      if (total == 0) first_byte_ = in_buffer.first * element_bytes;
      staged_ |=
          !IsContiguous(held, box) || (in_buffer.first - total) * element_bytes != first_byte_;
      packs_.emplace_back(box.shape, in_buffer, in_workspace, element_bytes);
      unpacks_.emplace_back(box.shape, in_workspace, in_buffer, element_bytes);
      total += box.size();
    }
    workspace_end_ = workspace_offset + (staged_ ? AlignInArena(total * element_bytes) : 0);
  }

  absl::Span<const int64_t> counts() const { return counts_; }
  absl::Span<const int64_t> bytes() const { return bytes_; }
  int64_t workspace_end() const { return workspace_end_; }

  // Returns where the operand's parts are.
  const void* Pack(const KernelCall& call) const {
    if (!staged_) return call.operand<std::byte>(0) + first_byte_;
    for (const BoxCopy& copy : packs_) copy.Run(call.pool, call.operands[0], Staging(call));
    return Staging(call);
  }

  // Where the result's parts should arrive, before `Unpack`.
  void* Inbox(const KernelCall& call) const {
    return staged_ ? Staging(call) : call.result<std::byte>() + first_byte_;
  }

  void Unpack(const KernelCall& call) const {
    if (!staged_) return;
    for (const BoxCopy& copy : unpacks_) copy.Run(call.pool, Staging(call), call.results[0]);
  }

 private:
  std::byte* Staging(const KernelCall& call) const { return call.workspace + workspace_offset_; }

  std::vector<int64_t> counts_;
  std::vector<int64_t> bytes_;
  std::vector<BoxCopy> packs_;
  std::vector<BoxCopy> unpacks_;
  bool staged_ = false;
  int64_t first_byte_ = 0;
  int64_t workspace_offset_;
  int64_t workspace_end_;
};

bool Feeds(const Node& node, int64_t source, int64_t destination) {
  // In all but a transfer, every member reads from every other.
  return !node.Is("transfer") || std::ranges::count(SourcesOf(node, destination), source) > 0;
}

Parts Sent(const KernelSetup& setup) {
  std::vector<std::optional<Window>> wanted;
  for (const int64_t member : GroupOf(setup.node, setup.rank)) {
    wanted.push_back(Feeds(setup.node, setup.rank, member) ? setup.node.result()->WindowOn(member)
                                                           : std::nullopt);
  }
  return {setup.operand(0), wanted};
}

Parts Received(const KernelSetup& setup, int64_t workspace_offset = 0) {
  std::vector<std::optional<Window>> offered;
  for (const int64_t member : GroupOf(setup.node, setup.rank)) {
    offered.push_back(Feeds(setup.node, member, setup.rank)
                          ? setup.node.operand(0)->WindowOn(member)
                          : std::nullopt);
  }
  return {setup.result(), offered, workspace_offset};
}

Reduction ReductionOf(const KernelSetup& setup) {
  return setup.node.operand(0)->layout()->reduction;
}

Kernel PrepareAllReduce(const KernelSetup& setup) {
  return Kernel([count = setup.result().size(), dtype = setup.result().dtype,
                 reduction = ReductionOf(setup)](const KernelCall& call) {
    return call.channel->AllReduce(call.operands[0], call.results[0], count, dtype, reduction);
  });
}

Kernel PrepareReduceScatter(const KernelSetup& setup) {
  const Parts sent = Sent(setup);
  return Kernel(
      [sent, dtype = setup.result().dtype, reduction = ReductionOf(setup)](const KernelCall& call) {
        return call.channel->ReduceScatter(sent.Pack(call), call.results[0], sent.counts(), dtype,
                                           reduction);
      },
      sent.workspace_end());
}

Kernel PrepareAllGather(const KernelSetup& setup) {
  const Parts received = Received(setup);
  return Kernel(
      [received, dtype = setup.result().dtype](const KernelCall& call) -> absl::Status {
        WEFT_RETURN_IF_ERROR(call.channel->AllGather(call.operands[0], received.Inbox(call),
                                                     received.counts(), dtype));
        received.Unpack(call);
        return absl::OkStatus();
      },
      received.workspace_end());
}

Kernel PrepareExchange(const KernelSetup& setup) {
  const Parts sent = Sent(setup);
  const Parts received = Received(setup, sent.workspace_end());
  return Kernel(
      [sent, received](const KernelCall& call) -> absl::Status {
        WEFT_RETURN_IF_ERROR(call.channel->AllToAll(sent.Pack(call), sent.bytes(),
                                                    received.Inbox(call), received.bytes()));
        received.Unpack(call);
        return absl::OkStatus();
      },
      received.workspace_end());
}

KernelRegistration Register(std::string op, Kernel (*prepare)(const KernelSetup&)) {
  return KernelRegistration({.op = std::move(op), .prepare = prepare, .handles_bf16 = true});
}

const std::array kCollectives = {
    Register("all_reduce", PrepareAllReduce), Register("reduce_scatter", PrepareReduceScatter),
    Register("all_gather", PrepareAllGather), Register("all_to_all", PrepareExchange),
    Register("transfer", PrepareExchange),
};

}  // namespace
}  // namespace weft
