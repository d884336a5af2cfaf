#include "trainer/planner/search/search.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <limits>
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
// After the first few finalists, one that takes this much effort is skipped if its estimate is
// this many times the best time so far.
constexpr size_t kFirstFinalists = 2;
constexpr int64_t kMuchEffort = 200;
constexpr double kOutrun = 1.05;
// A smaller `zero_group`, or offloading that is not needed, is tried only if it is estimated to
// take at most this share of the time without it.
constexpr double kGainOfZeroGroup = 0.99;
constexpr double kGainOfOffloading = 0.97;
// A machine file does not give a GPU host's own memory. Most hosts have at least this many times
// that of their GPUs.
constexpr double kHostMemory = 2;
constexpr int kMostThreads = 4;
constexpr size_t kFinalistsPrinted = 6;

struct Candidate {
  Choice choice;
  Estimate estimate;
};

struct Estimates {
  Estimator estimator;
  std::vector<Candidate> candidates;
};

absl::StatusOr<std::vector<Candidate>> EstimateEach(const std::vector<Choice>& choices,
                                                    Estimator& estimator) {
  std::vector<Candidate> candidates;
  for (const Choice& choice : choices) {
    WEFT_ASSIGN_OR_RETURN(const Estimate estimate, estimator.Of(choice));
    candidates.push_back({choice, estimate});
  }
  return candidates;
}

absl::StatusOr<Estimates> EstimateAll(const RunConfig& config, const TrainingTask& task,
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
  WEFT_ASSIGN_OR_RETURN(std::vector<Candidate> candidates, EstimateEach(choices, estimator));
  return Estimates{std::move(estimator), std::move(candidates)};
}

bool Fits(const Candidate& candidate) { return candidate.estimate.outlook.fits(); }
double SecondsOf(const Candidate& candidate) { return candidate.estimate.outlook.step_s(); }
int64_t BytesOf(const Candidate& candidate) { return candidate.estimate.outlook.peak_bytes; }

bool HasWinner(const Search& search) { return search.winner && search.winner->outlook.fits(); }

double ShareOfLimit(const Candidate& candidate) {
  return static_cast<double>(BytesOf(candidate)) /
         static_cast<double>(std::max<int64_t>(candidate.estimate.outlook.limit_bytes, 1));
}

// For each candidate that could win, adds a copy with its best smaller `zero_group`, if that pays.
absl::Status AddZeroGroups(const RunConfig& config, const Machine& machine, Estimates& estimates) {
  double best_s = std::numeric_limits<double>::infinity();
  for (const Candidate& each : estimates.candidates) {
    if (Fits(each)) best_s = std::min(best_s, SecondsOf(each));
  }
  std::vector<Candidate> twins;
  for (const Candidate& each : estimates.candidates) {
    if (!Fits(each) || each.estimate.least_s > best_s) continue;
    WEFT_ASSIGN_OR_RETURN(
        std::vector<Candidate> grouped,
        EstimateEach(WithSmallerZeroGroups(each.choice, config, machine), estimates.estimator));
    std::erase_if(grouped, [&](const Candidate& twin) {
      return !Fits(twin) || SecondsOf(twin) > kGainOfZeroGroup * SecondsOf(each);
    });
    if (!grouped.empty()) twins.push_back(std::ranges::min(grouped, {}, SecondsOf));
  }
  std::ranges::move(twins, std::back_inserter(estimates.candidates));
  return absl::OkStatus();
}

// Each candidate with each kind of offloading. If a layout already fits without any, this keeps
// only those that are estimated to be faster.
absl::StatusOr<std::vector<Candidate>> Offloading(const RunConfig& config, const Machine& machine,
                                                  Estimates& estimates, const Search& search) {
  std::vector<Candidate> offloading;
  // A CPU offloads to a disk, whose speed nothing has measured.
  if (HasWinner(search) && !machine.gpu) return offloading;
  const double wanted_s =
      HasWinner(search)
          ? kGainOfOffloading * std::min(search.estimated_s, search.winner->outlook.step_s())
          : std::numeric_limits<double>::infinity();
  for (const Candidate& each : estimates.candidates) {
    if (each.estimate.least_s > wanted_s) continue;
    const double at_most_s =
        Fits(each) ? std::min(wanted_s, kGainOfOffloading * SecondsOf(each)) : wanted_s;
    WEFT_ASSIGN_OR_RETURN(const std::vector<Candidate> varied,
                          EstimateEach(WithOffloading(each.choice, config), estimates.estimator));
    std::ranges::copy_if(varied, std::back_inserter(offloading), [&](const Candidate& twin) {
      return !HasWinner(search) || (Fits(twin) && SecondsOf(twin) <= at_most_s);
    });
  }
  return offloading;
}

// Removes the candidates that offload more than a usual GPU host has room for, and returns them.
std::vector<Candidate> TakeTooLargeForHosts(std::vector<Candidate>& candidates,
                                            const Machine& machine) {
  const auto too_large = [&](const Candidate& each) {
    const auto gpu_bytes = std::max(machine.memory_bytes, each.estimate.outlook.limit_bytes);
    return machine.gpu &&
           each.estimate.offloaded_bytes > kHostMemory * static_cast<double>(gpu_bytes);
  };
  std::vector<Candidate> taken;
  std::ranges::copy_if(candidates, std::back_inserter(taken), too_large);
  std::erase_if(candidates, too_large);
  return taken;
}

// Picks the choices that are worth compiling for their speed, and removes them from `candidates`.
std::vector<Candidate> TakeFastest(std::vector<Candidate>& candidates, size_t most) {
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
  std::vector<Candidate> taken;
  std::vector<size_t> indices;
  int64_t effort = 0;
  for (const auto& [seconds, i] : order) {
    const int64_t more = candidates[i].estimate.effort;
    const bool hopeless = seconds > kHopeless * order[0].first && taken.size() >= kFinalistsPrinted;
    if (hopeless || taken.size() == most) break;
    if (!taken.empty() && effort + more > kEffortBudget) continue;
    effort += more;
    VLOG(1) << candidates[i].choice.ToString() << " is estimated at " << SecondsOf(candidates[i])
            << " s";
    taken.push_back(candidates[i]);
    indices.push_back(i);
  }
  std::ranges::sort(indices, std::greater());
  for (const size_t i : indices) candidates.erase(candidates.begin() + static_cast<int64_t>(i));
  return taken;
}

// The same for the smallest choices. If `must_try`, it picks even a hopeless one that is quick to
// compile, so that a refusal can quote a real plan.
std::vector<Candidate> TakeLeanest(std::vector<Candidate>& candidates, bool must_try) {
  std::ranges::stable_sort(candidates, std::greater(), BytesOf);
  std::vector<Candidate> taken;
  for (; !candidates.empty() && taken.size() < kLeanestTried; candidates.pop_back()) {
    const bool quoted =
        must_try && taken.empty() && candidates.back().estimate.effort <= kEffortBudget;
    if (ShareOfLimit(candidates.back()) > kHopeless && !quoted) break;
    taken.push_back(candidates.back());
  }
  return taken;
}

// Lower is better. The name breaks ties, so that the order in which threads finish cannot matter.
auto SortKey(const Finalist& finalist) {
  const auto& [choice, outlook] = std::tie(finalist.choice, finalist.outlook);
  return std::tuple(outlook.fits() ? 0 : outlook.peak_bytes, outlook.step_s(),
                    KindsOf(choice.offload).size(), outlook.peak_bytes, choice.ToString());
}

absl::Status Compile(const std::vector<Candidate>& taken, const RunConfig& config,
                     const std::shared_ptr<const TrainingTask>& task, const Machine& machine,
                     Search& search) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  absl::Status failure;
  const auto work = [&] {
    for (size_t i = next++; i < taken.size(); i = next++) {
      const Choice& choice = taken[i].choice;
      auto prediction = Predict(choice.AppliedTo(config), task, machine);
      const std::lock_guard lock(mutex);
      failure.Update(WithContext(prediction.status(), choice.ToString()));
      if (!prediction.ok()) continue;
      const Finalist finalist = {choice, (*prediction)->outlook};
      const auto place = std::ranges::upper_bound(search.finalists, SortKey(finalist), {}, SortKey);
      if (place == search.finalists.begin()) {
        search.winner.swap(*prediction);
        search.estimated_s = SecondsOf(taken[i]);
      }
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

// Compiles the fastest of the candidates, and removes them.
absl::Status CompileFastest(std::vector<Candidate>& candidates, size_t most,
                            absl::FunctionRef<absl::Status(const std::vector<Candidate>&)> compile,
                            const Search& search) {
  std::vector<Candidate> first;
  std::vector<Candidate> costly;
  for (Candidate& each : TakeFastest(candidates, most)) {
    const bool waits = first.size() >= kFirstFinalists && each.estimate.effort >= kMuchEffort;
    (waits ? costly : first).push_back(std::move(each));
  }
  const absl::Status status = compile(first);
  std::erase_if(costly, [&](const Candidate& each) {
    const bool outrun =
        HasWinner(search) &&
        SecondsOf(each) > kOutrun * std::max(search.estimated_s, search.winner->outlook.step_s());
    if (outrun) candidates.push_back(each);
    return outrun;
  });
  return costly.empty() ? status : compile(costly);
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
    const auto estimates = EstimateAll(config, task, machine);
    if (estimates.ok() && std::ranges::any_of(estimates->candidates, Fits))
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
  WEFT_ASSIGN_OR_RETURN(Estimates estimates, EstimateAll(config, *task, machine));
  WEFT_RETURN_IF_ERROR(AddZeroGroups(config, machine, estimates));
  Search search = {.ranks = config.parallel.auto_ranks};
  const auto compile = [&](const std::vector<Candidate>& taken) {
    return Compile(taken, config, task, machine, search);
  };
  std::vector<Candidate> candidates = estimates.candidates;
  WEFT_RETURN_IF_ERROR(CompileFastest(candidates, kMostFinalists, compile, search));
  if (!HasWinner(search))
    WEFT_RETURN_IF_ERROR(compile(TakeLeanest(candidates, /*must_try=*/false)));

  const bool needs_offloading = !HasWinner(search);
  WEFT_ASSIGN_OR_RETURN(std::vector<Candidate> offloading,
                        Offloading(config, machine, estimates, search));
  std::vector<Candidate> last_resorts = TakeTooLargeForHosts(offloading, machine);
  WEFT_RETURN_IF_ERROR(CompileFastest(
      offloading, needs_offloading ? kFinalistsPrinted : kFirstFinalists, compile, search));
  std::ranges::move(offloading, std::back_inserter(candidates));
  if (!HasWinner(search)) {
    WEFT_RETURN_IF_ERROR(CompileFastest(last_resorts, kFinalistsPrinted, compile, search));
    std::ranges::move(last_resorts, std::back_inserter(candidates));
  }
  if (!HasWinner(search)) WEFT_RETURN_IF_ERROR(compile(TakeLeanest(candidates, /*must_try=*/true)));
  if (!HasWinner(search)) {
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
  best.verdict = needs_offloading && best.choice.offload.any() && !config.engine.offload.any()
                     ? "chosen: none fits without offloading"
                     : "chosen";
  if (search.winner->programs.choices.recompute.empty() &&
      !config.given.contains("train.recompute")) {
    best.choice.recompute = search.winner->config.engine.recompute = Recompute::kNone;
  }
  return search;
}

bool Search::WasShortOfMemory() const {
  return too_large > 0 || std::ranges::any_of(finalists, [](const Finalist& each) {
           return each.outlook.recomputes || !each.outlook.fits();
         });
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
    const std::vector<std::string> flags = FlagsOf(choice.ToKeys());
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
