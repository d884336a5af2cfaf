#include "trainer/config/run_config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "autograd/gradient/optimizer_registry.h"
#include "trainer/config/foreign_keys.h"
#include "trainer/config/keys.h"
#include "trainer/config/spelling.h"
#include "trainer/config/toml.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

std::string_view SectionOf(std::string_view name) { return name.substr(0, name.find('.')); }

// Applies the settings from one source, the file or the flags, to a config.
class Settings {
 public:
  // Paths are relative to `base`.
  Settings(RunConfig& config, std::string base)
      : config_(config), keys_(KeysOf(config)), base_(std::move(base)) {}

  bool IsSection(std::string_view name) const {
    return std::ranges::any_of(keys_, [&](const Key& key) { return SectionOf(key.name) == name; });
  }

  absl::Status CheckSection(std::string_view name) const {
    if (IsSection(name)) return absl::OkStatus();
    std::vector<std::string_view> sections;
    for (const Key& key : keys_) {
      if (std::ranges::count(sections, SectionOf(key.name)) == 0)
        sections.push_back(SectionOf(key.name));
    }
    const std::optional<std::string_view> closest = ClosestName(name, sections);
    const std::string advice = closest ? absl::StrCat("did you mean [", *closest, "]?")
                                       : AdviceOnForeignKey(name).value_or(absl::StrCat(
                                             "the sections are ", absl::StrJoin(sections, ", ")));
    return InvalidArgument("unknown section [", name, "]; ", advice);
  }

  absl::StatusOr<const Key*> Find(std::string_view name) const {
    const auto key = std::ranges::find(keys_, name, &Key::name);
    if (key == keys_.end()) return UnknownKey(name);
    return &*key;
  }

  absl::Status Set(const Key& key, const Json& value) {
    WEFT_RETURN_IF_ERROR(key.Set(value));
    const Field::Kind kind = key.field.kind;
    if (key.name == "model.path") config_.model.base = base_;
    const bool is_hub_name = (key.name == "model.path" || key.name == "model.weights" ||
                              key.name == "model.chat_template") &&
                             ParseHubName(*value.string()) &&
                             !value.string()->ends_with(".jinja") &&
                             !PathExists(ResolvePath(*value.string(), base_));
    if ((kind == Field::Kind::kPath && !is_hub_name) ||
        (kind == Field::Kind::kNameOrPath && IsScheduleFile(*value.string())))
      key.field.set(Resolved(key.field.get()));
    given_.insert(key.name);
    config_.given.emplace(key.name);
    return ChooseBetweenAlternatives(key.name);
  }

 private:
  // Of two keys that say the same thing, one source may set only one. A flag wins over the file.
  absl::Status ChooseBetweenAlternatives(std::string_view latest) {
    const auto choose = [&](std::string_view first_name, auto& first, std::string_view second_name,
                            auto& second, bool are_both_set) -> absl::Status {
      if (!are_both_set) return absl::OkStatus();
      if (given_.contains(first_name) && given_.contains(second_name))
        return InvalidArgument("give ", first_name, " or ", second_name, ", not both");
      if (latest == first_name) second = {};
      if (latest == second_name) first = {};
      return absl::OkStatus();
    };
    auto [data, train, optim] = std::tie(config_.data, config_.train, config_.optim);
    WEFT_RETURN_IF_ERROR(choose("data.valid", data.valid, "data.valid_fraction",
                                data.valid_fraction,
                                !data.valid.empty() && data.valid_fraction > 0));
    WEFT_RETURN_IF_ERROR(choose("optim.warmup_steps", optim.warmup_steps, "optim.warmup_ratio",
                                optim.warmup_ratio,
                                optim.warmup_steps > 0 && optim.warmup_ratio > 0));
    if (given_.contains("train.steps") && given_.contains("train.epochs"))
      return InvalidArgument("give train.steps or train.epochs, not both");
    if (latest == "train.steps") train.epochs.reset();
    return absl::OkStatus();
  }

  Json Resolved(const Json& paths) const {
    if (const std::string* path = paths.string()) {
      return path->empty() ? *path : ResolvePath(*path, base_);
    }
    if (const Json* path = paths.Find("path")) {
      Json entry = paths;
      entry.Set("path", Resolved(*path));
      return entry;
    }
    Json::Array resolved;
    for (const Json& path : *paths.array()) resolved.push_back(Resolved(path));
    return resolved;
  }

  RunConfig& config_;
  std::vector<Key> keys_;
  std::string base_;
  std::set<std::string_view> given_;
};

absl::Status ApplyEntry(const TomlEntry& entry, Settings& settings) {
  if (!entry.value) return settings.CheckSection(entry.name);
  if (settings.IsSection(entry.name)) {
    return InvalidArgument(entry.name, " is a section: write [", entry.name, "] above its keys");
  }
  WEFT_ASSIGN_OR_RETURN(const Key* key, settings.Find(entry.name));
  return settings.Set(*key, *entry.value);
}

absl::Status ApplyFile(std::string_view text, Settings settings) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<TomlEntry> entries, ParseToml(text));
  for (const TomlEntry& entry : entries) {
    WEFT_RETURN_IF_ERROR(
        WithContext(ApplyEntry(entry, settings), absl::StrCat("line ", entry.line)));
  }
  return absl::OkStatus();
}

bool IsEnclosed(std::string_view text, char open, char close) {
  return text.size() >= 2 && text.front() == open && text.back() == close;
}

Json ParseFlagItem(std::string_view text, Field::Kind kind) {
  if (IsEnclosed(text, '"', '"') || IsEnclosed(text, '\'', '\'')) {
    return text.substr(1, text.size() - 2);
  }
  if (kind != Field::Kind::kScalar) return text;
  std::string digits(text);
  std::erase(digits, '_');
  if (int64_t whole = 0; absl::SimpleAtoi(digits, &whole)) return whole;
  if (double real = 0; absl::SimpleAtod(digits, &real)) return real;
  if (bool truth = false; absl::SimpleAtob(text, &truth)) return truth;
  return text;
}

// A shell strips quotes, so ["a","b"] usually arrives as [a,b].
Json ParseFlagValue(std::string_view text, const Field& field) {
  // A table is written as in the run file, or as JSON.
  if (field.explain && absl::StrContains(text, '{')) {
    const auto toml = ParseToml(absl::StrCat("flag.value = ", text));
    if (toml.ok() && toml->back().value) return *toml->back().value;
    if (absl::StatusOr<Json> json = ParseJson(text); json.ok()) return *std::move(json);
  }
  if (!field.is_list) return ParseFlagItem(text, field.kind);
  if (IsEnclosed(text, '[', ']')) {
    if (absl::StatusOr<Json> list = ParseJson(text); list.ok()) return *std::move(list);
    text = text.substr(1, text.size() - 2);
  } else if (field.kind != Field::Kind::kScalar) {
    return ParseFlagItem(text, field.kind);
  }
  Json::Array items;
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    items.push_back(ParseFlagItem(absl::StripAsciiWhitespace(item), field.kind));
  }
  return items;
}

absl::Status ApplyFlag(std::string_view flag, Settings& settings) {
  if (!absl::ConsumePrefix(&flag, "--")) return InvalidArgument("expected --section.key=value");
  const size_t equals = flag.find('=');
  WEFT_ASSIGN_OR_RETURN(const Key* key, settings.Find(flag.substr(0, equals)));
  if (equals != std::string_view::npos) {
    return settings.Set(*key, ParseFlagValue(flag.substr(equals + 1), key->field));
  }
  if (key->field.get().boolean().has_value()) return settings.Set(*key, true);
  return InvalidArgument("needs a value, as in --", key->name, "=VALUE");
}

// AdamW's keys go with any optimizer, since AdamW may train the weights that another leaves out.
absl::Status CheckOptimizer(const RunConfig::Optim& optim) {
  const auto has = [](const OptimizerDef* def, const std::string& setting) {
    return def != nullptr &&
           std::ranges::count(def->settings, setting, &Attributes::value_type::first) > 0;
  };
  for (const auto& [setting, value] : optim.settings) {
    if (has(FindOptimizer(optim.name), setting) || has(FindOptimizer("adamw"), setting)) continue;
    std::vector<std::string_view> owners;
    for (const OptimizerDef* def : AllOptimizers()) {
      if (has(def, setting)) owners.push_back(def->name);
    }
    return InvalidArgument("optim.", setting, " is a setting of ", absl::StrJoin(owners, " and "),
                           ", but optim.name is ", optim.name, "; remove it, or change optim.name");
  }
  return WithContext(ResolveOptimizer(OptimizerNamed(optim.name, optim)).status(), "[optim]");
}

}  // namespace

absl::StatusOr<RunConfig> LoadRunConfig(const std::string& path,
                                        std::span<const std::string> flags) {
  const std::string file = ResolvePath(path);
  const std::string folder(FolderOf(file));
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadText(file, /*max_bytes=*/int64_t{16} << 20));
  RunConfig config;
  config.output.dir = JoinPath(folder, JoinPath("runs", WithoutExtension(FileNameOf(file))));
  WEFT_RETURN_IF_ERROR(WithContext(ApplyFile(text, Settings(config, folder)), file));
  WEFT_RETURN_IF_ERROR(ApplyFlags(flags, config));
  WEFT_RETURN_IF_ERROR(WithContext(ValidateRunConfig(config), file));
  return config;
}

absl::Status ApplyFlags(std::span<const std::string> flags, RunConfig& config) {
  Settings settings(config, UserFolder());
  for (const std::string& flag : flags)
    WEFT_RETURN_IF_ERROR(WithContext(ApplyFlag(flag, settings), flag));
  return absl::OkStatus();
}

absl::Status UnknownKey(std::string_view name) {
  if (const std::optional<std::string> advice = AdviceOnForeignKey(name))
    return InvalidArgument("unknown key ", name, "; ", *advice);
  RunConfig config;
  const std::vector<Key> keys = KeysOf(config);
  std::vector<std::string_view> names;
  names.reserve(keys.size());
  for (const Key& key : keys) names.push_back(key.name);
  const std::string guess = DidYouMean(name, names);
  return InvalidArgument("unknown key ", name,
                         guess.empty() ? "; docs/run-file.md lists the keys" : guess);
}

absl::Status ValidateRunConfig(const RunConfig& config) {
  if (config.model.path.empty()) {
    return InvalidArgument(
        "model.path is not set; it names a folder with a config.json, a model on the hub, or a "
        ".pt2 program");
  }
  if (config.optim.schedule != RunConfig::Optim::Schedule::kConstant &&
      config.optim.min_lr > config.optim.lr) {
    return InvalidArgument("optim.min_lr = ", config.optim.min_lr,
                           " is above optim.lr = ", config.optim.lr);
  }
  if (config.optim.decay_steps > 0 && config.optim.schedule != RunConfig::Optim::Schedule::kWsd)
    return InvalidArgument(R"(optim.decay_steps needs optim.schedule = "wsd")");
  for (const DataEntry& entry : config.data.valid) {
    if (!entry.weight) continue;
    return InvalidArgument("data.valid: ", entry.path, " has a weight, but validation reads ",
                           "each sequence once; remove the weight");
  }
  RunConfig copy = config;
  for (const Key& key : KeysOf(copy)) {
    if (const Json value = key.field.get(); !value.is_null()) WEFT_RETURN_IF_ERROR(key.Set(value));
  }
  return CheckOptimizer(config.optim);
}

NamedOptimizer OptimizerNamed(const std::string& name, const RunConfig::Optim& optim) {
  const OptimizerDef* def = FindOptimizer(name);
  NamedOptimizer optimizer = {name, optim.weight_decay,
                              def != nullptr ? def->settings : Attributes()};
  for (auto& [setting, value] : optimizer.settings) {
    if (optim.settings.contains(setting)) value = optim.settings.at(setting);
  }
  return optimizer;
}

bool IsScheduleFile(std::string_view schedule) {
  return schedule.find_first_of("./") != std::string_view::npos;
}

int64_t TotalSteps(const RunConfig::Train& train, int64_t num_sequences) {
  if (!train.epochs) return train.steps;
  // Round to whole sequences first, so that 1.1 * 100 = 110.00000000000001 does not add a step.
  const double sequences = std::round(*train.epochs * static_cast<double>(num_sequences));
  const double steps = std::ceil(sequences / static_cast<double>(train.batch));
  return static_cast<int64_t>(std::clamp<double>(steps, 1, std::numeric_limits<int32_t>::max()));
}

double LearningRate(const RunConfig::Optim& optim, int64_t step, int64_t steps) {
  using Schedule = RunConfig::Optim::Schedule;
  // The 1e-9 keeps 0.1 * 30 = 3.0000000000000004 from adding a step.
  const int64_t warmup =
      optim.warmup_ratio > 0
          ? std::llround(std::ceil((optim.warmup_ratio * static_cast<double>(steps)) - 1e-9))
          : optim.warmup_steps;
  if (warmup > 0 && step <= warmup) {
    return optim.lr * static_cast<double>(step) / static_cast<double>(warmup);
  }
  const bool is_wsd = optim.schedule == Schedule::kWsd;
  const int64_t decay_start = is_wsd ? std::max(warmup, steps - optim.decay_steps) : warmup;
  if (optim.schedule == Schedule::kConstant || (is_wsd && step <= decay_start)) return optim.lr;
  if (step >= steps) return optim.min_lr;
  const double progress =
      static_cast<double>(step - decay_start) / static_cast<double>(steps - decay_start);
  const double share = optim.schedule == Schedule::kCosine
                           ? (1 + std::cos(std::numbers::pi * progress)) / 2
                           : 1 - progress;
  return optim.min_lr + ((optim.lr - optim.min_lr) * share);
}

}  // namespace weft::trainer
