#include "runtime/cuda/testing/check.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "autograd/gradient/gradient.h"
#include "autograd/ir/builder.h"
#include "autograd/reference/compare.h"
#include "autograd/testing/op_cases.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/testing/run_node.h"

namespace weft::runtime::cuda {
namespace {

constexpr double kF32Tolerance = 1e-5;
constexpr double kBF16Tolerance = 0x1p-7;  // One unit in the last place.

using NodeOperands = std::vector<Literal>;

// The whole operands of each node, in the order of the nodes.
absl::StatusOr<std::vector<NodeOperands>> InterpretOperands(const Graph& graph,
                                                            const Literals& inputs) {
  const std::unique_ptr<Graph> probe = graph.Clone();
  probe->RemoveOutputs([](const OutputRole&) { return true; });
  for (const Node& node : probe->nodes()) {
    for (Value* operand : node.operands()) {
      const std::string name = absl::StrCat(operand->id());
      if (probe->FindOutput(name) == nullptr) probe->AddOutput(operand, {.name = name});
    }
  }
  WEFT_ASSIGN_OR_RETURN(const Evaluation values, Interpret(*probe, inputs));
  std::vector<NodeOperands> all;
  for (const Node& node : probe->nodes()) {
    NodeOperands& operands = all.emplace_back();
    for (const Value* operand : node.operands()) {
      operands.push_back(values.outputs.at(absl::StrCat(operand->id())));
    }
  }
  return all;
}

absl::StatusOr<std::vector<Literal>> ComputeReference(const BoundNode& bound,
                                                      const NodeOperands& operands) {
  const Node& node = bound.node;
  std::vector<Literal> results(bound.results.begin(), bound.results.end());
  if (node.op().reference) {
    std::vector<const Literal*> pointers(operands.size());
    std::ranges::transform(operands, pointers.begin(), [](const Literal& one) { return &one; });
    ReferenceCall call = {node, pointers, absl::MakeSpan(results), bound.rank};
    node.op().reference(call);
    return results;
  }
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const ShardType& operand : bound.operands) types.push_back({operand.dtype, operand.shape});
  WEFT_ASSIGN_OR_RETURN(const auto graph, DecompositionGraph(node, types));
  const std::vector<Value*> outputs(graph->outputs().begin(), graph->outputs().end());
  graph->RemoveOutputs([](const OutputRole&) { return true; });
  for (size_t i = 0; i < outputs.size(); ++i) graph->AddOutput(outputs[i], {absl::StrCat(i)});
  Literals inputs;
  for (const Value* input : graph->inputs()) inputs[input->name()] = operands[input->index()];
  WEFT_ASSIGN_OR_RETURN(const Evaluation values, Interpret(*graph, inputs));
  for (size_t i = 0; i < results.size(); ++i)
    results[i].data = values.outputs.at(absl::StrCat(i)).data;
  return results;
}

// Pairs each result with the operand at position `choice` among those that it may overwrite, if
// there is one and it fits.
Overwritten ChooseOverwritten(const BoundNode& bound, size_t choice) {
  Overwritten chosen;
  const auto bytes = [](const ShardType& type) { return type.size() * type.element_bytes(); };
  std::set<int> taken;
  for (int result = 0; result < bound.node.num_results(); ++result) {
    const std::vector<int> allowed = bound.node.op().overwrites(bound.node, result);
    if (choice >= allowed.size() || allowed[choice] >= bound.node.num_operands()) continue;
    const ShardType& operand = bound.operand(allowed[choice]);
    const bool fits = operand.size() == bound.result(result).size() &&
                      bytes(operand) == bytes(bound.result(result));
    if (fits && taken.insert(allowed[choice]).second) chosen[result] = allowed[choice];
  }
  return chosen;
}

absl::Status CheckNode(const Node& node, const NodeOperands& whole, double tolerance, int rank) {
  const BoundNode bound(node, rank);
  if (std::ranges::all_of(bound.results, [](const ShardType& type) { return type.size() == 0; })) {
    return absl::OkStatus();
  }
  NodeOperands operands(bound.operands.begin(), bound.operands.end());
  for (int i = 0; i < node.num_operands(); ++i) {
    CopyShared(Window::Whole(whole[i].shape()), whole[i].data.data(), operands[i].window,
               operands[i].data.data(), sizeof(double));
    operands[i] = Rounded(operands[i], bound.operand(i).dtype);
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<Literal> expected, ComputeReference(bound, operands));

  const auto compare = [&](const Overwritten& overwritten) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const auto actual, RunNode(bound, operands, overwritten));
    for (int i = 0; i < node.num_results(); ++i) {
      const DType dtype = bound.result(i).dtype;
      WEFT_RETURN_IF_ERROR(WithContext(
          CheckClose(Rounded(expected[i], dtype), actual[i], IsFloat(dtype) ? tolerance : 0),
          absl::StrCat("result ", i, " %", node.result(i)->name())));
    }
    return absl::OkStatus();
  };
  WEFT_RETURN_IF_ERROR(compare({}));
  for (int choice = 0; node.op().overwrites && choice < node.num_operands(); ++choice) {
    const Overwritten overwritten = ChooseOverwritten(bound, choice);
    if (!overwritten.empty()) WEFT_RETURN_IF_ERROR(WithContext(compare(overwritten), "in place"));
  }
  return absl::OkStatus();
}

// The case's graph, and its gradients unless it has none.
std::unique_ptr<Graph> BuildWithGradients(const autograd::OpCase& op_case) {
  std::unique_ptr<Graph> graph = op_case.Build();
  Builder builder(graph.get());
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Tensor> seeds;
  for (Value* input : graph->inputs()) {
    if (IsFloat(input->dtype())) inputs.push_back(builder.Wrap(input));
  }
  for (Value* output : graph->outputs()) {
    if (!IsFloat(output->dtype())) continue;
    outputs.push_back(builder.Wrap(output));
    seeds.push_back(builder.Input(absl::StrCat("seed", seeds.size()), output->type()));
  }
  if (!inputs.empty() && !outputs.empty()) VectorJacobianProduct(outputs, seeds, inputs);
  return builder.status().ok() ? std::move(graph) : op_case.Build();
}

// A copy of the node in `graph`, with `dtype` for the float operands that may be narrow.
absl::StatusOr<Node*> AddRetyped(const Node& node, DType dtype, Graph& graph) {
  std::vector<Value*> operands(node.num_operands());
  for (int i = 0; i < node.num_operands(); ++i) {
    TensorType type = node.operand(i)->type();
    if (type.dtype == DType::kF32 && std::ranges::count(node.op().wide_operands, i) == 0) {
      type.dtype = dtype;
    }
    WEFT_ASSIGN_OR_RETURN(operands[i],
                          graph.AddInput(ValueKind::kInput, absl::StrCat("x", i), type));
  }
  return graph.AddNode(node.op(), operands, node.attributes());
}

}  // namespace

absl::Status CheckOnDevice(const Graph& graph, const Literals& inputs, double tolerance, int rank) {
  if (std::ranges::none_of(graph.nodes(), HasCudaKernel)) {
    return InvalidArgument("no node of the graph has a CUDA kernel");
  }
  WEFT_ASSIGN_OR_RETURN(const auto all_operands, InterpretOperands(graph, inputs));
  auto next_operands = all_operands.begin();
  for (const Node& node : graph.nodes()) {
    const NodeOperands& operands = *next_operands++;
    if (!HasCudaKernel(node)) continue;
    WEFT_RETURN_IF_ERROR(WithContext(CheckNode(node, operands, tolerance, rank), node.Describe()));
  }
  return absl::OkStatus();
}

absl::Status CheckOpCases(absl::Span<const std::string_view> ops, DType dtype) {
  const double tolerance = dtype == DType::kBF16 ? kBF16Tolerance : kF32Tolerance;
  const auto wanted = [&](const Node& node) { return std::ranges::count(ops, node.op().name) > 0; };
  std::set<std::string_view> unchecked(ops.begin(), ops.end());
  for (const autograd::OpCase& op_case : autograd::OpCases()) {
    const std::unique_ptr<Graph> graph = BuildWithGradients(op_case);
    if (std::ranges::none_of(graph->nodes(), wanted)) continue;
    WEFT_ASSIGN_OR_RETURN(const auto all_operands,
                          InterpretOperands(*graph, RandomInputs(*graph, 1)));
    auto next_operands = all_operands.begin();
    for (const Node& original : graph->nodes()) {
      const NodeOperands& operands = *next_operands++;
      if (!wanted(original)) continue;
      Graph alone;
      WEFT_ASSIGN_OR_RETURN(const Node* node, AddRetyped(original, dtype, alone));
      // A program would run its decomposition.
      if (!HasCudaKernel(*node) && node->op().decompose) continue;
      WEFT_RETURN_IF_ERROR(
          WithContext(CheckNode(*node, operands, tolerance, 0),
                      absl::StrCat("case ", op_case.name, ": ", node->Describe())));
      unchecked.erase(node->op().name);
    }
  }
  if (unchecked.empty()) return absl::OkStatus();
  return InvalidArgument("no op case runs a CUDA kernel of ", *unchecked.begin());
}

std::unique_ptr<Graph> AsOneNode(std::string_view op, std::string region) {
  std::vector<std::unique_ptr<Graph>> regions;
  regions.push_back(autograd::OpCase{"region", std::move(region)}.Build());
  auto graph = std::make_unique<Graph>();
  std::vector<Value*> operands;
  for (const Value* input : regions[0]->inputs())
    operands.push_back(graph->AddInput(ValueKind::kInput, input->name(), input->type()).value());
  const Node* node = graph->AddNode(*FindOp(op), operands, {}, std::move(regions)).value();
  for (Value* result : node->results()) graph->AddOutput(result, {absl::StrCat(result->index())});
  return graph;
}

}  // namespace weft::runtime::cuda
