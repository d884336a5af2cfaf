// The IR: an ordered list of pure nodes in SSA form, with static shapes.
//
// A value's type always has the global shape. Until a graph is partitioned, it computes what it
// would on one device, and layouts are only annotations ("marks"). Afterwards every rank runs it on
// its own shard of each value (its "window"), and all communication between ranks is explicit.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "autograd/ir/layout.h"
#include "autograd/ir/mesh.h"
#include "autograd/ir/op.h"

namespace weft {

class Graph;

enum class ValueKind : uint8_t {
  kResult,     // Made by a node.
  kInput,      // Given anew for each run.
  kParameter,  // Kept between runs, and trained.
  kState,      // Kept between runs: optimizer moments, caches.
};

// Names that start with "weft." belong to the inputs and outputs that Weft itself adds.
inline bool IsReservedName(std::string_view name) { return name.starts_with("weft."); }

struct Use {
  Node* user;  // Null where the value is an output of the graph.
  int index;   // Of the operand, or of the output.

  bool operator==(const Use&) const = default;
};

class Value {
 public:
  Value(Graph* graph, int64_t id, ValueKind kind, TensorType type, Node* producer, int index)
      : graph_(graph),
        id_(id),
        kind_(kind),
        index_(index),
        producer_(producer),
        type_(std::move(type)) {}

  Graph& graph() const { return *graph_; }
  // Unique in the graph and below its `value_id_limit()`, for side tables.
  int64_t id() const { return id_; }
  ValueKind kind() const { return kind_; }
  bool persistent() const { return kind_ == ValueKind::kParameter || kind_ == ValueKind::kState; }
  // Null for the graph's inputs.
  Node* producer() const { return producer_; }
  // Among the producer's results, or the graph's inputs.
  int index() const { return index_; }
  absl::Span<const Use> uses() const { return uses_; }

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int rank() const { return type_.rank(); }

  // Inputs are known by their names. For results a name is only a hint to the printer.
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }

  const std::optional<Layout>& layout() const { return layout_; }
  void set_layout(std::optional<Layout> layout) { layout_ = std::move(layout); }
  // The layout, or else replicated on the graph's mesh.
  Layout LayoutOrReplicated() const;

  // What `rank` holds of the value: nothing if it is off the value's mesh, and all of it if the
  // graph is not partitioned.
  std::optional<Window> WindowOn(int64_t rank) const;
  Shape LargestShard() const;
  int64_t LargestShardBytes() const;

  // Kept outside the device's memory. Only `offload` makes such a value, and `reload` reads it.
  bool offloaded() const { return offloaded_; }
  void set_offloaded(bool offloaded) { offloaded_ = offloaded; }

 private:
  friend class Graph;

  Graph* graph_;
  int64_t id_;
  ValueKind kind_;
  bool offloaded_ = false;
  int index_;
  Node* producer_;
  TensorType type_;
  std::string name_;
  std::optional<Layout> layout_;
  absl::InlinedVector<Use, 2> uses_;
};

// The parts of a training step. In a pipeline, the backward work that no earlier stage waits for
// (mostly weight gradients) is relabelled from kBackward to kWeights, so that it can run later.
enum class StepPart : uint8_t { kForward, kBackward, kWeights, kUpdate };

inline constexpr std::array<std::string_view, 4> kStepPartNames = {"forward", "backward", "weights",
                                                                   "update"};

// Where a node belongs and where it came from. Nodes that a pass derives from it inherit this.
struct Origin {
  std::optional<int> stage;
  std::optional<int> microbatch;
  int line = 0;  // In a text graph; 0 if there was none.
  StepPart part = StepPart::kForward;
};

class Node {
 public:
  explicit Node(const OpDef* op);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  const OpDef& op() const { return *op_; }
  // For a pattern of particular ops. To ask what kind of op this is, read the traits of `op()`.
  bool Is(std::string_view op_name) const { return op_->name == op_name; }

  absl::Span<Value* const> operands() const { return operands_; }
  Value* operand(int index) const { return operands_[index]; }
  int num_operands() const { return static_cast<int>(operands_.size()); }
  absl::Span<Value* const> results() const { return results_; }
  Value* result(int index = 0) const { return results_[index]; }
  int num_results() const { return static_cast<int>(results_.size()); }

  // The op must declare the attribute, with type T.
  template <typename T>
  const T& attr(std::string_view name) const {
    return std::get<T>(attributes_[AttributeIndex(name)]);
  }
  bool HasAttribute(std::string_view name) const;
  // Must leave the result types as they are.
  void SetAttribute(std::string_view name, Attribute value);
  // The attributes that are required, or that differ from their defaults.
  Attributes attributes() const;

  // A region sees nothing outside itself: what it needs comes through its inputs.
  absl::Span<const std::unique_ptr<Graph>> regions() const { return regions_; }

  // Control edges. They force an order on nodes that have no data dependency.
  absl::Span<Node* const> runs_after() const { return runs_after_; }
  absl::Span<Node* const> runs_before() const { return runs_before_; }
  bool has_control_edges() const { return !runs_after_.empty() || !runs_before_.empty(); }

  // A pinned node is not dead code, even if nothing reads its results.
  bool pinned() const { return pinned_; }
  void set_pinned(bool pinned) { pinned_ = pinned; }

  Origin& origin() { return origin_; }
  const Origin& origin() const { return origin_; }

  // For messages: "line 7: matmul(f32[2,3]<dp, _>, f32[3,4])".
  std::string Describe() const;

 private:
  friend class Graph;

  size_t AttributeIndex(std::string_view name) const;

  const OpDef* op_;
  absl::InlinedVector<Value*, 3> operands_;
  absl::InlinedVector<Value*, 1> results_;
  std::vector<Attribute> attributes_;  // In the order of the op's specs.
  std::vector<std::unique_ptr<Graph>> regions_;
  std::vector<Node*> runs_after_;
  std::vector<Node*> runs_before_;
  Origin origin_;
  bool pinned_ = false;
  std::list<Node>::iterator position_;
};

// What a graph's output is for: the caller gets it by name, or it replaces a parameter or state.
struct OutputRole {
  std::string name;
  Value* updates = nullptr;
};

// A pass's note that it left out work which the user would expect of it, and why.
struct Remark {
  std::string pass;
  std::string message;

  bool operator==(const Remark&) const = default;
};

class Graph {
 public:
  explicit Graph(Mesh mesh = Mesh()) : mesh_(std::move(mesh)) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  std::unique_ptr<Graph> Clone() const;

  // All the ranks. Each layout refers to this mesh or to a part of it.
  const Mesh& mesh() const { return mesh_; }
  void set_mesh(Mesh mesh) { mesh_ = std::move(mesh); }
  bool partitioned() const { return partitioned_; }
  void set_partitioned(bool partitioned) { partitioned_ = partitioned; }

  absl::Span<Value* const> inputs() const { return inputs_; }
  Value* FindInput(std::string_view name) const;
  absl::StatusOr<Value*> AddInput(ValueKind kind, std::string name, TensorType type);
  // A copy of an input of any graph, with its layout.
  Value* AddInputLike(const Value& input);
  // An input that is removed must be neither read nor updated.
  void RemoveInputs(absl::FunctionRef<bool(const Value&)> unwanted);

  absl::Span<Value* const> outputs() const { return outputs_; }
  const OutputRole& output_role(int index) const { return output_roles_[index]; }
  Value* FindOutput(std::string_view name) const;
  void AddOutput(Value* value, OutputRole role);
  void RemoveOutputs(absl::FunctionRef<bool(const OutputRole&)> unwanted);

  // In the order in which they run. Add, move and erase nodes only through the methods below.
  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  // A copy of the order, to walk while editing.
  std::vector<Node*> NodeList();
  // Null stands for the gap before the first node and after the last.
  Node* Next(const Node* node);
  Node* Previous(const Node* node);

  // Checks the operands and attributes and infers the results. A null `before` means at the end.
  absl::StatusOr<Node*> AddNode(const OpDef& op, absl::Span<Value* const> operands,
                                const Attributes& attributes = {},
                                std::vector<std::unique_ptr<Graph>> regions = {},
                                Node* before = nullptr);
  // A copy of a node of any graph, with its layouts and origin, on operands of the same types.
  Node* AddCopy(const Node& node, absl::Span<Value* const> operands, Node* before = nullptr);
  // Its results must be unused. Control edges through it are kept.
  void Erase(Node* node);
  void MoveBefore(Node* node, Node* before);

  void SetUse(Use use, Value* value);
  void ReplaceAllUses(Value* old_value, Value* new_value);
  void AddControlEdge(Node* first, Node* then);
  void RemoveControlEdge(Node* first, Node* then);
  // Gives `to` the same control edges as `from`.
  void CopyControlEdges(const Node* from, Node* to);

  // Remarks stay with the graph and its clones, so those of a finished program come from exactly
  // the passes that made it. Adding the same remark again does nothing.
  absl::Span<const Remark> remarks() const { return remarks_; }
  void AddRemark(Remark remark);

  int64_t value_id_limit() const { return static_cast<int64_t>(values_.size()); }
  // Inputs, then results in order.
  void ForEachValue(absl::FunctionRef<void(Value&)> visit) const;

 private:
  Node& Insert(const OpDef& op, absl::Span<Value* const> operands, Node* before);
  void Connect(Node& node, absl::Span<const TensorType> result_types);
  Value* NewValue(ValueKind kind, TensorType type, Node* producer, int index);
  static void DropUse(Value* value, Use use);

  Mesh mesh_;
  bool partitioned_ = false;
  std::deque<Value> values_;
  std::vector<Value*> inputs_;
  std::vector<Value*> outputs_;
  std::vector<OutputRole> output_roles_;
  std::list<Node> nodes_;
  std::vector<Remark> remarks_;
};

}  // namespace weft
