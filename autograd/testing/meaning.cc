#include "autograd/testing/meaning.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "autograd/reference/compare.h"
#include "autograd/text/text.h"
#include "glog/logging.h"

namespace weft::autograd {

absl::Status RunKeepingMeaning(absl::Span<const Pass> passes, Graph& graph) {
  return RunAndCompare(passes, graph, RandomInputs(graph, 1));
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

}  // namespace weft::autograd
