// Ops that change only how a value lies on the mesh. They appear in partitioned graphs, and take
// their meaning from the layouts of their operands and results.
#include <algorithm>
#include <array>
#include <utility>

#include "autograd/ir/collectives.h"
#include "autograd/ops/element.h"
#include "autograd/ops/support.h"

namespace weft {
namespace {

double NoFlops(const Node&, Shapes, Shapes) { return 0; }

// autograd/ir/collectives.h gives their meaning.
OpRegistration Collective(std::string name, std::vector<int> overwrites = {}) {
  return OpRegistration({.name = std::move(name),
                         .min_operands = 1,
                         .infer = SameAsFirst,
                         .flops = NoFlops,
                         .overwrites = Overwrites(std::move(overwrites)),
                         .collective = true});
}

const std::array kCollectives = {Collective("all_reduce", {0}), Collective("reduce_scatter"),
                                 Collective("all_gather"), Collective("all_to_all"),
                                 Collective("transfer")};

// The end of a collective. Whatever stands between the two overlaps with it.
const OpRegistration kWait({
    .name = "wait",
    .min_operands = 1,
    .infer = SameAsFirst,
    .reference = CopyFirst,
    .view = true,
});

// Fills the result's window from the windows that this rank holds of the same tensor: a shard from
// a replica, a microbatch from a shard, or a shard from its microbatches.
const OpRegistration kAssemble({
    .name = "assemble",
    .min_operands = 1,
    .max_operands = OpDef::kAny,
    .infer = [](const Node& node) -> ResultTypes {
      for (int i = 1; i < node.num_operands(); ++i) {
        WEFT_RETURN_IF_ERROR(ExpectType(node, i, node.operand(0)->type()));
      }
      return SameAsFirst(node);
    },
    .reference =
        [](ReferenceCall& call) {
          for (const Literal* part : call.operands) {
            CopyShared(part->window, part->data.data(), call.result().window,
                       call.result().data.data(), sizeof(double));
          }
        },
    .flops = NoFlops,
});

// Makes a value partial over more cuts, without a transfer: the first rank along them keeps it, and
// the others take the reduction's identity.
const OpRegistration kToPartial({
    .name = "to_partial",
    .min_operands = 1,
    .infer = SameAsFirst,
    .reference =
        [](ReferenceCall& call) {
          if (KeepsOperand(call.node, call.rank)) return CopyFirst(call);
          const Value& result = *call.node.result();
          std::ranges::fill(call.result().data,
                            RoundTo(result.dtype(), ReductionIdentity(result.layout()->reduction)));
        },
    .flops = NoFlops,
    .overwrites = Overwrites({0}),
});

}  // namespace
}  // namespace weft
