#include "trainer/compiler/refusal.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/gradient/optimizer_registry.h"
#include "sharding/params/zero.h"
#include "trainer/compiler/frozen_weights.h"

namespace weft::trainer {
namespace {

bool HasOptimizerState(const EngineOptions& options) {
  const auto has_state = [](const OptimizerChoice& each) { return !StateSuffixes(each).empty(); };
  return options.training &&
         (has_state(options.training->optimizer) ||
          std::ranges::any_of(options.training->groups, has_state, &OptimizerGroup::optimizer));
}

std::vector<std::string> WaysToShrinkState(const Mesh& mesh, const EngineOptions& options) {
  const bool has_replicas = std::ranges::any_of(mesh.axes(), [](const MeshAxis& axis) {
    return (axis.name == kDataAxis || axis.name == kContextAxis) && axis.size > 1;
  });
  std::vector<std::string> ways;
  if (has_replicas && options.zero < 3) ways.emplace_back("zero = 3");
  if (options.zero > 0 && options.zero_group > 0) ways.emplace_back("zero_group = 0");
  if (HasOptimizerState(options) && !options.offload.optimizer)
    ways.emplace_back(R"(offload "optimizer")");
  if (!options.offload.parameters) ways.emplace_back(R"(offload "parameters")");
  ways.emplace_back("more ranks (tp, pp, or dp with zero = 3)");
  return ways;
}

std::vector<std::string> WaysToShrinkScratch(const EngineOptions& options) {
  std::vector<std::string> ways;
  if (options.training && options.recompute == Recompute::kNone)
    ways.emplace_back(R"(recompute = "auto")");
  ways.emplace_back("more microbatches (up to one for each row)");
  const auto* schedule = std::get_if<std::string>(&options.schedule.schedule);
  if (schedule != nullptr && (*schedule == "gpipe" || *schedule == "zb-h2"))
    ways.emplace_back(R"(schedule = "zb-auto")");
  if (options.training && !options.offload.activations)
    ways.emplace_back(R"(offload "activations")");
  ways.emplace_back("a smaller batch");
  return ways;
}

std::string_view NameOfLimit(const EngineOptions& options, int64_t limit) {
  if (options.memory_limit) return "memory_limit";
  if (options.machine && options.machine->memory_bytes >= limit && limit > 0)
    return "what the machine has for a rank";
  return options.device == DeviceKind::kCuda ? "its GPU's free memory, less a margin for libraries,"
                                             : "its share of this host's free memory";
}

absl::Status Refuse(std::string_view need, const EngineOptions& options, int64_t limit,
                    const std::vector<std::string>& ways) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the model does not fit in memory: ", need, ", but ", NameOfLimit(options, limit), " is ",
      BytesToString(limit), "; these would help: ", absl::StrJoin(ways, ", ")));
}

}  // namespace

absl::Status CheckWeightsFit(const Graph& model, const EngineOptions& options, int64_t limit) {
  // An explicit limit gets the exact figures, so that the user can set it to them.
  if (options.memory_limit) return absl::OkStatus();
  const Mesh mesh = options.mesh.value_or(model.mesh());
  const ParameterFilter held_narrow = HeldNarrow(options, mesh);
  double bytes = 0;
  for (const Value* input : model.inputs()) {
    if (input->kind() != ValueKind::kParameter) continue;
    const bool holds_state = options.training && !options.offload.optimizer &&
                             !input->uses().empty() && !IsFrozen(options, *input);
    const size_t copies = (options.offload.parameters ? 0 : 1) +
                          (holds_state ? OptimizerStateOf(*options.training, *input).size() : 0);
    const TensorType held = {held_narrow(*input) ? DType::kBF16 : input->dtype(), input->shape()};
    bytes += static_cast<double>(held.bytes()) * static_cast<double>(copies);
  }
  const auto least =
      static_cast<int64_t>(std::min(bytes / static_cast<double>(mesh.size()), 0x1p62));
  if (least <= limit) return absl::OkStatus();
  return Refuse(absl::StrCat("its parameters and optimizer state alone take at least ",
                             BytesToString(least), " a rank"),
                options, limit, WaysToShrinkState(mesh, options));
}

absl::Status CheckPlanFits(const MemoryUse& memory, const Mesh& mesh, const EngineOptions& options,
                           int64_t limit) {
  if (memory.total() <= limit) return absl::OkStatus();
  const int64_t state = memory.parameters + memory.state;
  std::vector<std::string> ways = WaysToShrinkState(mesh, options);
  const std::vector<std::string> more = WaysToShrinkScratch(options);
  ways.insert(memory.scratch > state ? ways.begin() : ways.end(), more.begin(), more.end());
  return Refuse(absl::StrCat("with these settings a rank needs at least ", memory.total(),
                             " bytes, or ", memory.ToString()),
                options, limit, ways);
}

}  // namespace weft::trainer
