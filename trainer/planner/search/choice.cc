#include "trainer/planner/search/choice.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "pipeline/pipeline.h"
#include "pipeline/schedule/named.h"
#include "trainer/config/keys.h"
#include "trainer/models/job.h"

namespace weft::trainer {
namespace {

constexpr auto kSearchedKeys = std::to_array<std::string_view>(
    {"train.microbatches", "train.recompute", "parallel.dp", "parallel.tp", "parallel.cp",
     "parallel.pp", "parallel.ep", "parallel.sequence_parallel", "parallel.zero",
     "parallel.zero_group", "parallel.offload", "parallel.schedule", "parallel.chunks"});

// A step with more of these takes minutes to compile.
constexpr int64_t kMostLayerPasses = 6000;

Json::Object SearchedKeysOf(RunConfig config) {
  Json::Object values;
  for (const auto& [name, field] : KeysOf(config)) {
    if (IsSearchedKey(name)) values.emplace_back(name, field.get());
  }
  return values;
}

std::vector<int> DivisorsOf(int64_t number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

class Enumerator {
 public:
  Enumerator(const RunConfig& config, const TaskShape& model, ScheduleChoice schedule)
      : config_(config),
        parallel_(config.parallel),
        model_(model),
        schedule_(std::move(schedule)) {}

  // No mesh axis within a layer is longer than `widest`.
  std::vector<Choice> Run(int64_t widest) const {
    std::vector<Choice> choices;
    const int ranks = parallel_.auto_ranks;
    const int64_t positions = model_.has_sequence ? model_.tokens : 1;
    for (const int tp : Sizes("tp", parallel_.tp, ranks, std::min(widest, model_.heads))) {
      for (const int cp : Sizes("cp", parallel_.cp, ranks / tp, std::min(widest, positions))) {
        for (const int pp : Sizes("pp", parallel_.pp, ranks / tp / cp, model_.layers)) {
          const int dp = ranks / tp / cp / pp;
          if (parallel_.dp ? dp != *parallel_.dp : dp > config_.train.batch) continue;
          const bool has_rows = CeilDiv(config_.train.batch, dp) >= config_.train.microbatches;
          if (!has_rows && !parallel_.dp) continue;
          if (config_.engine.zero_group > 0 && dp * cp % config_.engine.zero_group != 0) continue;
          for (const int ep : Sizes("ep", parallel_.ep, dp * cp, MostExpertRanks()))
            AddFor({.dp = dp, .tp = tp, .cp = cp, .pp = pp, .ep = ep}, choices);
        }
      }
    }
    return choices;
  }

 private:
  bool IsFixed(std::string_view key) const {
    return config_.given.contains(absl::StrCat("parallel.", key));
  }

  int64_t MostExpertRanks() const { return std::max<int64_t>(model_.experts, 1); }

  std::vector<int> Sizes(std::string_view key, int given, int ranks, int64_t most) const {
    std::vector<int> sizes = DivisorsOf(ranks);
    std::erase_if(sizes, [&](int size) { return IsFixed(key) ? size != given : size > most; });
    return sizes;
  }

  template <typename T>
  std::vector<T> Either(std::string_view key, const T& given,
                        const std::vector<T>& searched) const {
    return IsFixed(key) ? std::vector{given} : searched;
  }

  std::vector<std::pair<std::string, int>> Schedules(int pp) const {
    std::vector<std::string> names = {"1f1b"};
    if (pp > 1) names = {"1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v", "dualpipe-v", "zb-auto"};
    std::vector<std::pair<std::string, int>> schedules;
    for (const std::string& name : Either("schedule", parallel_.schedule, names)) {
      std::vector<std::optional<int>> counts = {std::nullopt};
      if (name == "interleaved") counts.emplace_back(4);
      if (parallel_.chunks > 1 ||
          (parallel_.chunks && (!IsFixed("schedule") || name == "interleaved")))
        counts = {parallel_.chunks};
      for (const std::optional<int> chunks : counts) {
        ScheduleChoice choice = IsFixed("schedule") ? schedule_ : ScheduleChoice{name};
        choice.chunks = chunks;
        const absl::StatusOr<std::vector<int>> placement = PlacementOf(choice, pp);
        if (placement.ok() &&
            (std::ssize(*placement) <= model_.layers || std::ssize(*placement) == pp ||
             (IsFixed("schedule") && chunks == counts[0])))
          schedules.emplace_back(name, CeilDiv(std::ssize(*placement), pp));
      }
    }
    return schedules;
  }

  std::vector<int> Microbatches(int dp) const {
    if (const auto* own = std::get_if<Schedule>(&schedule_.schedule)) return {own->microbatches()};
    if (config_.given.contains("train.microbatches")) return {config_.train.microbatches};
    const int64_t rows = CeilDiv(config_.train.batch, dp);
    std::vector<int> counts;
    // Even splits, and powers of two in case the rows have few divisors.
    for (int count = 1; count <= rows && (count == 1 || count * model_.layers <= kMostLayerPasses);
         ++count) {
      if (rows % count == 0 || std::has_single_bit(static_cast<unsigned>(count)))
        counts.push_back(count);
    }
    return counts;
  }

  void AddFor(Choice choice, std::vector<Choice>& choices) const {
    choice.recompute =
        config_.given.contains("train.recompute") ? config_.engine.recompute : Recompute::kAuto;
    choice.zero_group = config_.engine.zero_group;
    choice.offload = config_.engine.offload;
    const std::vector<bool> splits = Either(
        "sequence_parallel", parallel_.sequence_parallel,
        choice.tp > 1 && model_.has_sequence ? std::vector{true, false} : std::vector{false});
    const std::vector<int> levels =
        Either("zero", config_.engine.zero,
               choice.dp * choice.cp > 1 ? std::vector{0, 1, 2, 3} : std::vector{0});
    const std::vector<int> counts = Microbatches(choice.dp);
    for (const auto& schedule : Schedules(choice.pp)) {
      std::tie(choice.schedule, choice.chunks) = schedule;
      for (const bool split : splits) {
        for (const int level : levels) {
          for (const int count : counts) {
            std::tie(choice.sequence_parallel, choice.zero, choice.microbatches) =
                std::tuple(split, level, count);
            choices.push_back(choice);
          }
        }
      }
    }
  }

  const RunConfig& config_;
  const RunConfig::Parallel& parallel_;
  const TaskShape& model_;
  ScheduleChoice schedule_;
};

}  // namespace

RunConfig Choice::AppliedTo(RunConfig config) const {
  RunConfig::Parallel& to = config.parallel;
  std::tie(to.dp, to.tp, to.cp, to.pp, to.sequence_parallel, config.engine.zero, to.schedule,
           to.chunks) = std::tie(dp, tp, cp, pp, sequence_parallel, zero, schedule, chunks);
  to.ep = ep;
  if (IsScheduleFile(schedule)) to.chunks = 1;  // The file has its own, maybe uneven.
  to.auto_ranks = 0;
  config.train.microbatches = microbatches;
  config.engine.recompute = recompute;
  config.engine.zero_group = zero_group;
  config.engine.offload = offload;
  return config;
}

std::string Choice::ToString() const {
  std::vector<std::string> axes;
  for (const auto& [name, size] : {std::pair("dp", dp), {"tp", tp}, {"cp", cp}, {"pp", pp}}) {
    if (size > 1) axes.push_back(absl::StrCat(name, " ", size));
  }
  std::string text = axes.empty() ? "one rank" : absl::StrJoin(axes, " x ");
  if (ep > 1) absl::StrAppend(&text, ", ep ", ep);
  if (sequence_parallel) text += ", sp";
  if (zero > 0) absl::StrAppend(&text, ", zero ", zero);
  if (zero > 0 && zero_group > 0) absl::StrAppend(&text, " in groups of ", zero_group);
  if (pp * chunks > 1) absl::StrAppend(&text, ", ", schedule);
  if (schedule == "interleaved") absl::StrAppend(&text, " ", chunks);
  absl::StrAppend(&text, ", ", microbatches, " microbatch", microbatches == 1 ? "" : "es");
  if (recompute == Recompute::kFull) text += ", full recompute";
  if (offload.any()) absl::StrAppend(&text, ", offload ", absl::StrJoin(KindsOf(offload), "+"));
  return text;
}

std::string Choice::ToToml() const {
  std::string text;
  std::string section;
  for (const auto& [name, value] : ToKeys()) {
    const size_t dot = name.find('.');
    if (name.substr(0, dot) != section) {
      section = name.substr(0, dot);
      absl::StrAppend(&text, text.empty() ? "[" : "\n[", section, "]\n");
    }
    absl::StrAppend(&text, name.substr(dot + 1), " = ", value.Dump(), "\n");
  }
  return text;
}

Json::Object Choice::ToKeys() const { return SearchedKeysOf(AppliedTo({})); }

bool IsSearchedKey(std::string_view name) { return std::ranges::count(kSearchedKeys, name) > 0; }

std::vector<std::string> FlagsOf(const Json::Object& keys) {
  std::vector<std::string> flags = {"--parallel.auto_ranks=0"};
  for (const auto& [name, value] : keys) {
    if (!IsSearchedKey(name)) continue;
    flags.push_back(absl::StrCat("--", name, "=", value.string() ? *value.string() : value.Dump()));
  }
  return flags;
}

Choice ChoiceOf(const RunConfig& config, const CompileOptions& compiled) {
  const RunConfig::Parallel& from = config.parallel;
  return {.dp = from.dp.value_or(1),
          .tp = from.tp,
          .cp = from.cp,
          .pp = from.pp,
          .ep = from.ep,
          .sequence_parallel = from.sequence_parallel,
          .zero = config.engine.zero,
          .schedule = from.schedule,
          .chunks = static_cast<int>(CeilDiv(std::ssize(compiled.placement), from.pp)),
          .microbatches = compiled.settings.microbatches,
          .recompute = config.engine.recompute,
          .zero_group = config.engine.zero_group,
          .offload = config.engine.offload};
}

absl::StatusOr<std::vector<Choice>> AllChoices(const RunConfig& config, const TaskShape& model,
                                               const Machine& machine) {
  WEFT_ASSIGN_OR_RETURN(ScheduleChoice schedule, ScheduleNamed(config.parallel.schedule));
  if (const auto* name = std::get_if<std::string>(&schedule.schedule))
    WEFT_RETURN_IF_ERROR(WithContext(PlacementOf(*name, 1, {}).status(), "parallel.schedule"));
  std::vector<std::string> fixed = FixedKeys(config);
  if (const auto* own = std::get_if<Schedule>(&schedule.schedule)) {
    fixed.push_back(absl::StrCat("the schedule's ", own->ranks(), " rows (which are pp)"));
    if (config.train.microbatches != 1 && config.train.microbatches != own->microbatches()) {
      return InvalidArgument(config.parallel.schedule, " has ", own->microbatches(),
                             " microbatches, but train.microbatches is ",
                             config.train.microbatches);
    }
  }
  const Enumerator enumerator(config, model, std::move(schedule));
  const int ranks = config.parallel.auto_ranks;
  for (const int64_t widest : {std::max<int64_t>(2 * machine.ranks_per_host, 16), int64_t{ranks}}) {
    if (std::vector<Choice> choices = enumerator.Run(widest); !choices.empty()) return choices;
  }
  return InvalidArgument(
      "no layout has dp * tp * cp * pp = parallel.auto_ranks = ", ranks,
      ", with dp * microbatches at most the batch (", config.train.batch,
      "), tp at most the heads (", model.heads, ") and pp at most the layers (", model.layers, ")",
      config.parallel.ep > 1 ? ", and ep dividing dp * cp" : "",
      config.engine.zero_group > 0 ? ", and zero_group dividing dp * cp" : "",
      fixed.empty() ? "; try another number of ranks, or a larger batch"
                    : absl::StrCat(", while these stay fixed: ", absl::StrJoin(fixed, ", "),
                                   "; leave some of them out"));
}

std::vector<Choice> WithSmallerZeroGroups(const Choice& choice, const RunConfig& config,
                                          const Machine& machine) {
  if (choice.zero == 0 || choice.zero_group > 0 || config.given.contains("parallel.zero_group") ||
      machine.ranks_per_host == 0) {
    return {};
  }
  std::vector<Choice> choices;
  const int replicas = choice.dp * choice.cp;
  for (const int group : DivisorsOf(replicas)) {
    const bool whole_hosts = int64_t{group} * choice.tp % machine.ranks_per_host == 0;
    if (group == 1 || group == replicas || !whole_hosts || group % choice.ep != 0) continue;
    choices.emplace_back(choice).zero_group = group;
  }
  return choices;
}

std::vector<Choice> WithOffloading(const Choice& choice, const RunConfig& config) {
  if (choice.offload.any() || config.given.contains("parallel.offload")) return {};
  std::vector<Choice> choices;
  // Parameters are read far more often than the optimizer's state, so they never leave before it.
  for (const Offload offload : {Offload{.optimizer = true},
                                {.optimizer = true, .parameters = true},
                                {.activations = true},
                                {.optimizer = true, .activations = true},
                                {.optimizer = true, .parameters = true, .activations = true}}) {
    choices.emplace_back(choice).offload = offload;
    // Offloaded activations fit as they are, so "auto" would never recompute to copy fewer.
    if (offload.activations && !config.given.contains("train.recompute")) {
      choices.push_back(choices.back());
      choices.back().recompute = Recompute::kFull;
    }
  }
  return choices;
}

std::vector<std::string> FixedKeys(const RunConfig& config) {
  std::vector<std::string> fixed;
  for (const auto& [name, value] : SearchedKeysOf(config)) {
    if (config.given.contains(name)) fixed.push_back(absl::StrCat(name, " = ", value.Dump()));
  }
  return fixed;
}

}  // namespace weft::trainer
