#include "trainer/engine/programs.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/remesh.h"
#include "runtime/cpu/device.h"
#include "runtime/plan/matching.h"
#include "runtime/plan/planner.h"
#include "trainer/engine/compile.h"
#include "trainer/engine/host.h"

namespace weft {
namespace {

absl::Status CheckModel(const Graph& model, const EngineOptions& options) {
  for (const Value* input : model.inputs()) {
    if (input->kind() == ValueKind::kParameter && input->dtype() != DType::kF32) {
      return InvalidArgument("parameter ", input->name(), " must be f32, not ",
                             DTypeName(input->dtype()));
    }
  }
  for (const std::string& name : options.step_outputs) {
    if (model.FindOutput(name) == nullptr)
      return InvalidArgument("the graph has no output named \"", name, "\"");
  }
  return absl::OkStatus();
}

// Microbatches divide the data axis, so every mesh gets one.
absl::StatusOr<Mesh> WithDataAxis(const Mesh& mesh) {
  WEFT_RETURN_IF_ERROR(mesh.Validate());
  if (mesh.FindAxis(kMicrobatchAxis))
    return InvalidArgument("a mesh axis cannot be named ", kMicrobatchAxis);
  if (mesh.FindAxis(kDataAxis)) return mesh;
  std::vector<MeshAxis> axes = {{std::string(kDataAxis), 1}};
  axes.insert(axes.end(), mesh.axes().begin(), mesh.axes().end());
  return Mesh(std::move(axes));
}

int RanksOnHost(const EngineOptions& options, const Mesh& mesh) {
  return options.communicator != nullptr
             ? options.communicator->local_size()
             : static_cast<int>(std::min<int64_t>(mesh.size(), kMaxLocalRanks));
}

}  // namespace

absl::StatusOr<Programs> CompilePrograms(const Graph& model, const EngineOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckModel(model, options));
  WEFT_ASSIGN_OR_RETURN(const Mesh mesh, WithDataAxis(options.mesh.value_or(model.mesh())));
  Programs programs = {.step = model.Clone()};
  WEFT_RETURN_IF_ERROR(Remesh(*programs.step, mesh));
  programs.evaluate = programs.step->Clone();

  programs.step->RemoveOutputs([&](const OutputRole& role) {
    return role.updates == nullptr && !(options.training && role.name == options.training->loss) &&
           std::ranges::count(options.step_outputs, role.name) == 0;
  });
  WEFT_RETURN_IF_ERROR(Compile(*programs.step, {.training = options.training,
                                                .microbatches = options.microbatches,
                                                .passes = options.passes}));

  // Training decides where the weights lie. Both graphs start with the model's inputs.
  for (Value* input : programs.evaluate->inputs()) {
    if (input->persistent())
      input->set_layout(programs.step->inputs()[input->index()]->LayoutOrReplicated());
  }
  programs.evaluate->RemoveOutputs([](const OutputRole& role) { return role.updates != nullptr; });
  WEFT_RETURN_IF_ERROR(RunPasses({DisableDropoutPass()}, *programs.evaluate).status());
  WEFT_RETURN_IF_ERROR(Compile(*programs.evaluate, {.microbatches = options.microbatches,
                                                    .passes = {.verify = options.passes.verify}}));
  return programs;
}

absl::StatusOr<std::vector<Plan>> PlanRanks(const Programs& programs,
                                            const EngineOptions& options) {
  const Mesh& mesh = programs.step->mesh();
  const bool all = mesh.size() <= kMaxLocalRanks;
  std::vector<int> ranks(all ? mesh.size() : 1);
  std::iota(ranks.begin(), ranks.end(), 0);
  if (!all && options.communicator != nullptr) ranks.push_back(options.communicator->rank());
  const CpuDevice device(ThreadsOf(options, mesh));
  std::vector<Plan> plans;
  for (const int rank : ranks) {
    WEFT_ASSIGN_OR_RETURN(
        plans.emplace_back(),
        PlanPrograms({programs.step.get(), programs.evaluate.get()}, rank, device));
  }
  if (all) WEFT_RETURN_IF_ERROR(CheckCollectivesMatch(plans));
  return plans;
}

const Plan& LargestPlan(const std::vector<Plan>& plans) {
  return *std::ranges::max_element(plans, {}, [](const Plan& plan) { return plan.memory.total(); });
}

int ThreadsOf(const EngineOptions& options, const Mesh& mesh) {
  return options.threads > 0 ? options.threads : ThreadsPerRank(RanksOnHost(options, mesh));
}

int64_t MemoryLimit(const EngineOptions& options, const Mesh& mesh) {
  return options.memory_limit ? *options.memory_limit
                              : AvailableMemoryBytes() / RanksOnHost(options, mesh);
}

}  // namespace weft
