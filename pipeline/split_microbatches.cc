#include <algorithm>
#include <optional>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/passes/remesh.h"
#include "pipeline/microbatches.h"

namespace weft {
namespace {

// The value's mark with a microbatch cut added just inside its `dp` cut. If `dp` is marked in
// parts, it goes inside the outermost, so that the others can be gathered within one microbatch, as
// they are for experts. Nothing if there is no such cut.
std::optional<Layout> WithMicrobatches(const Value& value, const Mesh& mesh) {
  if (!value.layout() || value.persistent()) return std::nullopt;
  const Cut whole = Cut::Along(mesh, *mesh.FindAxis(kDataAxis));
  Layout layout = *value.layout();
  for (AxisLayout& axis : layout.axes) {
    const auto data = std::ranges::find_if(axis.cuts, [&](const Cut& cut) {
      return cut.axis == whole.axis && cut.stride * cut.pieces == whole.pieces;
    });
    if (data == axis.cuts.end()) continue;
    axis.cuts.insert(data + 1, Cut::Along(mesh, 0));
    return layout;
  }
  return std::nullopt;
}

void SplitResultMarks(const Graph& graph, const Mesh& mesh) {
  for (const Node& node : graph.nodes()) {
    for (const auto& region : node.regions()) SplitResultMarks(*region, mesh);
    for (Value* result : node.results()) {
      if (std::optional<Layout> layout = WithMicrobatches(*result, mesh))
        result->set_layout(std::move(layout));
    }
  }
}

absl::StatusOr<bool> Split(Graph& graph, int count) {
  if (count < 1) return InvalidArgument("there must be at least 1 microbatch, not ", count);
  if (count == 1) return false;
  if (graph.partitioned()) return InvalidArgument("the graph is partitioned already");
  if (!graph.mesh().FindAxis(kDataAxis)) {
    return InvalidArgument("microbatches divide the ", kDataAxis, " axis, which mesh ",
                           graph.mesh().ToString(), " lacks");
  }
  if (autograd::UsesSubMesh(graph))
    return InvalidArgument("microbatches cannot be combined with marks on sub-meshes");
  std::vector<MeshAxis> axes = {{std::string(kMicrobatchAxis), count}};
  axes.insert(axes.end(), graph.mesh().axes().begin(), graph.mesh().axes().end());
  const Mesh mesh(std::move(axes));
  WEFT_RETURN_IF_ERROR(autograd::Remesh(graph, mesh));
  SplitResultMarks(graph, mesh);

  // An input arrives whole, so the mark goes on a copy.
  Builder builder(&graph);
  builder.InsertBefore(graph.Next(nullptr));
  for (Value* input : graph.inputs()) {
    std::optional<Layout> layout = WithMicrobatches(*input, mesh);
    if (!layout) continue;
    const std::vector<Use> uses(input->uses().begin(), input->uses().end());
    Value* piece = builder.Op("identity", {builder.Wrap(input)}).value();
    piece->set_layout(std::move(layout));
    for (const Use& use : uses) graph.SetUse(use, piece);
  }
  return true;
}

}  // namespace

Pass SplitMicrobatchesPass(int count) {
  return {"split-microbatches", [count](Graph& graph) { return Split(graph, count); }};
}

}  // namespace weft
