// Partitions an MLP from two marks, with no runtime, and checks the result with the interpreter.
#include <algorithm>
#include <iostream>

#include "absl/status/status.h"
#include "autograd/base/status.h"
#include "autograd/reference/compare.h"
#include "autograd/text/text.h"
#include "sharding/completion.h"
#include "sharding/partition.h"

namespace weft {
namespace {

// Neither the 7 rows nor the 10 hidden units divide evenly.
constexpr std::string_view kMlp = R"(
  mesh [dp=2, tp=3]
  %x = input : f32[7,4]<dp, _>
  %up = parameter : f32[4,10]<_, tp>
  %down = parameter : f32[10,4]
  %h = matmul %x, %up
  %g = tanh %h
  %y = matmul %g, %down
  output y = %y)";

absl::Status Run() {
  WEFT_ASSIGN_OR_RETURN(const auto graph, ParseGraph(kMlp));
  // After each pass, six simulated ranks must compute what one device did.
  WEFT_RETURN_IF_ERROR(
      RunAndCompare({CompletionPass(), PartitionPass()}, *graph, RandomInputs(*graph, /*seed=*/1)));
  std::cout << ToText(*graph);

  if (graph->FindInput("down")->layout()->ToString() != "<tp, _>")
    return absl::InternalError("the marks did not reach the second weight");
  if (std::ranges::count_if(graph->nodes(), [](const Node& n) { return n.op().collective; }) != 1)
    return absl::InternalError("one collective should be enough");
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft

int main() {
  const absl::Status status = weft::Run();
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}
