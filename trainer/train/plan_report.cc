#include "trainer/train/plan_report.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "autograd/base/status.h"
#include "trainer/config/keys.h"
#include "trainer/engine/programs.h"

namespace weft {
namespace {

int64_t BytesOn(const Value& value, int rank) {
  const std::optional<Window> window = value.WindowOn(rank);
  return window ? window->size() * SizeOf(value.dtype()) : 0;
}

Json LayoutOf(RunConfig config, const Job& job) {
  const Mesh& mesh = job.model.graph->mesh();
  config.parallel.dp = mesh.axes()[*mesh.FindAxis(kDataAxis)].size;
  config.train.microbatches = job.options.microbatches;
  Json::Object layout;
  for (const auto& [name, field] : KeysOf(config)) {
    if (name.starts_with("parallel.") || name == "train.microbatches" ||
        name == "train.recompute") {
      layout.emplace_back(name.substr(name.find('.') + 1), field.get());
    }
  }
  return layout;
}

}  // namespace

absl::StatusOr<PlanReport> PlanJob(const RunConfig& config, const Job& job) {
  WEFT_ASSIGN_OR_RETURN(const Programs programs, CompilePrograms(*job.model.graph, job.options));
  WEFT_ASSIGN_OR_RETURN(const std::vector<Plan> plans, PlanRanks(programs, job.options));
  const Plan& largest = LargestPlan(plans);
  const Graph& step = *programs.step;
  PlanReport report = {.layout = LayoutOf(config, job),
                       .mesh = step.mesh().ToString(),
                       .memory = largest.memory,
                       .memory_limit = MemoryLimit(job.options, step.mesh())};
  for (int i = 0; i < std::ssize(step.outputs()); ++i) {
    const Value* target = step.output_role(i).updates;
    if (target != nullptr && target->kind() == ValueKind::kParameter)
      report.gradient_bytes += BytesOn(*target, largest.rank);
  }
  for (const char* kind : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send"})
    report.collectives[kind] = {};
  for (const Node& node : step.nodes()) {
    if (!node.op().collective) continue;
    PlanReport::Traffic& traffic =
        report.collectives[node.Is("transfer") ? "send" : node.op().name];
    ++traffic.count;
    traffic.bytes += std::max(BytesOn(*node.operand(0), 0), BytesOn(*node.result(), 0));
  }
  return report;
}

Json PlanReport::ToJson() const {
  Json::Object kinds;
  for (const auto& [kind, traffic] : collectives)
    kinds.emplace_back(kind, Json::Object{{"count", traffic.count}, {"bytes", traffic.bytes}});
  return Json::Object{{"layout", layout},
                      {"peak_bytes", memory.total()},
                      {"state_bytes", memory.parameters + gradient_bytes + memory.state},
                      {"memory_limit", memory_limit},
                      {"bubble", 0.0},  // One stage never idles.
                      {"collectives", kinds}};
}

std::string PlanReport::ToString() const {
  std::string text =
      absl::StrCat("mesh ", mesh, ", microbatches ", layout.Find("microbatches")->Dump(),
                   "\n\nMemory of the largest rank\n");
  for (const auto& [kind, bytes] : {std::pair("parameters", memory.parameters),
                                    {"optimizer state", memory.state},
                                    {"gradients", gradient_bytes},
                                    {"activations and buffers", memory.scratch - gradient_bytes},
                                    {"peak", memory.total()}}) {
    absl::StrAppendFormat(&text, "  %-24s %12s\n", kind, BytesToString(bytes));
  }
  absl::StrAppend(&text, "  It ", memory.total() <= memory_limit ? "fits" : "does not fit",
                  " the limit of ", BytesToString(memory_limit),
                  " a rank.\n\nCollectives of rank 0 in one step\n");
  for (const auto& [kind, traffic] : collectives) {
    absl::StrAppendFormat(&text, "  %-16s %7d %12s\n", kind, traffic.count,
                          BytesToString(traffic.bytes));
  }
  return text;
}

}  // namespace weft
