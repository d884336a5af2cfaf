#include "trainer/planner/page/page.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/planner/page/charts.h"
#include "trainer/planner/page/parameters.h"
#include "trainer/planner/page/terms.h"
#include "trainer/planner/units.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kStyle =
#include "trainer/planner/page/style.inc"
    ;

constexpr std::string_view kMetadata =
    R"(<meta charset="utf-8"><meta name="viewport" content="width=device-width">)";
constexpr std::string_view kTitleStart = "Plan for ";

Html Heading(const char* title, const std::string& remark = "") {
  return Html::Element("h2", {}, title) + (remark.empty() ? "" : Html::Element("p", {}, remark));
}

Html PartsLegend(const Outlook* outlook) {
  const auto label = [&](const char* part, double Outlook::* seconds) {
    if (outlook == nullptr) return std::string(part);
    return absl::StrCat(part, " ", Duration(outlook->*seconds), " (",
                        Percent(outlook->*seconds / outlook->step_s()), ")");
  };
  return Legend({{"compute", label("compute", &Outlook::compute_s)},
                 {"exposed", label("exposed communication", &Outlook::exposed_s)},
                 {"idle", label("pipeline bubble", &Outlook::idle_s)}});
}

Html Overview(const PlanReport& report) {
  const Outlook& outlook = report.outlook;
  const auto card = [](const std::string& figure, const std::string& label, bool bad = false) {
    return Html::Element("div", {},
                         Html::Element("b", {{"class", bad ? "bad" : ""}}, figure) + label);
  };
  const RunBudget& budget = report.budget;
  const std::string span =
      budget.steps ? "the whole run" : Count(RunBudget::kStandInSteps) + " steps";
  Html cards = card(Duration(budget.seconds()), "for " + span);
  if (budget.gpus) cards += card(Amount(budget.rank_hours()), "GPU-hours for " + span);
  cards +=
      card(Duration(outlook.step_s()), "a step") +
      card(Count(budget.tokens_per_s()), budget.unit + "/s") +
      card(Amount(budget.tokens_per_s_per_rank()), budget.unit + "/s for each " + budget.device()) +
      card(Percent(report.mfu), "MFU") +
      card(BytesToString(outlook.peak_bytes),
           "of " + BytesToString(outlook.limit_bytes) + " a rank", !outlook.fits()) +
      card(Percent(report.recomputed.share_of_forward), "of forward is recomputed") +
      card(BytesToString(budget.checkpoint_bytes), "a checkpoint");
  Html overview = Div("cards", cards);
  overview += Html::Element(
      "p", {}, absl::StrJoin(budget.Sentences(), " ") + " " + report.recomputed.ToString());
  overview += Html::Element("p", {}, std::string(report.evidence.summary));
  for (const PricedAttention& each : report.attention)
    overview += Html::Element("p", {}, each.ToString());
  if (report.experts)
    overview += Html::Element("p", {}, absl::StrJoin(report.experts->Sentences(), " "));
  if (!outlook.fits()) overview += Html::Element("p", {{"class", "bad"}}, report.refusal);
  return overview + StepBar(outlook, outlook.step_s()) + PartsLegend(&outlook) + OverviewTerms();
}

Html Declined(const PlanReport& report) {
  if (report.remarks.empty()) return {};
  Html section = Heading("Passes that declined");
  for (const auto& [pass, message] : report.remarks)
    section += Html::Element("p", {}, Html::Element("b", {}, pass) + (": " + message));
  return section;
}

Html Candidates(const Search& search) {
  double slowest_s = 0;
  for (const Finalist& each : search.finalists)
    slowest_s = std::max(slowest_s, each.outlook.step_s());
  std::vector<std::vector<Html>> rows;
  rows.reserve(search.finalists.size());
  for (const auto& [choice, outlook, verdict] : search.finalists) {
    rows.push_back({choice.ToString(), StepBar(outlook, slowest_s), Duration(outlook.step_s()),
                    BytesToString(outlook.peak_bytes), verdict});
  }
  return Heading("Candidates", search.Summary()) + PartsLegend(nullptr) +
         Table({"Layout", "", "#Step", "#Memory", "Verdict"}, rows) +
         Html::Element("pre", {}, search.finalists[0].choice.ToToml());
}

Html Peak(const PlanReport& report) {
  std::vector<std::string> parts;
  parts.reserve(report.peak.size());
  for (size_t kind = 0; kind < report.peak.size(); ++kind)
    parts.push_back(absl::StrCat(kMemoryKindNames[kind], " ", BytesToString(report.peak[kind])));
  return Heading(
      "Memory over time",
      absl::StrCat("At its peak the largest rank holds: ", absl::StrJoin(parts, ", "), "."));
}

Html Kernels(const StepKernels& kernels) {
  std::vector<std::vector<Html>> rows;
  rows.reserve(kernels.rows.size());
  for (const KernelRow& row : kernels.rows) {
    const std::vector<std::string> cells = kernels.Cells(row);
    rows.emplace_back(cells.begin(), cells.end());
  }
  return Heading("Kernels",
                 "The routines that a device runs in one step, on one rank of each stage: " +
                     kernels.Summary()) +
         Table({"Kernel", "#Launches", "#Arithmetic", "#Memory traffic", "#Time", "#Share"}, rows);
}

Html Traffic(const PlanReport& report) {
  if (report.traffic.empty()) return {};
  std::vector<std::vector<Html>> rows;
  rows.reserve(report.traffic.size());
  for (const auto& [key, traffic] : report.traffic) {
    rows.push_back({key.first, key.second, absl::StrCat(traffic.count),
                    BytesToString(traffic.bytes), Duration(traffic.seconds)});
  }
  return Heading("Traffic", "Of rank 0 in one step, whether or not it is hidden under compute.") +
         Table({"Collective", "Mesh axes", "#Calls", "#Size", "#Time"}, rows);
}

Html Parameters(const Graph& step) {
  return Heading("Parameters",
                 "As stored, with one row for layers that are alike. A layout names the mesh axes "
                 "that split each axis of the tensor, or _ where every rank has all of it. A shard "
                 "is one rank's part.") +
         ParameterTableOf(step);
}

}  // namespace

bool IsPlanPage(std::string_view start) {
  return start.starts_with("<!DOCTYPE html>\n") &&
         absl::StrContains(start, absl::StrCat(kMetadata, "<title>", kTitleStart));
}

absl::StatusOr<std::string> PlanPage(const Prediction& prediction, const PlanReport& report,
                                     const Search* search, std::string_view name) {
  const RunConfig& config = prediction.config;
  const std::string title = absl::StrCat(kTitleStart, name);
  const TaskShape shape = prediction.job->task->shape();
  const std::string each_example =
      shape.has_tokens() ? absl::StrCat(" × ", shape.tokens, " tokens") : " examples";
  WEFT_ASSIGN_OR_RETURN(const Html memory, MemoryCharts(prediction));
  const Html body =
      Html::Element("h1", {}, title) +
      Html::Element(
          "p", {},
          absl::StrCat(ChoiceOf(config, prediction.programs.choices).ToString(), "; ",
                       config.train.batch, each_example, " a step; machine ", report.machine,
                       ". Memory is that of the compiled programs. Times are predictions.")) +
      Overview(report) + Declined(report) + (search != nullptr ? Candidates(*search) : Html()) +
      Heading(
          "Timeline",
          "Ranks that run the same program share a row: compute above, with its microbatch, and "
          "transfers below. Point at a bar for more.") +
      TimelineChart(prediction) + TransferTerms() + Kernels(report.kernels) + Peak(report) +
      memory + MemoryTerms() + Traffic(report) + Parameters(*prediction.programs.step) +
      Heading("The words of a layout") + LayoutTerms();
  const Html head = Html::Trusted(std::string(kMetadata)) + Html::Element("title", {}, title) +
                    Html::Element("style", {}, Html::Trusted(std::string(kStyle)));
  const Html page = Html::Element(
      "html", {{"lang", "en"}}, Html::Element("head", {}, head) + Html::Element("body", {}, body));
  return absl::StrCat("<!DOCTYPE html>\n", page.markup(), "\n");
}

}  // namespace weft::trainer
