#include "trainer/machine/routing.h"

#include <algorithm>

#include "autograd/ir/collectives.h"
#include "autograd/ops/experts.h"

namespace weft::trainer {
namespace {

// The experts' node that reads a `dispatch` or feeds a `combine`, if it does so directly.
const Node* ExpertsServedBy(const Node& collective) {
  const auto is_experts = [](const Node* node) {
    return node != nullptr && node->op().grouped_product && node->HasAttribute("cache");
  };
  if (!collective.op().communication.sparse) return nullptr;
  if (Reduces(collective)) {
    const Node* producer = collective.operand(0)->producer();
    return is_experts(producer) ? producer : nullptr;
  }
  const auto uses = WaitFor(*collective.result())->result()->uses();
  const auto reader = std::ranges::find_if(uses, is_experts, &Use::user);
  return reader == uses.end() ? nullptr : reader->user;
}

}  // namespace

double ShareOfTokensSent(const Machine& machine, const Routing& routing) {
  if (machine.gpu) return 1;
  double all_elsewhere = 1;
  for (int64_t pick = 0; pick < std::min(routing.picks, routing.experts); ++pick) {
    const int64_t left = routing.experts - pick;
    all_elsewhere *=
        static_cast<double>(std::max<int64_t>(left - routing.held, 0)) / static_cast<double>(left);
  }
  return 1 - all_elsewhere;
}

double ShareSent(const Machine& machine, const Node& collective) {
  using Of = autograd::ExpertOperands;
  const Node* node = ExpertsServedBy(collective);
  if (node == nullptr) return 1;
  const Value& gate = *node->operand(Of::kGate);
  return ShareOfTokensSent(machine, {.experts = gate.shape()[0],
                                     .held = gate.LargestShard()[0],
                                     .picks = node->operand(Of::kChoices)->shape().back()});
}

}  // namespace weft::trainer
