#include "sharding/meshes.h"

#include <optional>
#include <ranges>

#include "absl/container/flat_hash_map.h"

namespace weft {
namespace {

void Merge(std::optional<Mesh>& into, const std::optional<Mesh>& other) {
  if (!other || into == other) return;
  const bool wins =
      !into || (other->Contains(*into) &&
                (other->size() > into->size() || other->axes().size() > into->axes().size()));
  if (wins) into = other;
}

}  // namespace

std::vector<Mesh> CompleteMeshes(const Graph& graph) {
  std::vector<std::optional<Mesh>> meshes(graph.value_id_limit());
  graph.ForEachValue([&](const Value& value) {
    if (value.layout()) meshes[value.id()] = value.layout()->mesh;
  });
  const auto merged = [&](absl::Span<Value* const> values) {
    std::optional<Mesh> mesh;
    for (const Value* value : values) Merge(mesh, meshes[value->id()]);
    return mesh;
  };
  const auto give = [&](absl::Span<Value* const> values, const std::optional<Mesh>& mesh) {
    for (const Value* value : values) {
      if (!meshes[value->id()]) meshes[value->id()] = mesh;
    }
  };
  const auto of_users = [&](absl::Span<Value* const> values) {
    std::optional<Mesh> mesh;
    for (const Value* value : values) {
      for (const Use& use : value->uses()) {
        if (use.user != nullptr) Merge(mesh, meshes[use.user->result()->id()]);
      }
    }
    return mesh;
  };
  // State takes the mesh of the nodes that only read it, and its update then takes the same.
  absl::flat_hash_map<const Node*, std::vector<Value*>> updated_by;
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    if (Value* target = graph.output_role(i).updates)
      updated_by[graph.outputs()[i]->producer()].push_back(target);
  }
  for (const bool updates_too : {false, true}) {
    for (const Node& node : graph.nodes()) {
      give(node.results(), merged(node.results()));
      if (const auto targets = updated_by.find(&node); targets != updated_by.end()) {
        give(node.results(), merged(targets->second));
        if (!updates_too) continue;
      }
      give(node.results(), merged(node.operands()));
    }
    for (const Node& node : graph.nodes() | std::views::reverse)
      give(node.results(), of_users(node.results()));
    for (Value* const& input : graph.inputs()) {
      if (!IsReservedName(input->name())) give({&input, 1}, of_users({&input, 1}));
    }
  }

  std::vector<Mesh> completed;
  completed.reserve(meshes.size());
  for (const std::optional<Mesh>& mesh : meshes) completed.push_back(mesh.value_or(graph.mesh()));
  return completed;
}

}  // namespace weft
