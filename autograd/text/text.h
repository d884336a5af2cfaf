// The text form of graphs. What is printed parses back to the same graph; docs/graphs.md has the
// grammar.
//
//   mesh [dp=2]
//   %x = input : f32[8,3]<dp, _>
//   %w = parameter : f32[3,2]
//   %y = matmul %x, %w : f32[8,2]
//   output y = %y
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"

namespace weft {

// Gives lines to print as comments before the one that defines a value.
using Commentary = std::function<std::vector<std::string>(const Value&)>;

std::string ToText(const Graph& graph, const Commentary& commentary = {});

// The graph is verified. An error names its line.
absl::StatusOr<std::unique_ptr<Graph>> ParseGraph(std::string_view text);

// What stands between the angle brackets, such as "dp, ?, _".
absl::StatusOr<Layout> ParseLayout(std::string_view text, const Mesh& mesh);

}  // namespace weft
