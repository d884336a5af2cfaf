// A pass rewrites a graph in place. `RunPasses` runs a list of them in order.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"

namespace weft {

struct Pass {
  std::string name;
  // Returns whether it changed the graph. A pass that cannot do what the user would expect of it
  // says why with `Graph::AddRemark`.
  std::function<absl::StatusOr<bool>(Graph&)> run;
  // Passes that must have run before this one.
  std::vector<std::string> prerequisites;
};

struct PassOptions {
  // Verifies the graph after each pass that changed it. An error names that pass.
  bool verify = false;
  // Called after each pass that changed the graph, to dump it or check it further.
  std::function<absl::Status(std::string_view pass, const Graph&)> observer;
  // Prerequisites that the graph already meets.
  std::vector<std::string> already_run;
};

// Checks all prerequisites before it runs anything. Returns whether any pass changed the graph.
absl::StatusOr<bool> RunPasses(absl::Span<const Pass> passes, Graph& graph,
                               const PassOptions& options = {});

}  // namespace weft
