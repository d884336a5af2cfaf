#include "trainer/planner/report.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "autograd/analysis/slices.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/plan/buffers.h"
#include "sharding/params/table.h"
#include "trainer/compiler/refusal.h"
#include "trainer/config/keys.h"
#include "trainer/machine/routing.h"
#include "trainer/models/flops.h"
#include "trainer/models/shard_table.h"
#include "trainer/planner/units.h"

namespace weft::trainer {
namespace {

int64_t BytesOn(const Value& value, int rank) {
  return std::max<int64_t>(runtime::BytesHeld(value, rank), 0);
}

Json LayoutOf(const Prediction& prediction, const ShardTable& shard) {
  RunConfig config = prediction.config;
  const Mesh& mesh = prediction.job->model.graph->mesh();
  const CompileOptions& choices = prediction.programs.choices;
  config.parallel.dp = mesh.axes()[*mesh.FindAxis(kDataAxis)].size;
  config.parallel.chunks =
      static_cast<int>(CeilDiv(std::ssize(choices.placement), config.parallel.pp));
  config.train.microbatches = choices.settings.microbatches;
  config.parallel.shard = shard;
  Json::Object layout;
  for (const auto& [name, field] : KeysOf(config)) {
    if (name.starts_with("parallel.") || name == "train.microbatches" ||
        name == "train.recompute") {
      layout.emplace_back(name.substr(name.find('.') + 1), field.get());
    }
  }
  return layout;
}

// What stays in memory until the update: shards, or whole sums where microbatches add up first.
int64_t ResidentGradientBytes(const Programs& programs, int rank) {
  const ParameterTable table(*programs.step, rank);
  const bool whole =
      programs.choices.whole_accumulators && programs.choices.settings.microbatches > 1;
  int64_t bytes = 0;
  for (const ParameterRecord& record : table.records()) {
    const Value* gradient = record.gradient;
    if (gradient == nullptr) continue;
    while (whole && gradient->producer() != nullptr && IsWait(*gradient->producer()))
      gradient = CopiedFrom(*gradient->producer()->operand(0));
    bytes += BytesOn(*gradient, rank);
  }
  return bytes;
}

std::string AxesOf(const Node& collective) {
  if (IsLocalCopy(collective)) return "host";
  if (CrossesMeshes(collective)) return std::string(kPipelineAxis);
  std::set<int> axes;
  for (const Cut& cut : MovedCuts(collective)) axes.insert(cut.axis);
  return absl::StrJoin(axes, "+", [&](std::string* out, int axis) {
    out->append(collective.operand(0)->layout()->mesh.axes()[axis].name);
  });
}

void AddTraffic(const Prediction& prediction, PlanReport& report) {
  for (const Node& node : prediction.programs.step->nodes()) {
    if (!node.op().collective || !node.operand(0)->WindowOn(0)) continue;
    PlanReport::Traffic& traffic =
        report.traffic[{CrossesMeshes(node) ? "send" : node.op().name, AxesOf(node)}];
    ++traffic.count;
    traffic.seconds += prediction.costs.Seconds(node);
    int64_t bytes = 0;
    for (int i = 0; i < node.num_results(); ++i)
      bytes += std::max(BytesOn(*node.operand(i), 0), BytesOn(*node.result(i), 0));
    traffic.bytes +=
        std::llround(static_cast<double>(bytes) * ShareSent(prediction.costs.machine(), node));
  }
}

Json TrafficAsJson(const PlanReport& report) {
  std::map<std::string, std::pair<PlanReport::Traffic, Json::Object>> kinds;
  for (const char* kind : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send",
                           "dispatch", "combine", "permute", "zigzag"})
    kinds[kind] = {};
  for (const auto& [key, traffic] : report.traffic) {
    auto& [total, axes] = kinds[key.first];
    total.count += traffic.count;
    total.bytes += traffic.bytes;
    axes.emplace_back(key.second, Json::Object{{"count", traffic.count},
                                               {"bytes", traffic.bytes},
                                               {"ms", 1e3 * traffic.seconds}});
  }
  Json::Object json;
  for (const auto& [kind, entry] : kinds) {
    const auto& [total, axes] = entry;
    json.emplace_back(kind,
                      Json::Object{{"count", total.count}, {"bytes", total.bytes}, {"axes", axes}});
  }
  return json;
}

// Each kernel that takes some of a step's attention.
std::vector<PricedAttention> AttentionKernelsOf(const Graph& step, const MachineCosts& costs) {
  std::vector<PricedAttention> kernels;
  for (const Node& node : step.nodes()) {
    if (!node.op().causal_axis) continue;
    const runtime::cuda::KernelChoice kernel = costs.KernelOf(node);
    const PricedAttention priced = {RatedAs(node.op()) == "attention" ? "forward" : "backward",
                                    kernel.name, kernel.why_slow,
                                    costs.FlopsPerSecond(node, kernel)};
    if (std::ranges::count(kernels, priced) == 0) kernels.push_back(priced);
  }
  return kernels;
}

std::optional<PricedExperts> ExpertsOf(const Prediction& prediction) {
  const std::optional<ExpertCounts> mixture = ExpertCountsOf(prediction.job->model);
  if (!mixture) return std::nullopt;
  const int64_t ep = prediction.config.parallel.ep;
  const Routing routing = {mixture->experts, CeilDiv(mixture->experts, ep), mixture->picks};
  const bool dispatches =
      std::ranges::any_of(prediction.programs.step->nodes(),
                          [](const Node& node) { return node.op().communication.sparse; });
  return PricedExperts{*mixture, ep,
                       dispatches ? ShareOfTokensSent(prediction.costs.machine(), routing) : 1};
}

// These summarise "How good it is" in docs/planner.md.
Evidence EvidenceFor(const Machine& machine) {
  if (machine.gpu) {
    return {
        "unchecked",
        "These times are unchecked: no prediction for a GPU has been compared with a measured "
        "run of Weft. Rates that `weft calibrate` has not measured are others' published figures "
        "under a lasting load, or estimates."};
  }
  if (machine.name == "cpu") {
    return {"unchecked",
            "These times are unchecked: they rest on round figures. `weft calibrate` measures this "
            "host."};
  }
  return {"other_host",
          "These times have not been checked on this machine. With rates from `weft calibrate`, "
          "most errors on one two-core host were within 10%, in either type. More than two ranks, "
          "and several hosts, are unchecked."};
}

}  // namespace

Json PricedAttention::ToJson() const {
  return Json::Object{{"pass", pass},
                      {"kernel", kernel},
                      {"flops_per_s", std::isfinite(flops_per_s) ? Json(flops_per_s) : Json()},
                      {"why_not_cudnn", why_slow.empty() ? Json() : Json(why_slow)}};
}

std::string PricedAttention::ToString() const {
  const std::string lead = absl::StrCat("Attention ", pass, " is priced as ");
  if (kernel == "cpu") return lead + "Weft's CPU kernel.";
  const std::string rate =
      std::isfinite(flops_per_s) ? absl::StrFormat(", at %.3g TFLOP/s", flops_per_s / 1e12) : "";
  if (kernel == runtime::cuda::kCudnnKernel) return absl::StrCat(lead, "cuDNN", rate, ".");
  if (kernel == runtime::cuda::kTensorTilesKernel)
    return absl::StrCat(lead, "Weft's tiles on tensor cores", rate, ", not cuDNN: ", why_slow, ".");
  return absl::StrCat(lead, "Weft's tiled kernel, without tensor cores", rate, ": ", why_slow, ".");
}

Json PricedExperts::ToJson() const {
  return Json::Object{{"count", mixture.experts},
                      {"per_token", mixture.picks},
                      {"parameters", mixture.parameters},
                      {"active_parameters", mixture.active_parameters},
                      {"assumed_load", 1},
                      {"share_of_tokens_sent", ep > 1 ? share_sent : 0}};
}

std::vector<std::string> PricedExperts::Sentences() const {
  std::vector<std::string> sentences = {
      absl::StrCat("A token picks ", mixture.picks, " of ", mixture.experts, " experts, and so ",
                   Count(static_cast<double>(mixture.active_parameters)), " of ",
                   Count(static_cast<double>(mixture.parameters)), " parameters are active."),
      "Times assume an even load (expert_load 1). The memory holds for any load."};
  if (ep > 1) {
    sentences.push_back(absl::StrCat("With ep ", ep, ", a rank holds up to ",
                                     CeilDiv(mixture.experts, ep), " experts and receives ",
                                     share_sent < 1 ? Percent(share_sent) + " of" : "all",
                                     " the tokens of the others."));
  }
  return sentences;
}

absl::StatusOr<PlanReport> ReportOn(const Prediction& prediction) {
  const EngineOptions& options = prediction.job->options;
  const Mesh& mesh = prediction.main().mesh();
  const Plan& largest = LargestPlan(prediction.plans);
  const absl::Span<const Remark> remarks = prediction.programs.step->remarks();
  const ShardTable shard =
      prediction.job->task->shape().is_program
          ? ShardTableOf(*prediction.programs.step, prediction.config.parallel.shard)
          : ShardTable();
  PlanReport report = {.layout = LayoutOf(prediction, shard),
                       .mesh = mesh.ToString(),
                       .machine = prediction.costs.machine().name,
                       .outlook = prediction.outlook,
                       .budget = RunBudget::Of(prediction),
                       .attention = AttentionKernelsOf(prediction.main(), prediction.costs),
                       .experts = ExpertsOf(prediction),
                       .kernels = StepKernels::Of(prediction),
                       .evidence = EvidenceFor(prediction.costs.machine()),
                       .remarks = {remarks.begin(), remarks.end()},
                       .offloaded_bytes = largest.memory.offloaded};
  WEFT_ASSIGN_OR_RETURN(report.recomputed, Recomputed::Of(prediction));
  const double peak_flops = UsesTf32(options, mesh)
                                ? kTf32Share * prediction.costs.PeakFlops(DType::kBF16)
                                : prediction.costs.PeakFlops(PrecisionOf(options, mesh).compute);
  report.mfu = TrainingFlops(*prediction.job->model.graph, options.training->frozen) /
               report.outlook.step_s() / peak_flops;
  WEFT_ASSIGN_OR_RETURN(const MemoryHistory history,
                        TraceMemory(runtime::GraphIndex(prediction.main()),
                                    KindsOfValues(prediction.main()), largest, {}));
  report.peak = history.peak;
  report.state_bytes = report.peak[static_cast<int>(MemoryKind::kParameters)] +
                       report.peak[static_cast<int>(MemoryKind::kOptimizer)] +
                       ResidentGradientBytes(prediction.programs, largest.rank);
  report.refusal =
      CheckPlanFits(largest.memory, mesh, options, report.outlook.limit_bytes).message();
  AddTraffic(prediction, report);
  return report;
}

Json PlanReport::ToJson() const {
  Json::Object kinds;
  for (size_t kind = 0; kind < peak.size(); ++kind)
    kinds.emplace_back(kMemoryKindNames[kind], peak[kind]);
  Json::Array passes;
  for (const PricedAttention& each : attention) passes.push_back(each.ToJson());
  Json::Array declined;
  for (const auto& [pass, message] : remarks)
    declined.emplace_back(Json::Object{{"pass", pass}, {"message", message}});
  const Json::Object checked = {{"level", evidence.level}, {"summary", evidence.summary}};
  return Json::Object{{"layout", layout},
                      {"machine", machine},
                      {"peak_bytes", outlook.peak_bytes},
                      {"peak_bytes_by_kind", kinds},
                      {"state_bytes", state_bytes},
                      {"memory_limit", outlook.limit_bytes},
                      {"fits", outlook.fits()},
                      {"offloaded_bytes", offloaded_bytes},
                      {"step_ms", 1e3 * outlook.step_s()},
                      {"compute_ms", 1e3 * outlook.compute_s},
                      {"exposed_communication_ms", 1e3 * outlook.exposed_s},
                      {"bubble", outlook.idle_s / outlook.step_s()},
                      {"ranks", budget.ranks},
                      {"tokens_per_s", budget.tokens_per_s()},
                      {"tokens_per_s_per_rank", budget.tokens_per_s_per_rank()},
                      {"mfu", mfu},
                      {"recomputed", recomputed.ToJson()},
                      {"run", budget.ToJson()},
                      {"attention", passes},
                      {"experts", experts ? experts->ToJson() : Json()},
                      {"kernels", kernels.ToJson()},
                      {"other_kernel_bytes", kernels.other_bytes()},
                      {"checked", checked},
                      {"declined", declined},
                      {"collectives", TrafficAsJson(*this)}};
}

std::string PlanReport::ToString() const {
  std::string text =
      absl::StrCat("mesh ", mesh, ", microbatches ", layout.Find("microbatches")->Dump(),
                   ", machine ", machine, "\n\nPredicted step\n");
  for (const auto& [part, seconds] :
       {std::pair(outlook.recomputes ? "compute and recompute" : "compute", outlook.compute_s),
        {"exposed communication", outlook.exposed_s},
        {"pipeline bubble", outlook.idle_s}}) {
    absl::StrAppendFormat(&text, "  %-24s %12s %7s\n", part, Duration(seconds),
                          Percent(seconds / outlook.step_s()));
  }
  absl::StrAppendFormat(&text, "  %-24s %12s\n", "step", Duration(outlook.step_s()));
  absl::StrAppendFormat(&text, "  That is %s %s/s, or %s for each %s, at an MFU of %s.\n  %s\n",
                        Count(budget.tokens_per_s()), budget.unit,
                        Amount(budget.tokens_per_s_per_rank()), budget.device(), Percent(mfu),
                        recomputed.ToString());
  for (const PricedAttention& each : attention) absl::StrAppend(&text, "  ", each.ToString(), "\n");
  absl::StrAppend(&text, "  ", absl::StrReplaceAll(evidence.summary, {{". ", ".\n  "}}), "\n");

  absl::StrAppend(&text, "\nThe whole run\n  ", absl::StrJoin(budget.Sentences(), "\n  "), "\n");

  if (experts)
    absl::StrAppend(&text, "\nExperts\n  ", absl::StrJoin(experts->Sentences(), "\n  "), "\n");

  absl::StrAppend(&text, "\nKernels of one step, on one rank of each stage\n", kernels.ToString());

  text += "\nMemory of the largest rank, at its peak\n";
  const auto add_bytes = [&](std::string_view what, int64_t bytes) {
    absl::StrAppendFormat(&text, "  %-24s %12s\n", what, BytesToString(bytes));
  };
  for (size_t kind = 0; kind < peak.size(); ++kind) add_bytes(kMemoryKindNames[kind], peak[kind]);
  add_bytes("peak", outlook.peak_bytes);
  if (offloaded_bytes > 0) add_bytes("offloaded besides", offloaded_bytes);
  absl::StrAppend(&text, "  It ", outlook.fits() ? "fits" : "does not fit", " the limit of ",
                  BytesToString(outlook.limit_bytes), " a rank.\n");
  if (!refusal.empty()) absl::StrAppend(&text, "  weft train would say: ", refusal, "\n");

  if (!remarks.empty()) text += "\nPasses that declined\n";
  for (const auto& [pass, message] : remarks)
    absl::StrAppend(&text, "  ", pass, ": ", message, "\n");

  if (!traffic.empty()) text += "\nTraffic of rank 0 in one step, hidden or not\n";
  for (const auto& [key, each] : traffic) {
    absl::StrAppendFormat(&text, "  %-16s %-6s %7d calls %12s %11s\n", key.first, key.second,
                          each.count, BytesToString(each.bytes), Duration(each.seconds));
  }

  const Json::Object& shard = *layout.Find("shard")->object();
  if (!shard.empty())
    text +=
        "\n# The axis of each weight that tp splits. To edit it, copy it into the run file.\n"
        "[parallel.shard]\n";
  for (const auto& [glob, axis] : shard)
    absl::StrAppend(&text, Json(glob).Dump(), " = ", axis.Dump(), "\n");
  return text;
}

}  // namespace weft::trainer
