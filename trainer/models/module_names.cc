#include "trainer/models/module_names.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"

namespace weft::trainer {
namespace {

std::string_view ModuleOf(std::string_view weight) { return absl::StripSuffix(weight, ".weight"); }

std::string_view LastPartOf(std::string_view module) {
  return module.substr(module.rfind('.') + 1);
}

// With the name of a tied head.
WeightNameSet AllWeightNames(const Model& model) {
  WeightNameSet names;
  for (const auto& [name, info] : model.weights) {
    if (!info.is_adapter) names.insert(name);
    if (!info.tied_head.empty()) names.insert(info.tied_head);
  }
  return names;
}

using NameTest = std::function<bool(const std::string& weight)>;

absl::StatusOr<NameTest> MatchesWholeModule(const std::string& regex) {
  int error = 0;
  size_t error_offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(regex.data()), regex.size(),
                    PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &error_offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) {
    std::array<char, 256> why = {};
    pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(why.data()), why.size());
    return InvalidArgument("\"", regex,
                           "\" is neither a module's name nor a regular expression: ", why.data());
  }
  const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr),
                                               pcre2_match_data_free);
  return [code, data](const std::string& weight) {
    const std::string_view module = ModuleOf(weight);
    return !weight.ends_with(".bias") &&
           pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0,
                       data.get(), nullptr) >= 0;
  };
}

absl::StatusOr<NameTest> TargetTest(const Model& model, const std::string& pattern) {
  if (absl::EqualsIgnoreCase(pattern, "all-linear")) {
    return [&model](const std::string& weight) {
      const auto found = model.weights.find(weight);
      return found != model.weights.end() && found->second.is_hidden_matrix;
    };
  }
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  if (!std::ranges::all_of(pattern, is_plain)) return MatchesWholeModule(pattern);
  return [end = "." + pattern](const std::string& weight) {
    return absl::StrCat(".", ModuleOf(weight)).ends_with(end);
  };
}

absl::Status NoSuchModule(const WeightNameSet& names, std::string_view pattern) {
  std::set<std::string_view> ends;
  for (const std::string& name : names) {
    if (!name.ends_with(".bias")) ends.insert(LastPartOf(ModuleOf(name)));
  }
  return InvalidArgument("\"", pattern, "\" matches no module; their names end in ",
                         absl::StrJoin(ends, ", "));
}

absl::StatusOr<WeightNameSet> MatchEach(
    const Model& model, std::span<const std::string> patterns, Unmatched unmatched,
    const std::function<absl::StatusOr<NameTest>(const std::string&)>& test_for) {
  const WeightNameSet names = AllWeightNames(model);
  WeightNameSet matched;
  for (const std::string& pattern : patterns) {
    WEFT_ASSIGN_OR_RETURN(const NameTest matches, test_for(pattern));
    if (unmatched == Unmatched::kRefuse && std::ranges::none_of(names, matches))
      return NoSuchModule(names, pattern);
    std::ranges::copy_if(names, std::inserter(matched, matched.end()), matches);
  }
  return matched;
}

}  // namespace

absl::StatusOr<WeightNameSet> MatchTargets(const Model& model,
                                           std::span<const std::string> patterns,
                                           Unmatched unmatched) {
  if (patterns.empty()) return InvalidArgument("names no module");
  absl::StatusOr<WeightNameSet> matched = MatchEach(
      model, patterns, unmatched, [&](const std::string& each) { return TargetTest(model, each); });
  if (matched.ok() && matched->empty()) return NoSuchModule(AllWeightNames(model), patterns[0]);
  return matched;
}

absl::StatusOr<WeightNameSet> WeightsWithin(const Model& model,
                                            std::span<const std::string> modules,
                                            Unmatched unmatched) {
  return MatchEach(model, modules, unmatched, [](const std::string& module) -> NameTest {
    return [part = absl::StrCat(".", module, ".")](const std::string& weight) {
      return absl::StrContains("." + weight, part);
    };
  });
}

std::vector<std::string> PatternsFor(const Model& model, const WeightNameSet& targets) {
  std::set<std::string_view> ambiguous;
  const WeightNameSet names = AllWeightNames(model);
  for (const std::string& name : names) {
    if (!targets.contains(name)) ambiguous.insert(LastPartOf(ModuleOf(name)));
  }
  std::set<std::string_view> patterns;
  for (const std::string& name : targets) {
    const std::string_view last = LastPartOf(ModuleOf(name));
    patterns.insert(ambiguous.contains(last) ? ModuleOf(name) : last);
  }
  return {patterns.begin(), patterns.end()};
}

}  // namespace weft::trainer
