#include "sharding/meshes.h"

#include <optional>
#include <ranges>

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
  for (const Node& node : graph.nodes()) {
    give(node.results(), merged(node.results()));
    give(node.results(), merged(node.operands()));
  }
  for (const Node& node : graph.nodes() | std::views::reverse)
    give(node.results(), of_users(node.results()));
  for (Value* const& input : graph.inputs()) give({&input, 1}, of_users({&input, 1}));

  std::vector<Mesh> completed;
  completed.reserve(meshes.size());
  for (const std::optional<Mesh>& mesh : meshes) completed.push_back(mesh.value_or(graph.mesh()));
  return completed;
}

}  // namespace weft
