#include "autograd/passes/remesh.h"

#include <optional>

#include "autograd/base/status.h"

namespace weft::autograd {
namespace {

// Visits the marked values of a graph and of its regions.
void ForEachMark(const Graph& graph, absl::FunctionRef<void(Value&)> visit) {
  graph.ForEachValue([&](Value& value) {
    if (value.layout()) visit(value);
  });
  for (const Node& node : graph.nodes()) {
    for (const auto& region : node.regions()) ForEachMark(*region, visit);
  }
}

}  // namespace

absl::StatusOr<Layout> OnMesh(const Layout& old, const Mesh& mesh) {
  Layout layout = old;
  layout.mesh = mesh;
  const auto move = [&](Cuts& cuts) -> absl::Status {
    for (Cut& cut : cuts) {
      if (cut.fixed()) continue;
      const std::string& name = old.mesh.axes()[cut.axis].name;
      const std::optional<int> axis = mesh.FindAxis(name);
      if (!axis)
        return InvalidArgument("mesh ", mesh.ToString(), " has no axis ", name, " for mark ",
                               old.ToString());
      if (cut == Cut::Along(old.mesh, cut.axis)) cut = Cut::Along(mesh, *axis);
      cut.axis = *axis;
    }
    return absl::OkStatus();
  };
  for (AxisLayout& axis : layout.axes) WEFT_RETURN_IF_ERROR(move(axis.cuts));
  WEFT_RETURN_IF_ERROR(move(layout.partial));
  WEFT_RETURN_IF_ERROR(layout.Validate(static_cast<int>(layout.axes.size())));
  return layout;
}

absl::Status Remesh(Graph& graph, const Mesh& mesh) {
  WEFT_RETURN_IF_ERROR(mesh.Validate());
  if (graph.partitioned())
    return InvalidArgument("a partitioned graph cannot move to another mesh");
  absl::Status status;
  ForEachMark(graph, [&](Value& value) {
    if (value.layout()->mesh != graph.mesh()) return;
    absl::StatusOr<Layout> moved = OnMesh(*value.layout(), mesh);
    status.Update(moved.status());
    if (moved.ok()) value.set_layout(*std::move(moved));
  });
  graph.set_mesh(mesh);
  return status;
}

bool UsesSubMesh(const Graph& graph) {
  bool found = false;
  ForEachMark(graph,
              [&](const Value& value) { found = found || value.layout()->mesh != graph.mesh(); });
  return found;
}

}  // namespace weft::autograd
