#include "autograd/ir/builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "glog/logging.h"

namespace weft {

Builder& Tensor::builder() const {
  CHECK(builder_ != nullptr) << "an absent tensor was used as an operand";
  return *builder_;
}

const TensorType& Tensor::type() const {
  static const auto* const kStandIn = new TensorType;
  return value_ == nullptr ? *kStandIn : value_->type();
}

int64_t Tensor::dim(int64_t axis) const {
  if (axis >= -rank() && axis < rank()) return shape()[axis < 0 ? axis + rank() : axis];
  builder().Fail(InvalidArgument(type().ToString(), " has no axis ", axis));
  return 1;
}

Tensor Builder::Fail(const absl::Status& status) {
  status_.Update(status);
  return {this, nullptr};
}

Tensor Builder::Input(std::string name, TensorType type) {
  return AddInput(ValueKind::kInput, std::move(name), std::move(type));
}

Tensor Builder::Parameter(std::string name, TensorType type) {
  return AddInput(ValueKind::kParameter, std::move(name), std::move(type));
}

Tensor Builder::State(std::string name, TensorType type) {
  return AddInput(ValueKind::kState, std::move(name), std::move(type));
}

Tensor Builder::AddInput(ValueKind kind, std::string name, TensorType type) {
  const absl::StatusOr<Value*> input = graph_->AddInput(kind, std::move(name), std::move(type));
  return input.ok() ? Wrap(*input) : Fail(input.status());
}

bool Builder::Owns(Tensor tensor, std::string_view role) {
  if (tensor && tensor.value() == nullptr) Fail(tensor.builder().status());
  if (tensor.value() == nullptr || &tensor.value()->graph() != graph_) {
    Fail(InvalidArgument(role, " was given a tensor that is absent or of another graph"));
  }
  return status_.ok();
}

void Builder::Output(std::string name, Tensor value) {
  if (Owns(value, name)) graph_->AddOutput(value.value(), {.name = std::move(name)});
}

void Builder::Update(Tensor target, Tensor value) {
  if (!Owns(target, "an update") || !Owns(value, "an update")) return;
  graph_->AddOutput(value.value(), {.updates = target.value()});
}

Tensor Builder::Op(std::string_view name, absl::Span<const Tensor> operands,
                   const Attributes& attributes) {
  return MultiOp(name, operands, attributes, 1).front();
}

std::vector<Tensor> Builder::MultiOp(std::string_view name, absl::Span<const Tensor> operands,
                                     const Attributes& attributes, size_t results_on_error,
                                     std::vector<std::unique_ptr<Graph>> regions) {
  while (!operands.empty() && !operands.back()) operands.remove_suffix(1);
  std::vector<Value*> values;
  for (const Tensor operand : operands) {
    if (Owns(operand, name)) values.push_back(operand.value());
  }
  const OpDef* op = FindOp(name);
  if (op == nullptr) Fail(InvalidArgument("there is no op named ", name));
  if (status_.ok()) {
    const absl::StatusOr<Node*> node =
        graph_->AddNode(*op, values, attributes, std::move(regions), before_);
    if (node.ok()) {
      (*node)->origin() = origin_;
      return Wrap((*node)->results());
    }
    Fail(node.status());
  }
  std::vector<Tensor> stand_ins(results_on_error, Tensor(this, nullptr));
  return stand_ins;
}

std::vector<Tensor> Builder::Inline(const Graph& region, absl::Span<const Tensor> arguments) {
  if (!std::ranges::equal(region.inputs(), arguments, {}, &Value::type, &Tensor::type)) {
    Fail(InvalidArgument("the arguments do not match the inputs of the graph to inline"));
  }
  std::vector<Tensor> outputs(region.outputs().size(), Tensor(this, nullptr));
  std::vector<Value*> copies(region.value_id_limit());
  for (const Value* input : region.inputs()) {
    if (!status_.ok() || !Owns(arguments[input->index()], "a graph to inline")) return outputs;
    Tensor argument = arguments[input->index()];
    if (input->layout()) {
      argument = Op("identity", {argument});
      argument.value()->set_layout(input->layout());
    }
    copies[input->id()] = argument.value();
  }
  for (const Node& node : region.nodes()) {
    std::vector<Value*> operands;
    for (const Value* operand : node.operands()) operands.push_back(copies[operand->id()]);
    Node* copy = graph_->AddCopy(node, operands, before_);
    copy->origin() = origin_;
    copy->origin().line = node.origin().line;
    for (const Value* result : node.results()) copies[result->id()] = copy->result(result->index());
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Wrap(copies[region.outputs()[i]->id()]);
  return outputs;
}

std::vector<Tensor> Builder::Wrap(absl::Span<Value* const> values) {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (Value* value : values) tensors.push_back(Wrap(value));
  return tensors;
}

Tensor Builder::RandomKey() {
  if (random_key_ == nullptr) random_key_ = graph_->FindInput(kRandomKey);
  if (random_key_ == nullptr) random_key_ = Input(std::string(kRandomKey), I32({3})).value();
  return Wrap(random_key_);
}

int64_t Builder::NewRandomStream() {
  if (next_random_stream_ < 0) {
    // An earlier builder may have used some stream numbers in this graph.
    next_random_stream_ = 0;
    for (const Node& node : graph_->nodes()) {
      if (!node.HasAttribute("stream")) continue;
      next_random_stream_ = std::max(next_random_stream_, node.attr<int64_t>("stream") + 1);
    }
  }
  return next_random_stream_++;
}

absl::StatusOr<std::unique_ptr<Graph>> DecompositionGraph(const Node& node,
                                                          absl::Span<const TensorType> operands) {
  auto graph = std::make_unique<Graph>();
  Builder builder(graph.get());
  std::vector<Tensor> inputs;
  for (const TensorType& type : operands) {
    inputs.push_back(builder.Input(absl::StrCat("operand", inputs.size()), type));
  }
  for (const Tensor result : node.op().decompose(builder, node, inputs)) {
    builder.Output(absl::StrCat("result", graph->outputs().size()), result);
  }
  WEFT_RETURN_IF_ERROR(builder.status());
  return graph;
}

}  // namespace weft
