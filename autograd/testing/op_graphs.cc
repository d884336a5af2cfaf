#include "autograd/testing/op_graphs.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/decompose.h"
#include "glog/logging.h"

namespace weft::autograd {
namespace {

bool MixesTypes(const Node& node) {
  return !node.op().wide_operands.empty() || node.op().causal_axis || node.op().reads_logits;
}

// Runs each node that mixes types in bf16, between casts.
void NarrowEachNode(Graph& graph) {
  Builder builder(&graph);
  for (Node* node : graph.NodeList()) {
    if (!MixesTypes(*node)) continue;
    builder.InsertBefore(node);
    std::vector<Tensor> operands = builder.Wrap(node->operands());
    for (int i = 0; i < node->num_operands(); ++i) {
      if (IsFloat(operands[i].dtype()) && std::ranges::count(node->op().wide_operands, i) == 0)
        operands[i] = Cast(operands[i], DType::kBF16);
    }
    const auto results =
        builder.MultiOp(node->op().name, operands, node->attributes(), node->num_results());
    for (Value* old : node->results())
      graph.ReplaceAllUses(old, Cast(results[old->index()], old->dtype()).value());
    graph.Erase(node);
  }
}

}  // namespace

std::unique_ptr<Graph> Float32Graph(const OpCase& op_case, const KernelFilter& has_kernel) {
  std::unique_ptr<Graph> graph = op_case.Build();
  const absl::Status status = DecomposePass(has_kernel).run(*graph).status();
  CHECK(status.ok()) << op_case.name << ": " << status;
  return graph;
}

std::unique_ptr<Graph> BFloat16Graph(OpCase op_case, const KernelFilter& has_kernel) {
  if (op_case.name == "sgd" || op_case.name == "adamw" || op_case.name == "amsgrad") return nullptr;
  // It rounds sixteen times, and each step magnifies the earlier differences. Its products and
  // casts have cases of their own.
  if (op_case.name.starts_with("orthogonalize")) return nullptr;
  std::unique_ptr<Graph> graph = Float32Graph(op_case, has_kernel);
  if (std::ranges::any_of(graph->nodes(), MixesTypes)) {
    NarrowEachNode(*graph);
    return graph;
  }
  absl::StrReplaceAll({{"f32", "bf16"}, {"shape=[3,1])", "shape=[3,1], dtype=bf16)"}},
                      &op_case.text);
  return Float32Graph(op_case, has_kernel);
}

void KeepAllResults(Graph& graph) {
  graph.ForEachValue([&](Value& value) {
    if (value.producer() != nullptr) graph.AddOutput(&value, {absl::StrCat("kept.", value.id())});
  });
}

}  // namespace weft::autograd
