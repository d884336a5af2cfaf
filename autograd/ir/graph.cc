#include "autograd/ir/graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "glog/logging.h"

namespace weft {
namespace {

constexpr int kMaxTensorRank = 16;
// Leaves room to add sizes up without overflow.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

absl::Status CheckType(const TensorType& type) {
  if (type.rank() > kMaxTensorRank) {
    return InvalidArgument(type.ToString(), " has more than ", kMaxTensorRank, " axes");
  }
  int64_t bytes = SizeOf(type.dtype);
  for (const int64_t extent : type.shape) {
    if (extent < 0) return InvalidArgument(type.ToString(), " has a negative extent");
    if (extent > kMaxTensorBytes / bytes) return InvalidArgument(type.ToString(), " is too large");
    bytes *= std::max<int64_t>(extent, 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<Attribute> ConvertAttribute(const Attribute& given, const AttributeSpec& spec) {
  if (given.index() == spec.fallback.index()) return given;
  if (std::holds_alternative<int64_t>(given) && std::holds_alternative<double>(spec.fallback)) {
    return static_cast<double>(std::get<int64_t>(given));
  }
  if (const auto* list = std::get_if<Shape>(&given);
      list != nullptr && std::holds_alternative<std::vector<double>>(spec.fallback)) {
    return std::vector<double>(list->begin(), list->end());
  }
  constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kTypeNames = {
      "true or false", "an integer",         "a number",
      "a string",      "a list of integers", "a list of numbers"};
  return InvalidArgument(spec.name, " must be ", kTypeNames[spec.fallback.index()]);
}

absl::StatusOr<std::vector<Attribute>> ResolveAttributes(const OpDef& op, const Attributes& given) {
  std::vector<Attribute> resolved;
  for (const AttributeSpec& spec : op.attributes) {
    const auto found = std::ranges::find(given, spec.name, &Attributes::value_type::first);
    if (found == given.end() && spec.required) return InvalidArgument(spec.name, " is required");
    WEFT_ASSIGN_OR_RETURN(
        resolved.emplace_back(),
        ConvertAttribute(found == given.end() ? spec.fallback : found->second, spec));
  }
  for (const auto& [name, value] : given) {
    if (std::ranges::find(op.attributes, name, &AttributeSpec::name) == op.attributes.end()) {
      return InvalidArgument("there is no attribute named ", name);
    }
  }
  return resolved;
}

absl::Status CheckCounts(const OpDef& op, int operands, int regions) {
  if (operands < op.min_operands) return InvalidArgument("needs ", op.min_operands, " operands");
  if (operands > op.max_operands)
    return InvalidArgument("takes at most ", op.max_operands, " operands");
  if (regions != op.regions) return InvalidArgument("takes ", op.regions, " regions");
  return absl::OkStatus();
}

}  // namespace

Layout Value::LayoutOrReplicated() const {
  return layout_ ? *layout_ : Layout::Replicated(graph_->mesh(), rank());
}

std::optional<Window> Value::WindowOn(int64_t rank) const {
  if (!graph_->partitioned() || !layout_) return Window::Whole(shape());
  if (!layout_->mesh.Contains(rank)) return std::nullopt;
  return layout_->WindowOf(shape(), rank);
}

Shape Value::LargestShard() const {
  return graph_->partitioned() && layout_ ? layout_->LargestShard(shape()) : shape();
}

int64_t Value::LargestShardBytes() const { return NumElements(LargestShard()) * SizeOf(dtype()); }

Node::Node(const OpDef* op) : op_(op) {}
Node::~Node() = default;

bool Node::HasAttribute(std::string_view name) const {
  return std::ranges::find(op_->attributes, name, &AttributeSpec::name) != op_->attributes.end();
}

size_t Node::AttributeIndex(std::string_view name) const {
  const auto found = std::ranges::find(op_->attributes, name, &AttributeSpec::name);
  CHECK(found != op_->attributes.end()) << op_->name << " has no attribute " << name;
  return found - op_->attributes.begin();
}

void Node::SetAttribute(std::string_view name, Attribute value) {
  Attribute& attribute = attributes_[AttributeIndex(name)];
  CHECK_EQ(attribute.index(), value.index()) << op_->name << "'s " << name << " has another type";
  attribute = std::move(value);
}

Attributes Node::attributes() const {
  Attributes named;
  for (size_t i = 0; i < attributes_.size(); ++i) {
    const AttributeSpec& spec = op_->attributes[i];
    if (spec.required || attributes_[i] != spec.fallback)
      named.emplace_back(spec.name, attributes_[i]);
  }
  return named;
}

std::string Node::Describe() const {
  const auto format = [](std::string* out, const Value* value) {
    absl::StrAppend(out, value->type().ToString());
    if (value->layout() && !value->layout()->IsReplicated())
      out->append(value->layout()->ToString());
  };
  return absl::StrCat(origin_.line > 0 ? absl::StrCat("line ", origin_.line, ": ") : "", op_->name,
                      "(", absl::StrJoin(operands_, ", ", format), ")");
}

std::unique_ptr<Graph> Graph::Clone() const {
  auto clone = std::make_unique<Graph>(mesh_);
  clone->partitioned_ = partitioned_;
  clone->remarks_ = remarks_;
  std::vector<Value*> copies(values_.size());
  for (const Value* input : inputs_) copies[input->id()] = clone->AddInputLike(*input);
  std::vector<Value*> operands;
  for (const Node& node : nodes_) {
    operands.clear();
    for (const Value* operand : node.operands()) operands.push_back(copies[operand->id()]);
    Node* copy = clone->AddCopy(node, operands);
    for (const Value* result : node.results()) copies[result->id()] = copy->result(result->index());
    for (const Node* first : node.runs_after()) {
      clone->AddControlEdge(copies[first->result()->id()]->producer(), copy);
    }
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    OutputRole role = output_roles_[i];
    if (role.updates != nullptr) role.updates = copies[role.updates->id()];
    clone->AddOutput(copies[outputs_[i]->id()], std::move(role));
  }
  return clone;
}

Value* Graph::FindInput(std::string_view name) const {
  const auto found = std::ranges::find(inputs_, name, &Value::name);
  return found == inputs_.end() ? nullptr : *found;
}

absl::StatusOr<Value*> Graph::AddInput(ValueKind kind, std::string name, TensorType type) {
  WEFT_RETURN_IF_ERROR(WithContext(CheckType(type), name));
  Value* input = NewValue(kind, std::move(type), nullptr, static_cast<int>(inputs_.size()));
  input->set_name(std::move(name));
  return inputs_.emplace_back(input);
}

Value* Graph::AddInputLike(const Value& input) {
  Value* copy = *AddInput(input.kind(), input.name(), input.type());
  copy->set_layout(input.layout());
  copy->set_offloaded(input.offloaded());
  return copy;
}

void Graph::RemoveInputs(absl::FunctionRef<bool(const Value&)> unwanted) {
  std::erase_if(inputs_, [&](const Value* input) {
    if (!unwanted(*input)) return false;
    CHECK(input->uses_.empty()) << input->name() << " is still in use";
    return true;
  });
  for (int i = 0; i < std::ssize(inputs_); ++i) inputs_[i]->index_ = i;
}

Value* Graph::FindOutput(std::string_view name) const {
  const auto found = std::ranges::find_if(output_roles_, [&](const OutputRole& role) {
    return role.updates == nullptr && role.name == name;
  });
  return found == output_roles_.end() ? nullptr : outputs_[found - output_roles_.begin()];
}

void Graph::AddOutput(Value* value, OutputRole role) {
  value->uses_.push_back({nullptr, static_cast<int>(outputs_.size())});
  outputs_.push_back(value);
  output_roles_.push_back(std::move(role));
}

void Graph::RemoveOutputs(absl::FunctionRef<bool(const OutputRole&)> unwanted) {
  const std::vector<Value*> values = std::exchange(outputs_, {});
  std::vector<OutputRole> roles = std::exchange(output_roles_, {});
  for (int i = 0; i < std::ssize(values); ++i) DropUse(values[i], {nullptr, i});
  for (size_t i = 0; i < values.size(); ++i) {
    if (!unwanted(roles[i])) AddOutput(values[i], std::move(roles[i]));
  }
}

std::vector<Node*> Graph::NodeList() {
  std::vector<Node*> list;
  list.reserve(nodes_.size());
  for (Node& node : nodes_) list.push_back(&node);
  return list;
}

Node* Graph::Next(const Node* node) {
  const auto next = node == nullptr ? nodes_.begin() : std::next(node->position_);
  return next == nodes_.end() ? nullptr : &*next;
}

Node* Graph::Previous(const Node* node) {
  const auto position = node == nullptr ? nodes_.end() : node->position_;
  return position == nodes_.begin() ? nullptr : &*std::prev(position);
}

absl::StatusOr<Node*> Graph::AddNode(const OpDef& op, absl::Span<Value* const> operands,
                                     const Attributes& attributes,
                                     std::vector<std::unique_ptr<Graph>> regions, Node* before) {
  Node& node = Insert(op, operands, before);
  node.regions_ = std::move(regions);
  const ResultTypes types = [&]() -> ResultTypes {
    WEFT_RETURN_IF_ERROR(
        CheckCounts(op, node.num_operands(), static_cast<int>(node.regions_.size())));
    for (const Value* operand : operands) {
      if (operand->graph_ != this) return InvalidArgument("an operand belongs to another graph");
    }
    WEFT_ASSIGN_OR_RETURN(node.attributes_, ResolveAttributes(op, attributes));
    WEFT_ASSIGN_OR_RETURN(std::vector<TensorType> inferred, op.infer(node));
    if (inferred.empty()) return InvalidArgument("there would be no result");
    for (const TensorType& type : inferred) WEFT_RETURN_IF_ERROR(CheckType(type));
    return inferred;
  }();
  if (!types.ok()) {
    absl::Status status = WithContext(types.status(), node.Describe());
    nodes_.erase(node.position_);
    return status;
  }
  Connect(node, *types);
  return &node;
}

Node* Graph::AddCopy(const Node& node, absl::Span<Value* const> operands, Node* before) {
  Node& copy = Insert(node.op(), operands, before);
  copy.attributes_ = node.attributes_;
  copy.origin_ = node.origin_;
  copy.pinned_ = node.pinned_;
  for (const auto& region : node.regions_) copy.regions_.push_back(region->Clone());
  std::vector<TensorType> types;
  for (const Value* result : node.results()) types.push_back(result->type());
  Connect(copy, types);
  for (const Value* result : node.results()) {
    copy.result(result->index())->set_name(result->name());
    copy.result(result->index())->set_layout(result->layout());
    copy.result(result->index())->set_offloaded(result->offloaded());
  }
  return &copy;
}

void Graph::Erase(Node* node) {
  for (Value* result : node->results_) {
    CHECK(result->uses_.empty()) << node->Describe() << " is still in use";
    result->layout_.reset();
  }
  for (int i = 0; i < node->num_operands(); ++i) DropUse(node->operand(i), {node, i});
  for (Node* first : node->runs_after_) std::erase(first->runs_before_, node);
  for (Node* then : node->runs_before_) {
    std::erase(then->runs_after_, node);
    for (Node* first : node->runs_after_) AddControlEdge(first, then);
  }
  nodes_.erase(node->position_);
}

void Graph::MoveBefore(Node* node, Node* before) {
  nodes_.splice(before == nullptr ? nodes_.end() : before->position_, nodes_, node->position_);
}

void Graph::SetUse(Use use, Value* value) {
  Value*& slot = use.user == nullptr ? outputs_[use.index] : use.user->operands_[use.index];
  DropUse(slot, use);
  slot = value;
  value->uses_.push_back(use);
}

void Graph::ReplaceAllUses(Value* old_value, Value* new_value) {
  if (old_value == new_value) return;
  for (const Use use : std::exchange(old_value->uses_, {})) {
    (use.user == nullptr ? outputs_[use.index] : use.user->operands_[use.index]) = new_value;
    new_value->uses_.push_back(use);
  }
}

void Graph::AddControlEdge(Node* first, Node* then) {
  if (std::ranges::find(then->runs_after_, first) != then->runs_after_.end()) return;
  then->runs_after_.push_back(first);
  first->runs_before_.push_back(then);
}

void Graph::RemoveControlEdge(Node* first, Node* then) {
  std::erase(then->runs_after_, first);
  std::erase(first->runs_before_, then);
}

void Graph::CopyControlEdges(const Node* from, Node* to) {
  for (Node* first : from->runs_after_) AddControlEdge(first, to);
  for (Node* then : from->runs_before_) AddControlEdge(to, then);
}

void Graph::AddRemark(Remark remark) {
  if (std::ranges::count(remarks_, remark) == 0) remarks_.push_back(std::move(remark));
}

void Graph::ForEachValue(absl::FunctionRef<void(Value&)> visit) const {
  for (Value* input : inputs_) visit(*input);
  for (const Node& node : nodes_) {
    for (Value* result : node.results()) visit(*result);
  }
}

Node& Graph::Insert(const OpDef& op, absl::Span<Value* const> operands, Node* before) {
  const auto position = nodes_.emplace(before == nullptr ? nodes_.end() : before->position_, &op);
  position->position_ = position;
  position->operands_.assign(operands.begin(), operands.end());
  return *position;
}

void Graph::Connect(Node& node, absl::Span<const TensorType> result_types) {
  for (int i = 0; i < node.num_operands(); ++i) node.operand(i)->uses_.push_back({&node, i});
  for (const TensorType& type : result_types) {
    node.results_.push_back(NewValue(ValueKind::kResult, type, &node, node.num_results()));
  }
}

Value* Graph::NewValue(ValueKind kind, TensorType type, Node* producer, int index) {
  return &values_.emplace_back(this, value_id_limit(), kind, std::move(type), producer, index);
}

void Graph::DropUse(Value* value, Use use) {
  // Passes work from one end of the graph or the other, so look from both ends at once.
  auto& uses = value->uses_;
  for (size_t front = 0, back = uses.size() - 1;; ++front, --back) {
    if (uses[front] != use && uses[back] != use) continue;
    uses[uses[front] == use ? front : back] = uses.back();
    uses.pop_back();
    return;
  }
}

}  // namespace weft
