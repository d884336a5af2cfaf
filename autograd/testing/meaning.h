// Test helpers that check passes against the reference interpreter.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"

namespace weft::autograd {

// Runs `passes`. After each, the graph must verify and compute from random inputs what it did.
absl::Status RunKeepingMeaning(absl::Span<const Pass> passes, Graph& graph);

// For text that a test wrote, and so must parse.
std::unique_ptr<Graph> MustParse(std::string_view text);

int CountNodes(const Graph& graph, std::string_view op);

// `quick` in CI; the environment variable WEFT_DRAWS asks for a longer run.
int NumDraws(int quick);

}  // namespace weft::autograd
