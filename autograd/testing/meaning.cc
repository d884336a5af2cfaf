#include "autograd/testing/meaning.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "autograd/base/status.h"
#include "autograd/reference/interpreter.h"
#include "autograd/testing/op_cases.h"
#include "autograd/text/text.h"
#include "glog/logging.h"

namespace weft {

absl::Status RunKeepingMeaning(absl::Span<const Pass> passes, Graph& graph) {
  constexpr double kTolerance = 1e-9;
  const Literals inputs = RandomInputs(graph, 1);
  WEFT_ASSIGN_OR_RETURN(const Evaluation expected, Interpret(graph, inputs));
  const auto compare = [&](std::string_view, const Graph& changed) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const Evaluation actual, Interpret(changed, inputs));
    return CheckClose(expected, actual, kTolerance);
  };
  return RunPasses(passes, graph, {.verify = true, .observer = compare}).status();
}

std::unique_ptr<Graph> MustParse(std::string_view text) {
  absl::StatusOr<std::unique_ptr<Graph>> graph = ParseGraph(text);
  CHECK(graph.ok()) << graph.status();
  return *std::move(graph);
}

int CountNodes(const Graph& graph, std::string_view op) {
  return static_cast<int>(
      std::ranges::count_if(graph.nodes(), [&](const Node& node) { return node.Is(op); }));
}

int NumDraws(int quick) {
  const char* asked = std::getenv("WEFT_DRAWS");
  int draws = quick;
  CHECK(asked == nullptr || absl::SimpleAtoi(asked, &draws)) << "WEFT_DRAWS must be a number";
  return draws;
}

}  // namespace weft
