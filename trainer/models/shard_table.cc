#include "trainer/models/shard_table.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "autograd/ops/shapes.h"
#include "trainer/models/weights.h"

namespace weft::trainer {
namespace {

bool GlobMatches(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

// The axis to split, counted from the front, or none.
absl::StatusOr<std::optional<int>> AxisToSplit(const Value& weight, std::optional<int64_t> axis) {
  if (!axis) return std::nullopt;
  if (*axis < -weight.rank() || *axis >= weight.rank()) {
    return InvalidArgument(weight.name(), " has shape [", absl::StrJoin(weight.shape(), ", "),
                           "], with no axis ", *axis);
  }
  return WrapAxis(*axis, weight.rank());
}

// Null if no glob matches.
absl::StatusOr<const ShardTable::value_type*> EntryFor(const ShardTable& table,
                                                       const std::string& name) {
  const auto plain_characters = [](const ShardTable::value_type* entry) {
    return std::ranges::count_if(entry->first, [](char c) { return c != '*' && c != '?'; });
  };
  std::vector<const ShardTable::value_type*> matches;
  for (const auto& entry : table) {
    if (GlobMatches(entry.first, name)) matches.push_back(&entry);
  }
  if (matches.empty()) return nullptr;
  const auto* best = std::ranges::max(matches, {}, plain_characters);
  for (const auto* other : matches) {
    if (plain_characters(other) < plain_characters(best) || other->second == best->second) continue;
    return InvalidArgument("\"", best->first, "\" and \"", other->first, "\" disagree about ", name,
                           "; make one of them more specific");
  }
  return best;
}

absl::StatusOr<TensorParallelOptions> NamedSplitsOf(const ShardTable& table, const Model& model) {
  TensorParallelOptions options;
  for (const auto& [glob, axis] : table)
    WEFT_RETURN_IF_ERROR(MatchWeights(model, {&glob, 1}).status());
  for (const Value* weight : model.graph->inputs()) {
    if (weight->kind() != ValueKind::kParameter) continue;
    WEFT_ASSIGN_OR_RETURN(const auto* entry, EntryFor(table, weight->name()));
    if (entry == nullptr) continue;
    const absl::StatusOr<std::optional<int>> axis = AxisToSplit(*weight, entry->second);
    WEFT_RETURN_IF_ERROR(WithContext(axis.status(), absl::StrCat("\"", entry->first, "\"")));
    options.splits[weight->name()] = *axis;
  }
  return options;
}

std::optional<int64_t> AxisSplitOverTp(const Value& weight) {
  const Layout layout = weight.LayoutOrReplicated();
  const std::optional<int> tp = layout.mesh.FindAxis(kTensorAxis);
  for (int axis = 0; axis < weight.rank(); ++axis) {
    if (std::ranges::any_of(layout.axes[axis].cuts, [&](Cut cut) { return cut.axis == tp; }))
      return axis;
  }
  return std::nullopt;
}

// For "layers.3.mlp.0.weight": that name, "layers.*.mlp.0.weight" and "layers.*.mlp.*.weight".
std::vector<std::string> GlobsOverNumbers(const std::string& name) {
  const std::string exact =
      absl::StrReplaceAll(name, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  std::vector<std::string> globs = {exact};
  std::vector<std::string> parts = absl::StrSplit(exact, '.');
  for (std::string& part : parts) {
    if (part.empty() || !std::ranges::all_of(part, absl::ascii_isdigit)) continue;
    part = "*";
    globs.push_back(absl::StrJoin(parts, "."));
  }
  return globs;
}

}  // namespace

absl::StatusOr<TensorParallelOptions> TensorParallelOf(const RunConfig::Parallel& parallel,
                                                       const TaskShape& shape, const Model& model) {
  if (!shape.is_program) {
    if (parallel.shard.empty()) return TensorParallelOptions();
    return InvalidArgument(
        "parallel.shard is for .pt2 programs: a built-in family has its own "
        "splits over tp, so remove the table");
  }
  if (!shape.has_sequence && (parallel.cp > 1 || (parallel.sequence_parallel && parallel.tp > 1))) {
    return InvalidArgument(parallel.cp > 1 ? "parallel.cp" : "parallel.sequence_parallel",
                           " splits the sequence of attention, but this program has no attention "
                           "op, such as scaled_dot_product_attention");
  }
  absl::StatusOr<TensorParallelOptions> options = NamedSplitsOf(parallel.shard, model);
  WEFT_RETURN_IF_ERROR(WithContext(options.status(), "parallel.shard"));
  options->sequence_parallel = parallel.sequence_parallel;
  return options;
}

ShardTable ShardTableOf(const Graph& step, const ShardTable& given) {
  ShardTable splits;
  for (const Value* input : step.inputs()) {
    if (input->kind() == ValueKind::kParameter && !IsReservedName(input->name()))
      splits[input->name()] = AxisSplitOverTp(*input);
  }
  ShardTable table;
  for (const auto& [name, axis] : splits) {
    const auto matches = [&](const auto& entry) { return GlobMatches(entry.first, name); };
    if (!(axis || std::ranges::any_of(given, matches)) || std::ranges::any_of(table, matches))
      continue;
    std::string widest;
    for (const std::string& glob : GlobsOverNumbers(name)) {
      const auto agrees = [&](const auto& other) {
        return other.second == axis || !GlobMatches(glob, other.first);
      };
      if (std::ranges::all_of(splits, agrees)) widest = glob;
    }
    table[widest] = axis;
  }
  return table;
}

}  // namespace weft::trainer
