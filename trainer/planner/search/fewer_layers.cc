#include "trainer/planner/search/fewer_layers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "autograd/analysis/cut_points.h"
#include "autograd/passes/cleanup.h"
#include "trainer/models/flops.h"

namespace weft::trainer {
namespace {

// The values that are alone in crossing a cut, of the commonest shape: the residual stream.
std::vector<Value*> StreamOf(Graph& graph) {
  std::vector<Node*> nodes = graph.NodeList();
  std::erase_if(nodes, [incidental = autograd::IncidentalNodes(graph)](const Node* node) {
    return incidental.contains(node);
  });
  const std::vector<autograd::Crossing> crossings = autograd::Crossings(nodes);
  std::map<std::pair<Shape, DType>, std::vector<Value*>> by_type;
  std::vector<Value*> longest;
  for (size_t i = 0; i < nodes.size(); ++i) {
    Value* value = nodes[i]->result();
    if (crossings[i].values == 1 && crossings[i].bytes == value->type().bytes())
      by_type[{value->shape(), value->dtype()}].push_back(value);
  }
  for (const auto& [type, values] : by_type) {
    if (values.size() > longest.size()) longest = values;
  }
  return longest;
}

double WeightBytesOf(const Graph& graph) {
  double bytes = 0;
  for (const Value* input : graph.inputs()) {
    if (input->kind() == ValueKind::kParameter) bytes += static_cast<double>(input->type().bytes());
  }
  return bytes;
}

}  // namespace

std::unique_ptr<Graph> WithFewerLayers(const Graph& graph, int64_t layers, int64_t kept) {
  std::unique_ptr<Graph> copy = graph.Clone();
  const std::vector<Value*> stream = StreamOf(*copy);
  const int64_t blocks = std::ssize(stream) - 1;
  const int64_t bypassed = blocks / layers * (layers - kept);
  if (bypassed <= 0) return nullptr;
  // From the middle, since the stream's first and last values may belong to no layer.
  const int64_t first = (blocks - bypassed) / 2;
  copy->ReplaceAllUses(stream[first + bypassed], stream[first]);
  DeadCodePass().run(*copy).IgnoreError();
  copy->RemoveInputs([&](const Value& input) {
    if (input.kind() != ValueKind::kParameter || !input.uses().empty()) return false;
    return std::ranges::none_of(std::views::iota(0, static_cast<int>(copy->outputs().size())),
                                [&](int i) { return copy->output_role(i).updates == &input; });
  });
  return copy;
}

bool HasLayersAlike(const Graph& graph, int64_t layers) {
  constexpr double kTolerance = 0.02;
  const std::unique_ptr<Graph> one = WithFewerLayers(graph, layers, 1);
  const std::unique_ptr<Graph> two = WithFewerLayers(graph, layers, 2);
  const auto foretells = [&](auto measure) {
    const double first = measure(*one);
    const double all = first + static_cast<double>(layers - 1) * (measure(*two) - first);
    return std::abs(all - measure(graph)) <= kTolerance * all;
  };
  return one != nullptr && two != nullptr && foretells(WeightBytesOf) &&
         foretells([](const Graph& each) { return TrainingFlops(each, /*frozen=*/{}); });
}

}  // namespace weft::trainer
