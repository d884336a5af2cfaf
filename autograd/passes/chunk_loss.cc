#include "autograd/passes/chunk_loss.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/collectives.h"

namespace weft::autograd {
namespace {

using NodeSet = absl::flat_hash_set<const Node*>;

// Bounds the size of the graph. More chunks would save little next to the activations.
constexpr int64_t kMaxChunks = 256;

// Of the ops that read logits, a loss gives a value for each row, and its gradient one per logit.
bool IsLoss(const Node& node) {
  return node.op().reads_logits && node.result()->rank() < node.operand(0)->rank();
}

// Whether the node is the product that sums over the rows, which gives the weight's gradient.
bool SumsRows(const Node& node) { return node.Is("matmul") && node.attr<bool>("transpose_a"); }

// Whether an operand's leading axes are the rows. If not, all chunks read the whole operand.
bool HasRows(const Node& node, int operand) {
  if (node.op().product) return operand == 0 || SumsRows(node);
  return node.operand(operand)->rank() > 0;
}

// Whether running the node on each chunk of `rows` gives the chunks, or the terms, of its result.
bool CanChunk(const Node& node, const Shape& rows) {
  if (node.has_control_edges()) return false;
  const auto per_row = [&](const Value* x) { return x->rank() == 0 || x->shape() == rows; };
  if (node.op().reads_logits) {
    const ShapeView logits = node.operand(0)->shape();
    return logits.first(logits.size() - 1) == ShapeView(rows) &&
           std::ranges::all_of(node.operands().subspan(1), per_row);
  }
  if (node.Is("matmul")) {
    const int64_t contract = node.attr<int64_t>("contract");
    if (node.attr<int64_t>("batch") != 0) return false;
    if (SumsRows(node)) return !node.attr<bool>("transpose_b") && contract == std::ssize(rows);
    return node.operand(0)->rank() - contract == std::ssize(rows);
  }
  const bool all_reduces = Reduces(node) && !Scatters(node);
  return (node.op().elementwise || all_reduces || IsWait(node)) && node.result()->shape() == rows &&
         std::ranges::all_of(node.operands(), per_row);
}

// The nodes from the product that makes the logits to the products that read their gradient.
struct Head {
  std::vector<Node*> nodes;      // In order.
  std::vector<Node*> followers;  // Other nodes in the same range that read their results.
};

// For messages. A null node stands for the graph's caller, and a wait for its collective.
std::string NameOf(const Node* node) {
  if (node == nullptr) return "the caller";
  return (IsWait(*node) ? AwaitedBy(*node) : node)->op().name;
}

bool ReadsAny(const Node& node, const NodeSet& nodes) {
  return std::ranges::any_of(node.operands(),
                             [&](const Value* x) { return nodes.contains(x->producer()); }) ||
         std::ranges::any_of(node.runs_after(),
                             [&](const Node* first) { return nodes.contains(first); });
}

// The nodes that make or read a tensor as large as the logits. An error says why the logits are
// needed whole.
absl::StatusOr<NodeSet> LogitNodes(const Node& loss) {
  const Value& logits = *loss.operand(0);
  const Node* source = logits.producer();
  if (source == nullptr || !source->op().product || SumsRows(*source))
    return InvalidArgument("they come from ", NameOf(source),
                           ", and not straight from a product of the rows with a weight");
  NodeSet nodes = {source, &loss};
  for (const auto& [user, index] : logits.uses()) {
    if (user == &loss) continue;
    if (user == nullptr || !user->op().reads_logits || IsLoss(*user))
      return InvalidArgument(NameOf(user), " reads them too");
    nodes.insert(user);
    for (const auto& [product, side] : user->result()->uses()) {
      if (product == nullptr || !product->op().product || !HasRows(*product, side))
        return InvalidArgument(NameOf(product), " reads their gradient");
      nodes.insert(product);
    }
  }
  return nodes;
}

absl::StatusOr<Head> FindHead(Graph& graph, const Node& loss) {
  WEFT_ASSIGN_OR_RETURN(NodeSet members, LogitNodes(loss));
  std::vector<Node*> downstream;
  NodeSet reached;
  size_t members_left = members.size();
  for (Node* node = loss.operand(0)->producer(); members_left > 0; node = graph.Next(node)) {
    if (members.contains(node)) --members_left;
    if (!members.contains(node) && !ReadsAny(*node, reached)) continue;
    reached.insert(node);
    downstream.push_back(node);
  }
  // A node between two members is one too, such as the all-reduce over a split vocabulary.
  for (const Node* node : downstream | std::views::reverse) {
    if (!members.contains(node)) continue;
    for (const Value* operand : node->operands()) {
      if (reached.contains(operand->producer())) members.insert(operand->producer());
    }
  }
  Head head;
  for (Node* node : downstream)
    (members.contains(node) ? head.nodes : head.followers).push_back(node);
  for (const Node* node : head.nodes) {
    if (node->origin().stage != loss.origin().stage)
      return InvalidArgument("they and their loss are in different pipeline stages");
    bool chunks = CanChunk(*node, loss.result()->shape());
    for (int i = 0; i < node->num_operands(); ++i) {
      const Node* source = node->operand(i)->producer();
      if (members.contains(source) && (SumsRows(*source) || !HasRows(*node, i))) chunks = false;
    }
    if (!chunks)
      return InvalidArgument("their gradient depends on a ", NameOf(node),
                             " that needs all the rows at once");
  }
  return head;
}

class Chunker {
 public:
  Chunker(Graph& graph, const Head& head, int axis, int64_t count)
      : graph_(graph), builder_(&graph), head_(head), axis_(axis), count_(count) {}

  void Run() {
    builder_.InsertBefore(graph_.Next(head_.nodes.back()));
    // Label it all forward, so that a pipeline keeps each chunk's logits and gradient together.
    for (Node* node : head_.nodes) node->origin().part = StepPart::kForward;
    for (int64_t chunk = 0; chunk < count_; ++chunk) {
      for (const Node* node : head_.nodes) Emit(*node, chunk);
    }
    for (Node* node : head_.nodes | std::views::reverse) {
      builder_.origin() = node->origin();
      for (Value* result : node->results()) {
        if (result->uses().empty()) continue;
        const std::vector<Value*>& pieces = pieces_[result];
        graph_.ReplaceAllUses(
            result, SumsRows(*node) ? pieces.back() : Add("assemble", pieces, result->layout()));
      }
      graph_.Erase(node);
    }
    for (Node* node : head_.followers) graph_.MoveBefore(node, builder_.insertion_point());
  }

 private:
  void Emit(const Node& node, int64_t chunk) {
    builder_.origin() = node.origin();
    std::vector<Value*> operands;
    operands.reserve(node.num_operands());
    for (int i = 0; i < node.num_operands(); ++i) {
      operands.push_back(HasRows(node, i) ? Piece(node.operand(i), chunk) : node.operand(i));
    }
    const Node* copy = graph_.AddCopy(node, operands, builder_.insertion_point());
    for (const Value* result : node.results()) {
      Value* piece = copy->result(result->index());
      std::vector<Value*>& pieces = pieces_[result];
      if (!SumsRows(node)) piece->set_layout(ChunkLayout(*result, chunk));
      if (SumsRows(node) && chunk > 0) piece = Add("add", {pieces.back(), piece}, result->layout());
      pieces.push_back(piece);
    }
  }

  Value* Piece(Value* whole, int64_t chunk) {
    std::vector<Value*>& pieces = pieces_[whole];
    if (std::ssize(pieces) == chunk)
      pieces.push_back(Add("assemble", {whole}, ChunkLayout(*whole, chunk)));
    return pieces[chunk];
  }

  Layout ChunkLayout(const Value& value, int64_t chunk) const {
    Layout layout = value.LayoutOrReplicated();
    layout.axes[axis_].cuts.push_back(Cut::Fixed(chunk, count_));
    return layout;
  }

  Value* Add(std::string_view op, absl::Span<Value* const> operands, std::optional<Layout> layout) {
    Value* result = builder_.Op(op, builder_.Wrap(operands)).value();
    result->set_layout(std::move(layout));
    return result;
  }

  Graph& graph_;
  Builder builder_;
  const Head& head_;
  int axis_;
  int64_t count_;
  absl::flat_hash_map<const Value*, std::vector<Value*>> pieces_;
};

bool ChunkLoss(Graph& graph, const Node& loss, const LossChunking& limits) {
  const Value& logits = *loss.operand(0);
  const Shape rows = loss.result()->LargestShard();
  const int64_t bytes = logits.LargestShardBytes();
  if (rows.empty() || bytes == 0) return false;
  const auto* longest = std::ranges::max_element(rows);
  const int64_t count = std::min(
      {*longest, kMaxChunks,
       std::max(CeilDiv(NumElements(rows), limits.max_rows), CeilDiv(bytes, limits.max_bytes))});
  if (count == 1) return false;
  const absl::StatusOr<Head> head = FindHead(graph, loss);
  if (head.ok()) {
    Chunker(graph, *head, static_cast<int>(longest - rows.begin()), count).Run();
  } else {
    graph.AddRemark(
        {"chunk-loss", absl::StrCat("The logits (", BytesToString(bytes),
                                    " a rank) are held whole instead of in ", count,
                                    " chunks, because ", head.status().message(), ".")});
  }
  return head.ok();
}

}  // namespace

Pass ChunkLossPass(LossChunking limits) {
  const auto run = [limits](Graph& graph) {
    // Results outlive their nodes, and chunking one head may erase another loss within it.
    std::vector<const Value*> losses;
    for (const Node& node : graph.nodes()) {
      if (IsLoss(node)) losses.push_back(node.result());
    }
    bool changed = false;
    for (const Value* loss : losses) {
      if (!loss->uses().empty()) changed = ChunkLoss(graph, *loss->producer(), limits) || changed;
    }
    return changed;
  };
  return {"chunk-loss", run, {"partition"}};
}

}  // namespace weft::autograd
