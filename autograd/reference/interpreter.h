// The reference interpreter. It runs any graph slowly and in float64, and simulates all the ranks
// of a partitioned one. It defines what a graph means: no pass may change what it computes.
#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "autograd/ir/op_calls.h"

namespace weft {

// Whole tensors, by name.
using Literals = std::map<std::string, Literal, std::less<>>;

struct Evaluation {
  Literals outputs;
  Literals updates;  // By the name of the parameter or state.
};

// `inputs` must hold every input of the graph that is used, and may hold more. Fails if ranks that
// hold the same element of an output disagree on it.
absl::StatusOr<Evaluation> Interpret(const Graph& graph, const Literals& inputs);

// Succeeds if each element is within `tolerance` × (1 + the largest finite expected magnitude in
// its tensor). Else the message names the first tensor and element that differ.
absl::Status CheckClose(const Literal& expected, const Literal& actual, double tolerance);
absl::Status CheckClose(const Evaluation& expected, const Evaluation& actual, double tolerance);

}  // namespace weft
