#include "autograd/passes/regroup.h"

#include <algorithm>
#include <ranges>

#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"

namespace weft::autograd {
namespace {

void Replace(Graph& graph, Value* old_value, Value* new_value) {
  new_value->set_name(old_value->name());
  new_value->set_layout(old_value->layout());
  graph.ReplaceAllUses(old_value, new_value);
}

absl::Status CheckGroups(const Node& update, absl::Span<const std::vector<int>> groups) {
  if (!update.op().update_form) return InvalidArgument("it is not an optimizer's update");
  std::vector<int> positions;
  for (const std::vector<int>& group : groups) {
    if (group.empty()) return InvalidArgument("one of its parts would be empty");
    positions.insert(positions.end(), group.begin(), group.end());
  }
  std::ranges::sort(positions);
  const int count = CountUpdated(update);
  if (std::ranges::equal(positions, std::views::iota(0, count))) return absl::OkStatus();
  return InvalidArgument("each of its ", count, " parameters must be in one part");
}

}  // namespace

absl::StatusOr<std::vector<Node*>> SplitUpdate(Graph& graph, Node* update,
                                               absl::Span<const std::vector<int>> groups) {
  WEFT_RETURN_IF_ERROR(
      WithContext(CheckGroups(*update, groups), absl::StrCat("cannot split ", update->op().name)));
  const auto [scalars, lists] = update->op().update_form(*update);
  const int count = CountUpdated(*update);
  std::vector<Node*> parts;
  for (const std::vector<int>& group : groups) {
    std::vector<Value*> operands(update->operands().begin(), update->operands().begin() + scalars);
    for (int list = 0; list < lists; ++list) {
      for (const int parameter : group) operands.push_back(UpdateOperand(*update, list, parameter));
    }
    WEFT_ASSIGN_OR_RETURN(Node * part,
                          graph.AddNode(update->op(), operands, update->attributes(), {}, update));
    part->origin() = update->origin();
    graph.CopyControlEdges(update, part);
    const int size = static_cast<int>(group.size());
    for (int i = 0; i < part->num_results(); ++i)
      Replace(graph, update->result(i / size * count + group[i % size]), part->result(i));
    parts.push_back(part);
  }
  graph.Erase(update);
  return parts;
}

Node* MergeCollectives(Graph& graph, absl::Span<Node* const> collectives, Node* start_before,
                       Node* wait_before) {
  std::vector<Value*> operands;
  for (const Node* each : collectives)
    operands.insert(operands.end(), each->operands().begin(), each->operands().end());
  Node* bucket = *graph.AddNode(collectives[0]->op(), operands, {}, {}, start_before);
  bucket->origin() = collectives[0]->origin();
  int index = 0;
  for (const Node* each : collectives) {
    graph.CopyControlEdges(each, bucket);
    for (Value* result : each->results()) {
      if (Node* wait = WaitFor(*result); wait != wait_before) graph.MoveBefore(wait, wait_before);
      Replace(graph, result, bucket->result(index++));
    }
  }
  for (Node* each : collectives) graph.Erase(each);
  return bucket;
}

}  // namespace weft::autograd
