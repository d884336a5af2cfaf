#include "sharding/testing/judge.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/cleanup.h"
#include "autograd/reference/compare.h"
#include "sharding/completion.h"
#include "sharding/partition.h"
#include "sharding/reshard.h"
#include "sharding/testing/compose.h"
#include "sharding/testing/translate.h"

namespace weft::sharding {
namespace {

constexpr int64_t kMaxRanksChecked = 256;
constexpr int64_t kMaxElementsChecked = int64_t{1} << 24;

absl::StatusOr<Layout> ToLayout(const CaseTensor& tensor, const Mesh& mesh, int rank) {
  Layout layout = Layout::Unknown(mesh, rank);
  const auto cut = [&](int64_t axis) -> absl::StatusOr<Cut> {
    if (axis < 0 || axis >= std::ssize(mesh.axes()))
      return InvalidArgument("the mesh has no axis ", axis);
    return Cut::Along(mesh, static_cast<int>(axis));
  };
  if (!tensor.mapping || std::ssize(*tensor.mapping) != rank) return layout;
  for (int axis = 0; axis < rank; ++axis) {
    layout.axes[axis].unknown = false;
    if ((*tensor.mapping)[axis] == -1) continue;
    WEFT_ASSIGN_OR_RETURN(layout.axes[axis].cuts.emplace_back(), cut((*tensor.mapping)[axis]));
  }
  for (const int64_t axis : tensor.partial.value_or(Shape())) {
    WEFT_ASSIGN_OR_RETURN(layout.partial.emplace_back(), cut(axis));
  }
  WEFT_RETURN_IF_ERROR(layout.Validate(rank));
  return layout;
}

// Forward inference reads only the inputs, and reverse only the outputs.
absl::StatusOr<NodeLayouts> GivenLayouts(const RuleCase& rule_case, const Graph& graph) {
  NodeLayouts given;
  for (const Value* input : graph.inputs()) {
    const CaseTensor tensor = rule_case.reverse ? CaseTensor() : rule_case.inputs[input->index()];
    WEFT_ASSIGN_OR_RETURN(given.operands.emplace_back(),
                          ToLayout(tensor, graph.mesh(), input->rank()));
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const CaseTensor tensor =
        rule_case.reverse && i < rule_case.outputs.size() ? rule_case.outputs[i] : CaseTensor();
    WEFT_ASSIGN_OR_RETURN(given.results.emplace_back(),
                          ToLayout(tensor, graph.mesh(), graph.outputs()[i]->rank()));
    // Among several outputs, -1 yields to a split.
    for (AxisLayout& axis : given.results.back().axes) axis.unknown = axis.cuts.empty();
  }
  return given;
}

Shape MappingOf(const Layout& layout) {
  Shape mapping;
  for (const AxisLayout& axis : layout.axes)
    mapping.push_back(axis.cuts.empty() ? -1 : axis.cuts[0].axis);
  return mapping;
}

Shape PartialAxes(const Layout& layout) {
  Shape axes;
  for (const Cut& cut : layout.partial) axes.push_back(cut.axis);
  std::ranges::sort(axes);
  return axes;
}

std::vector<std::string> Differences(const RuleCase& rule_case, const NodeLayouts& answer) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view what, size_t index, const Mapping& expected,
                           const Shape& ours) {
    if (!expected || *expected == ours) return;
    differences.push_back(absl::StrCat(what, " ", index, " is ", ShapeToString(ours), ", not ",
                                       ShapeToString(*expected)));
  };
  for (size_t i = 0; i < answer.operands.size(); ++i) {
    if (i < rule_case.expected_inputs.size())
      compare("input", i, rule_case.expected_inputs[i], MappingOf(answer.operands[i]));
  }
  for (size_t i = 0; i < std::min(answer.results.size(), rule_case.expected_outputs.size()); ++i) {
    CaseTensor expected = rule_case.expected_outputs[i];
    if (expected.partial) std::ranges::sort(*expected.partial);
    compare("output", i, expected.mapping, MappingOf(answer.results[i]));
    compare("the partial axes of output", i, expected.partial, PartialAxes(answer.results[i]));
  }
  if (rule_case.expected_error) {
    const auto format = [](std::string* out, const Layout& layout) {
      *out += ShapeToString(MappingOf(layout));
    };
    differences.push_back(
        absl::StrCat("runs on inputs ", absl::StrJoin(answer.operands, " ", format),
                     " in place of the error \"", *rule_case.expected_error, "\""));
  }
  return differences;
}

// The same case, with each axis that may be split freely cut down to a few elements a rank. Its
// remainder by every mesh axis stays the same, and so does how uneven the shards are.
absl::StatusOr<std::unique_ptr<Graph>> Shrunk(RuleCase rule_case, const Graph& graph) {
  int64_t period = 2;
  for (const int64_t size : rule_case.mesh) period = std::lcm(period, size);
  const Clause clause = ComposeRules(graph);
  const auto shrink = [&](const Value& value, const Term& term) {
    Shape shape = value.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const char factor = term.factors[axis];
      const bool free =
          factor != kWholeAxis &&
          std::ranges::count(clause.divisors, factor, &std::pair<char, int64_t>::first) == 0;
      if (free && shape[axis] > period) shape[axis] = period + shape[axis] % period;
    }
    return shape;
  };
  for (const Value* input : graph.inputs())
    rule_case.inputs[input->index()].shape = shrink(*input, clause.operands[input->index()]);
  rule_case.attributes["shape"] = shrink(*graph.outputs()[0], clause.results[0]);
  return Translate(rule_case);
}

// The answer is right if the op, given its inputs so, reaches its outputs without moving a shard
// and computes what one device does.
absl::Status CheckAnswer(const RuleCase& rule_case, const Graph& full_size,
                         const NodeLayouts& answer) {
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Graph> graph, Shrunk(rule_case, full_size));
  int64_t largest = 0;
  graph->ForEachValue(
      [&](const Value& value) { largest = std::max(largest, NumElements(value.shape())); });
  if (graph->mesh().size() > kMaxRanksChecked || largest > kMaxElementsChecked)
    return InvalidArgument("it is too large to check");
  Builder builder(graph.get());
  for (Value* input : graph->inputs()) input->set_layout(answer.operands[input->index()]);
  for (int i = 0; i < std::ssize(answer.results); ++i) {
    Value* output = graph->outputs()[i];
    const Tensor marked = builder.Op("identity", {builder.Wrap(output)});
    marked.value()->set_layout(answer.results[i].Reduced());
    graph->SetUse({nullptr, i}, marked.value());
  }
  WEFT_RETURN_IF_ERROR(RunAndCompare({DeadCodePass(), CompletionPass(), PartitionPass()}, *graph,
                                     RandomInputs(*graph, 0)));
  for (const Node& node : graph->nodes()) {
    if (node.op().collective && !node.Is("all_reduce"))
      return InvalidArgument("it still needs ", node.Describe());
  }
  return absl::OkStatus();
}

// In bytes a rank, to bring the given inputs to these mappings.
absl::StatusOr<double> InputTraffic(const Graph& graph, const NodeLayouts& given,
                                    const std::vector<Mapping>& mappings) {
  double bytes = 0;
  for (size_t i = 0; i < std::min(mappings.size(), given.operands.size()); ++i) {
    const Value& input = *graph.inputs()[i];
    WEFT_ASSIGN_OR_RETURN(const Layout target,
                          ToLayout({.mapping = mappings[i]}, graph.mesh(), input.rank()));
    if (mappings[i]) bytes += ReshardCost(input.type(), given.operands[i], target);
  }
  return bytes;
}

absl::StatusOr<Verdict> TryJudge(const RuleCase& rule_case) {
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Graph> graph, Translate(rule_case));
  WEFT_ASSIGN_OR_RETURN(const NodeLayouts given, GivenLayouts(rule_case, *graph));
  NodeLayouts answer = ApplyComposedRule(*graph, given);
  // This op combines its statistics itself.
  if (rule_case.op.find("cross_entropy") != std::string::npos) answer.results[1].partial.clear();
  const std::vector<std::string> differences = Differences(rule_case, answer);
  if (differences.empty()) return Verdict{Verdict::kAgrees};

  std::string detail = absl::StrJoin(differences, "; ");
  WEFT_RETURN_IF_ERROR(WithContext(CheckAnswer(rule_case, *graph, answer), detail));
  std::vector<Mapping> ours;
  ours.reserve(answer.operands.size());
  for (const Layout& layout : answer.operands) ours.emplace_back(MappingOf(layout));
  const absl::StatusOr<double> their_bytes = InputTraffic(*graph, given, rule_case.expected_inputs);
  if (!rule_case.reverse && !rule_case.expected_error && their_bytes.ok()) {
    absl::StrAppend(&detail, " (resharding the inputs costs ",
                    BytesToString(std::llround(*InputTraffic(*graph, given, ours))),
                    " a rank, against ", BytesToString(std::llround(*their_bytes)), ")");
  }
  return Verdict{Verdict::kDiffersButRight, detail};
}

}  // namespace

Verdict Judge(const RuleCase& rule_case) {
  const absl::StatusOr<Verdict> verdict = TryJudge(rule_case);
  if (verdict.ok()) return *verdict;
  // Refusing what has no meaning agrees with a case that expects a refusal.
  const absl::StatusOr<std::unique_ptr<Graph>> graph = Translate(rule_case);
  const bool refused =
      graph.ok() ? !GivenLayouts(rule_case, **graph).ok() : absl::IsInvalidArgument(graph.status());
  if (rule_case.expected_error && refused) return {Verdict::kAgrees};
  return {Verdict::kFails, std::string(verdict.status().message())};
}

}  // namespace weft::sharding
