// Copies a deep program with only a few of its layers, so that the search can time it quickly.
#pragma once

#include <cstdint>
#include <memory>

#include "autograd/ir/graph.h"

namespace weft::trainer {

// Of the graph's `layers`, all but `kept` are bypassed, and their parameters removed. Null if the
// graph does not have that many places where one value of the same type is all that passes on.
std::unique_ptr<Graph> WithFewerLayers(const Graph& graph, int64_t layers, int64_t kept);

// Whether the copies with one layer and with two foretell the whole graph's FLOPs and weights.
bool HasLayersAlike(const Graph& graph, int64_t layers);

}  // namespace weft::trainer
