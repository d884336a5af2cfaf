// Which ranks hold each value, where marks put some on sub-meshes.
#pragma once

#include <vector>

#include "autograd/ir/graph.h"
#include "autograd/ir/mesh.h"

namespace weft {

// A mesh for each value, by id. A marked value keeps its own. A node runs on the mesh of its marked
// result, or else of its operands, or else of its users, or else on the whole mesh. Among
// several, a superset wins, then more axes over the same ranks, and otherwise the first.
std::vector<Mesh> CompleteMeshes(const Graph& graph);

}  // namespace weft
