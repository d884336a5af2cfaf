#include "trainer/planner/search/search.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/passes/lora.h"
#include "glog/logging.h"
#include "runtime/comm/start_thread.h"
#include "trainer/planner/search/estimate.h"
#include "trainer/planner/units.h"

namespace weft::trainer {
namespace {

// The total `Estimate::effort` that is compiled. It covers all choices of a small model that could
// win, and a few of a large one.
constexpr int64_t kEffortBudget = 7000;
constexpr size_t kLeanestTried = 2;
constexpr size_t kMostFinalists = 24;
// A choice is not compiled if its estimate is this many times the best time, or the memory limit.
constexpr double kHopeless = 1.5;
// A choice's time is raised by this share for each faster one on the same mesh, so that several
// meshes get compiled.
constexpr double kSameMeshHandicap = 0.02;
// And by this share if compiling it would take the whole budget of effort.
constexpr double kEffortHandicap = 0.08;
constexpr int kMostThreads = 4;
constexpr size_t kFinalistsPrinted = 6;

struct Candidate {
  Choice choice;
  Estimate estimate;
};

absl::StatusOr<std::vector<Candidate>> EstimateAll(const RunConfig& config,
                                                   const TrainingTask& task,
                                                   const Machine& machine) {
  WEFT_ASSIGN_OR_RETURN(Model whole, task.Build(config.train.batch, {}, std::nullopt));
  WEFT_RETURN_IF_ERROR(AdaptAsConfigured(config, whole).status());
  // Under ep, adapted experts need copies and whole gradients that the estimates do not know of.
  TaskShape shape = task.shape();
  if (std::ranges::any_of(whole.graph->inputs(), [](const Value* x) { return IsAdapterStack(*x); }))
    shape.experts = 0;
  WEFT_ASSIGN_OR_RETURN(const std::vector<Choice> choices, AllChoices(config, shape, machine));
  WEFT_ASSIGN_OR_RETURN(const TrainingSpec training, TrainingOf(config, whole));
  Estimator estimator(config, task, machine, whole, training.frozen);
  std::vector<Candidate> candidates;
  for (const Choice& choice : choices) {
    WEFT_ASSIGN_OR_RETURN(const Estimate estimate, estimator.Of(choice));
    candidates.push_back({choice, estimate});
  }
  return candidates;
}

bool Fits(const Candidate& candidate) { return candidate.estimate.outlook.fits(); }
double SecondsOf(const Candidate& candidate) { return candidate.estimate.outlook.step_s(); }
int64_t BytesOf(const Candidate& candidate) { return candidate.estimate.outlook.peak_bytes; }

double ShareOfLimit(const Candidate& candidate) {
  return static_cast<double>(BytesOf(candidate)) /
         static_cast<double>(std::max<int64_t>(candidate.estimate.outlook.limit_bytes, 1));
}

// Picks the choices that are worth compiling for their speed, and removes them from `candidates`.
std::vector<Choice> TakeFastest(std::vector<Candidate>& candidates) {
  std::ranges::stable_sort(candidates, {}, SecondsOf);
  std::map<std::tuple<int, int, int, int>, int> seen;
  std::vector<std::pair<double, size_t>> order;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const Choice& choice = candidates[i].choice;
    const double over = std::max(ShareOfLimit(candidates[i]) - 1, 0.0);
    if (1 + over > kHopeless) continue;
    const int better = seen[{choice.tp, choice.cp, choice.pp, choice.ep}]++;
    const double effort = static_cast<double>(candidates[i].estimate.effort) / kEffortBudget;
    const double handicap = kSameMeshHandicap * better + kEffortHandicap * effort + over;
    order.emplace_back(SecondsOf(candidates[i]) * (1 + handicap), i);
  }
  std::ranges::sort(order);
  // Estimates of memory are rough, so near misses get a turn, but only after one that should fit.
  const auto safe =
      std::ranges::find_if(order, [&](const auto& each) { return Fits(candidates[each.second]); });
  if (safe != order.end()) std::rotate(order.begin(), safe, safe + 1);
  std::vector<Choice> taken;
  std::vector<size_t> indices;
  int64_t effort = 0;
  for (const auto& [seconds, i] : order) {
    const int64_t more = candidates[i].estimate.effort;
    const bool hopeless = seconds > kHopeless * order[0].first && taken.size() >= kFinalistsPrinted;
    if (hopeless || taken.size() == kMostFinalists) break;
    if (!taken.empty() && effort + more > kEffortBudget) continue;
    effort += more;
    VLOG(1) << candidates[i].choice.ToString() << " is estimated at " << SecondsOf(candidates[i])
            << " s";
    taken.push_back(candidates[i].choice);
    indices.push_back(i);
  }
  std::ranges::sort(indices, std::greater());
  for (const size_t i : indices) candidates.erase(candidates.begin() + static_cast<int64_t>(i));
  return taken;
}

// The same for the smallest choices. It tries to pick at least one, so that a refusal can quote a
// real plan.
std::vector<Choice> TakeLeanest(std::vector<Candidate>& candidates) {
  std::ranges::stable_sort(candidates, std::greater(), BytesOf);
  std::vector<Choice> taken;
  for (; !candidates.empty() && taken.size() < kLeanestTried; candidates.pop_back()) {
    const bool hopeless = ShareOfLimit(candidates.back()) > kHopeless;
    if (hopeless && (!taken.empty() || candidates.back().estimate.effort > kEffortBudget)) break;
    taken.push_back(candidates.back().choice);
  }
  return taken;
}

// Lower is better. The name breaks ties, so that the order in which threads finish cannot matter.
auto SortKey(const Choice& choice, const Outlook& outlook) {
  return std::tuple(outlook.fits() ? 0 : outlook.peak_bytes, outlook.step_s(), outlook.peak_bytes,
                    choice.ToString());
}

absl::Status Compile(const std::vector<Choice>& choices, const RunConfig& config,
                     const std::shared_ptr<const TrainingTask>& task, const Machine& machine,
                     Search& search) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  absl::Status failure;
  const auto work = [&] {
    for (size_t i = next++; i < choices.size(); i = next++) {
      auto prediction = Predict(choices[i].AppliedTo(config), task, machine);
      const std::lock_guard lock(mutex);
      failure.Update(WithContext(prediction.status(), choices[i].ToString()));
      if (!prediction.ok()) continue;
      const Finalist finalist = {choices[i], (*prediction)->outlook};
      const auto place = std::ranges::upper_bound(
          search.finalists, SortKey(finalist.choice, finalist.outlook), {},
          [](const Finalist& other) { return SortKey(other.choice, other.outlook); });
      if (place == search.finalists.begin()) search.winner.swap(*prediction);
      search.finalists.insert(place, finalist);
    }
  };
  // If the system refuses a thread, the others take its share.
  std::vector<absl::StatusOr<std::jthread>> threads;
  for (int i = 1; i < std::min(ThreadsOf({}, Mesh()), kMostThreads); ++i)
    threads.push_back(runtime::StartThread<std::jthread>(work));
  work();
  threads.clear();
  return search.finalists.empty() ? failure : absl::OkStatus();
}

std::string VerdictOn(const Outlook& loser, const Outlook& winner) {
  if (!loser.fits()) return absl::StrCat("needs more than ", BytesToString(loser.limit_bytes));
  const double slower = loser.step_s() / winner.step_s() - 1;
  if (slower < 0.0005) return "as fast";
  const auto [lost_s, cause] = std::max<std::pair<double, std::string_view>>(
      {{loser.compute_s - winner.compute_s,
        loser.recomputes ? "compute, with recomputation" : "compute"},
       {loser.exposed_s - winner.exposed_s, "exposed communication"},
       {loser.idle_s - winner.idle_s, "pipeline bubble"}});
  return absl::StrCat(Percent(slower), " slower: ", Duration(lost_s), " more ", cause);
}

// Doubles the ranks until some choice is estimated to fit.
std::optional<int> RanksThatWouldDo(RunConfig config, const TrainingTask& task,
                                    const Machine& machine) {
  if (!machine.gpu && machine.ranks_per_host == 0 && !config.engine.memory_limit)
    return std::nullopt;
  for (int doublings = 0; doublings < 6 && (config.parallel.auto_ranks *= 2) <= 1 << 16;
       ++doublings) {
    const auto candidates = EstimateAll(config, task, machine);
    if (candidates.ok() && std::ranges::any_of(*candidates, Fits))
      return config.parallel.auto_ranks;
  }
  return std::nullopt;
}

absl::Status Refusal(const RunConfig& config, const TrainingTask& task, const Machine& machine,
                     const Finalist& leanest) {
  std::vector<std::string> ways;
  if (const std::optional<int> ranks = RanksThatWouldDo(config, task, machine))
    ways.push_back(absl::StrCat("more ranks (about ", *ranks, ")"));
  if (const std::vector<std::string> fixed = FixedKeys(config); !fixed.empty())
    ways.push_back(absl::StrCat("leaving these to the search: ", absl::StrJoin(fixed, ", ")));
  if (const Offload& offload = config.engine.offload;
      !offload.optimizer || !offload.parameters || !offload.activations)
    ways.emplace_back(R"(parallel.offload = ["optimizer", "parameters", "activations"])");
  ways.emplace_back("a shorter train.seq_len");
  ways.emplace_back(config.engine.memory_limit ? "a higher train.memory_limit" : "more memory");
  return absl::ResourceExhaustedError(absl::StrCat(
      "no layout of ", config.parallel.auto_ranks, " ranks fits in ",
      BytesToString(leanest.outlook.limit_bytes), " a rank: the leanest (",
      leanest.choice.ToString(), ") needs about ", BytesToString(leanest.outlook.peak_bytes),
      "; these would help: ", absl::StrJoin(ways, "; ")));
}

}  // namespace

absl::StatusOr<Search> SearchLayouts(const RunConfig& config,
                                     const std::shared_ptr<const TrainingTask>& task,
                                     const Machine& machine) {
  WEFT_ASSIGN_OR_RETURN(std::vector<Candidate> candidates, EstimateAll(config, *task, machine));
  Search search = {.ranks = config.parallel.auto_ranks};
  const auto has_winner = [&] { return search.winner && search.winner->outlook.fits(); };
  for (const auto take : {TakeFastest, TakeLeanest}) {
    if (!has_winner())
      WEFT_RETURN_IF_ERROR(Compile(take(candidates), config, task, machine, search));
  }
  if (!has_winner()) {
    return Refusal(config, *task, machine,
                   search.winner
                       ? search.finalists[0]
                       : Finalist{candidates.back().choice, candidates.back().estimate.outlook});
  }
  search.too_slow = std::ranges::count_if(candidates, Fits);
  search.too_large = std::ssize(candidates) - search.too_slow;
  for (Finalist& finalist : search.finalists)
    finalist.verdict = VerdictOn(finalist.outlook, search.winner->outlook);
  Finalist& best = search.finalists[0];
  best.verdict = "chosen";
  if (search.winner->programs.choices.recompute.empty() &&
      !config.given.contains("train.recompute")) {
    best.choice.recompute = search.winner->config.engine.recompute = Recompute::kNone;
  }
  return search;
}

std::string Search::Summary() const {
  return absl::StrCat("Of ", std::ssize(finalists) + too_slow + too_large, " layouts for ", ranks,
                      " ranks, ", finalists.size(), " were compiled and simulated. By estimate, ",
                      too_slow, " others are no faster and ", too_large, " do not fit in memory.");
}

std::string Search::ToString() const {
  const auto shown = absl::MakeSpan(finalists).first(std::min(finalists.size(), kFinalistsPrinted));
  size_t width = 0;
  for (const Finalist& each : shown) width = std::max(width, each.choice.ToString().size());
  std::string text = Summary() + "\n\n";
  for (const auto& [choice, outlook, verdict] : shown) {
    absl::StrAppendFormat(&text, "  %-*s %10s %11s  %s\n", width, choice.ToString(),
                          Duration(outlook.step_s()), BytesToString(outlook.peak_bytes), verdict);
  }
  return absl::StrCat(text,
                      "\n# Merge these keys into the run file, in place of parallel.auto_ranks.\n",
                      finalists[0].choice.ToToml());
}

Json Search::ToJson() const {
  Json::Array compiled;
  for (const auto& [choice, outlook, verdict] : finalists) {
    const std::vector<std::string> flags = choice.ToFlags();
    compiled.emplace_back(Json::Object{{"name", choice.ToString()},
                                       {"flags", Json::Array(flags.begin(), flags.end())},
                                       {"step_ms", 1e3 * outlook.step_s()},
                                       {"peak_bytes", outlook.peak_bytes},
                                       {"fits", outlook.fits()},
                                       {"verdict", verdict}});
  }
  return Json::Object{{"candidates", compiled},
                      {"estimated_no_faster", too_slow},
                      {"estimated_too_large", too_large},
                      {"toml", finalists[0].choice.ToToml()}};
}

}  // namespace weft::trainer
