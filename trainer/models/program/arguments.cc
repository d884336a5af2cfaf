#include "trainer/models/program/arguments.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ops/shapes.h"

namespace weft::trainer {
namespace {

// Follows an argument through the ops that only move its elements, such as the shift of labels.
void FindIndexLimit(const Value& input, ProgramArgument& argument) {
  int64_t limit = 0;
  bool may_be_negative = false;
  std::vector<const Value*> pending = {&input};
  absl::flat_hash_set<const Value*> seen;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    for (const auto& [user, operand] : value->uses()) {
      if (user == nullptr) return;
      const std::optional<IndexOperand>& index = user->op().index;
      if (index && index->operand == operand) {
        const Value& indexed = *user->operand(index->indexed_operand);
        const int64_t axis = user->HasAttribute("axis") ? user->attr<int64_t>("axis") : index->axis;
        limit = std::max(limit, indexed.shape()[WrapAxis(axis, indexed.rank())]);
        may_be_negative |= index->negative_is_ignored;
      } else if (!user->op().elementwise && user->result()->dtype() == DType::kI32) {
        pending.insert(pending.end(), user->results().begin(), user->results().end());
      } else if (user->result()->dtype() != DType::kBool) {
        return;
      }
    }
  }
  if (limit == 0) return;
  argument.index_limit = limit;
  argument.may_be_negative = may_be_negative;
}

}  // namespace

absl::StatusOr<std::vector<ProgramArgument>> ArgumentsOf(const Graph& graph) {
  std::vector<ProgramArgument> arguments;
  for (const Value* input : graph.inputs()) {
    if (input->persistent() || IsReservedName(input->name())) continue;
    ProgramArgument& argument =
        arguments.emplace_back(ProgramArgument{input->name(), input->type()});
    const TensorType& first = arguments[0].type;
    if (input->rank() == 0 || input->shape()[0] != first.shape[0] || first.shape[0] == 0) {
      return InvalidArgument(
          "the first axis of each argument of forward must count the examples, but ", input->name(),
          " is ", input->type().ToString(),
          arguments.size() > 1 ? absl::StrCat(" and ", arguments[0].name, " is ", first.ToString())
                               : "",
          "; make what all examples share a buffer of the module");
    }
    if (input->dtype() == DType::kI32) FindIndexLimit(*input, argument);
  }
  if (arguments.empty())
    return InvalidArgument("its forward takes no tensor, so it has no data to train on");
  return arguments;
}

}  // namespace weft::trainer
