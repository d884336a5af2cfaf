#include "runtime/cuda/choice/padded_rows.h"

#include <algorithm>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ops/shapes.h"
#include "runtime/cuda/choice/product_choice.h"

namespace weft::runtime::cuda {
namespace {

constexpr std::string_view kRowMultiple = "row_multiple";

int64_t RowMultiple(const Node& node) {
  return node.HasAttribute(kRowMultiple) ? node.attr<int64_t>(kRowMultiple) : 1;
}

int64_t PaddedRowMultiple(const Value& value) { return PaddedPitch(1, SizeOf(value.dtype())); }

ProductShape GroupsOf(const Node& product) {
  return ProductShapeOf(product, product.operand(0)->shape(), product.operand(1)->shape());
}

// Whether the product can write padded rows. It sees its result as a matrix, whose rows must then
// be the tensor's last axis.
bool CanWritePitch(const Node& node) {
  return node.op().product && node.num_operands() == 2 && GroupsOf(node).n.size() == 1;
}

bool CanReadPitch(const Use& use) {
  if (use.user == nullptr) return false;
  const Node& node = *use.user;
  if (!node.op().product) return node.op().reads_logits && use.index == 0;
  const ProductShape groups = GroupsOf(node);
  if (use.index == 0) return (node.attr<bool>("transpose_a") ? groups.m : groups.k).size() == 1;
  return use.index == 1 && (node.attr<bool>("transpose_b") ? groups.k : groups.n).size() == 1;
}

// The loss's kernels write a gradient at the pitch of their logits.
bool InheritsPitch(const Node* node) {
  return node != nullptr && node->op().reads_logits && node->HasAttribute(kRowMultiple);
}

// The nodes whose results must have the same pitch: the product, and those that compute gradients
// of its result.
std::vector<Node*> WritersOfOnePitch(Node& product) {
  std::vector<Node*> writers = {&product};
  for (size_t i = 0; i < writers.size(); ++i) {
    for (const Use& use : writers[i]->result()->uses()) {
      if (InheritsPitch(use.user)) writers.push_back(use.user);
    }
  }
  return writers;
}

// Whether some rank would have to copy the result to pad it. Uneven shards come in two sizes, and
// either may be the unaligned one.
bool WouldCopyResult(const Node& product) {
  ProductProblem problem = ProductProblemOf(product, product.operand(0)->LargestShard(),
                                            product.operand(1)->LargestShard(), 0);
  if (MultiplyAdds(problem) == 0) return false;
  const auto is_odd = [&](int64_t n) { return n * problem.result_bytes % kFastRowBytes != 0; };
  if (!is_odd(problem.n) && product.result()->shape().back() % problem.n != 0) --problem.n;
  return is_odd(problem.n) && BytesCopiedForPadding(problem) > 0;
}

bool PadLogits(Graph& graph) {
  const auto is_loss = [](const Use& use) { return use.user && use.user->op().reads_logits; };
  bool changed = false;
  for (Node& node : graph.nodes()) {
    if (!CanWritePitch(node) || std::ranges::none_of(node.result()->uses(), is_loss) ||
        !WouldCopyResult(node))
      continue;
    const std::vector<Node*> writers = WritersOfOnePitch(node);
    if (!std::ranges::all_of(writers, [&](const Node* writer) {
          return std::ranges::all_of(writer->result()->uses(), CanReadPitch);
        }))
      continue;
    for (Node* writer : writers)
      writer->SetAttribute(kRowMultiple, PaddedRowMultiple(*node.result()));
    changed = true;
  }
  return changed;
}

}  // namespace

Pass PadLogitsPass() { return {"pad-logits", PadLogits}; }

bool HasPaddedRows(const Value& value) {
  return value.producer() != nullptr && value.index() == 0 && RowMultiple(*value.producer()) > 1;
}

int64_t RowPitch(const Value& value, int64_t columns) {
  return HasPaddedRows(value) ? PaddedPitch(columns, SizeOf(value.dtype())) : columns;
}

absl::Status CheckPaddedRows(const Node& node) {
  const bool inherits = InheritsPitch(&node) && HasPaddedRows(*node.operand(0));
  if (!inherits && RowMultiple(node) == 1) return absl::OkStatus();
  if ((inherits || CanWritePitch(node)) && RowMultiple(node) == PaddedRowMultiple(*node.result()) &&
      std::ranges::all_of(node.result()->uses(), CanReadPitch))
    return absl::OkStatus();
  return InvalidArgument(node.Describe(), ": row_multiple must pad rows to 128 bytes, for logits ",
                         "and their gradient alike, and only products and the loss may read them");
}

}  // namespace weft::runtime::cuda
