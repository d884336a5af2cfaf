// Moves a marked graph to another mesh: `<_, tp>` on [tp=1] becomes `<_, tp>` on [dp=2, tp=4].
#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "autograd/ir/mesh.h"

namespace weft::autograd {

// The graph must not be partitioned yet. Marks follow their axes by name, so a
// model is marked once and runs at any size. Marks on sub-meshes stay as they are.
absl::Status Remesh(Graph& graph, const Mesh& mesh);

// The same for one layout.
absl::StatusOr<Layout> OnMesh(const Layout& old, const Mesh& mesh);

bool UsesSubMesh(const Graph& graph);

}  // namespace weft::autograd
