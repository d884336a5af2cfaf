#include "trainer/machine/machine_file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "autograd/ir/op.h"
#include "trainer/config/spelling.h"
#include "trainer/config/toml.h"
#include "trainer/io/json.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kOpsPrefix = "ops.";

struct Setting {
  std::string name;  // With its section.
  std::string expected;
  std::function<bool(const Json&)> set;  // False if the value is not as expected.
  std::function<std::string()> text;
  bool required = false;
  bool only_for_gpus = false;
};

// It reads back as the same number.
std::string Shortest(double number) {
  std::array<char, 32> text{};
  const auto format = number >= 1e5 ? std::chars_format::scientific : std::chars_format::general;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number, format).ptr};
}

Setting Number(std::string name, double& field, double low, double high, std::string expected) {
  return {std::move(name), std::move(expected),
          [&field, low, high](const Json& json) {
            field = json.number().value_or(-1);
            return field >= low && field <= high;
          },
          [&field] { return Shortest(field); }};
}

Setting Seconds(std::string name, double& field) {
  return Number(std::move(name), field, 0, 1, "seconds from 0 to 1, such as 5e-6");
}

Setting Share(std::string name, double& field) {
  return Number(std::move(name), field, 0, 1, "a share from 0 to 1");
}

// The lower bound catches a figure in GB/s or TFLOP/s.
Setting Rate(std::string name, double& field, double high = 1e30) {
  Setting setting = Number(std::move(name), field, 1e5, high,
                           "at least 1e5 a second, in plain units, such as 450e9 for 450 GB/s");
  setting.required = true;
  return setting;
}

Setting Count(std::string name, int64_t& field, int64_t low) {
  return {std::move(name), absl::StrCat("a whole number from ", low, " to 65536"),
          [&field, low](const Json& json) {
            field = json.integer().value_or(-1);
            return field >= low && field <= 65536;
          },
          [&field] { return absl::StrCat(field); }};
}

Setting Memory(int64_t& field) {
  return {"memory", R"(a size such as "74GiB", of at least 1 MiB, or "auto" for whatever is free)",
          [&field](const Json& json) {
            field = ParseByteCount(json).value_or(0);
            return field >= 1 << 20 || json.Dump() == R"("auto")";
          },
          [&field] { return field == 0 ? R"("auto")" : absl::StrCat(field); }};
}

std::vector<Setting> SettingsOf(const std::string& section, OpRates& rates, double high) {
  return {Seconds(section + ".launch_s", rates.launch_s),
          Rate(section + ".bytes_per_s", rates.bytes_per_s, high),
          Rate(section + ".float32_flops_per_s", rates.float32_flops_per_s, high),
          Rate(section + ".bfloat16_flops_per_s", rates.bfloat16_flops_per_s, high)};
}

std::vector<Setting> GpuSettingsOf(Machine& machine) {
  std::vector<Setting> settings = {
      Number("compute_capability", machine.compute_capability, 8, 99, "8.0 or more, such as 9.0"),
      Number("tensor_tiles_speed", machine.tensor_tiles_speed, 0.001, 1000,
             "a multiple of cuDNN's speed, such as 0.5"),
      Number("rated_power_w", machine.rated_power_w, 0, 1e4, "watts, such as 700"),
      Number("power_limit_w", machine.power_limit_w, 0, 1e4, "watts, such as 500"),
      {"cudnn", "true or false",
       [&](const Json& json) {
         machine.cudnn = json.boolean().value_or(true);
         return json.boolean().has_value();
       },
       [&] { return machine.cudnn ? "true" : "false"; }}};
  for (Setting& setting : settings) setting.only_for_gpus = true;
  return settings;
}

// All but those of single ops.
std::vector<Setting> SettingsOf(Machine& machine) {
  std::vector<Setting> settings = {
      {"name", "text in quotes",
       [&](const Json& json) {
         if (json.string() != nullptr) machine.name = *json.string();
         return json.string() != nullptr;
       },
       [&] { return Json(machine.name).Dump(); }},
      {"device", R"("cpu" or "cuda")",
       [&](const Json& json) {
         machine.gpu = json.Dump() == R"("cuda")";
         return machine.gpu || json.Dump() == R"("cpu")";
       },
       [&] { return machine.gpu ? R"("cuda")" : R"("cpu")"; }, /*required=*/true},
      Count("ranks_per_host", machine.ranks_per_host, 0),
      Count("cores", machine.cores, 1),
      Memory(machine.memory_bytes),
      Seconds("step_s", machine.step_s),
      Share("jitter", machine.jitter),
      Share("lone_rank_overhead", machine.lone_rank_overhead)};
  std::ranges::move(GpuSettingsOf(machine), std::back_inserter(settings));
  settings.push_back(Rate("peak.float32_flops_per_s", machine.peak_float32_flops_per_s));
  settings.push_back(Rate("peak.bfloat16_flops_per_s", machine.peak_bfloat16_flops_per_s));
  std::ranges::move(SettingsOf("compute", machine.compute, 1e30), std::back_inserter(settings));
  for (const auto& [section, link] : {std::pair("within_host", &machine.within_host),
                                      {"between_hosts", &machine.between_hosts},
                                      {"offload", &machine.offload}}) {
    settings.push_back(Seconds(absl::StrCat(section, ".latency_s"), link->latency_s));
    settings.push_back(Rate(absl::StrCat(section, ".bytes_per_s"), link->bytes_per_s));
    settings.push_back(Share(absl::StrCat(section, ".compute_share"), link->compute_share));
    if (link != &machine.between_hosts) continue;
    settings.push_back(Count("between_hosts.hosts_per_pod", machine.hosts_per_pod, 1));
    settings.push_back(Number("between_hosts.oversubscription", machine.oversubscription, 1, 1000,
                              "1 or more, such as 3 for a network that is oversubscribed 3:1"));
  }
  return settings;
}

// A line that is added at the end of a file falls into its last section. So if only one section has
// a key of this name, this says which.
std::optional<std::string> WhereItBelongs(std::string_view name) {
  const auto key_of = [](std::string_view full) { return full.substr(full.rfind('.') + 1); };
  Machine any;
  std::vector<Setting> alike = SettingsOf(any);
  std::erase_if(alike, [&](const Setting& each) { return key_of(each.name) != key_of(name); });
  if (alike.size() != 1) return std::nullopt;
  const size_t dot = alike[0].name.rfind('.');
  return absl::StrCat("; ", key_of(name), " belongs ",
                      dot == std::string::npos
                          ? "above the first section"
                          : absl::StrCat("under [", alike[0].name.substr(0, dot), "]"));
}

absl::Status Apply(const std::vector<Setting>& settings, std::string_view name, const Json& value) {
  std::vector<std::string_view> names;
  for (const Setting& setting : settings) {
    names.push_back(setting.name);
    if (setting.name != name) continue;
    if (setting.set(value)) return absl::OkStatus();
    return InvalidArgument(name, " = ", value.Brief(), ": expected ", setting.expected);
  }
  return InvalidArgument("unknown key ", name,
                         WhereItBelongs(name).value_or(DidYouMean(name, names)));
}

// What an op's table leaves out is as in [compute].
absl::Status ApplyOp(const TomlEntry& entry, Machine& machine) {
  const std::string_view op = absl::StripPrefix(entry.name, kOpsPrefix);
  if (FindOp(op) == nullptr) {
    std::vector<std::string_view> names;
    for (const OpDef* known : AllOps()) names.push_back(known->name);
    return InvalidArgument("there is no op named ", op, DidYouMean(op, names));
  }
  if (entry.value->object() == nullptr)
    return InvalidArgument(entry.name, " is a section: write [", entry.name, "] above its keys");
  OpRates& rates = machine.ops[std::string(op)] = machine.compute;
  const std::vector<Setting> settings = SettingsOf(entry.name, rates, INFINITY);
  for (const auto& [key, value] : *entry.value->object())
    WEFT_RETURN_IF_ERROR(Apply(settings, absl::StrCat(entry.name, ".", key), value));
  return absl::OkStatus();
}

absl::Status CheckPowerLimit(const Machine& machine) {
  const double limit = machine.power_limit_w;
  const double rated = machine.rated_power_w;
  if (limit == 0 || (limit <= rated && limit >= rated / 4)) return absl::OkStatus();
  if (rated == 0)
    return InvalidArgument("power_limit_w needs rated_power_w, the watts at which the rates hold");
  return InvalidArgument("power_limit_w = ", limit, ": expected watts from ", rated / 4, " to ",
                         rated, ", which is rated_power_w");
}

}  // namespace

absl::StatusOr<Machine> ParseMachine(std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(std::vector<TomlEntry> entries, ParseToml(text));
  std::erase_if(entries, [](const TomlEntry& entry) { return !entry.value; });
  const auto is_op = [](const TomlEntry& entry) { return entry.name.starts_with(kOpsPrefix); };
  std::ranges::stable_sort(entries, {}, is_op);
  Machine machine;
  const std::vector<Setting> settings = SettingsOf(machine);
  std::set<std::string_view> given;
  for (const TomlEntry& entry : entries) {
    WEFT_RETURN_IF_ERROR(WithContext(
        is_op(entry) ? ApplyOp(entry, machine) : Apply(settings, entry.name, *entry.value),
        absl::StrCat("line ", entry.line)));
    given.insert(entry.name);
  }
  if (machine.gpu && !given.contains("compute_capability") &&
      absl::StrContainsIgnoreCase(machine.name, "a100")) {
    machine.compute_capability = 8;
  }
  WEFT_RETURN_IF_ERROR(CheckPowerLimit(machine));
  std::vector<std::string_view> missing;
  for (const Setting& setting : settings) {
    if (setting.required && !given.contains(setting.name)) missing.push_back(setting.name);
  }
  if (missing.empty()) return machine;
  return InvalidArgument(
      "it lacks ", absl::StrJoin(missing, ", "),
      "; start from what `weft calibrate` or `weft calibrate --show=h100` prints");
}

std::string MachineToText(const Machine& machine) {
  Machine copy = machine;
  std::vector<Setting> settings = SettingsOf(copy);
  for (auto& [op, rates] : copy.ops) {
    std::ranges::move(SettingsOf(absl::StrCat(kOpsPrefix, op), rates, INFINITY),
                      std::back_inserter(settings));
  }
  std::string text;
  std::string_view section;
  for (const Setting& setting : settings) {
    if (setting.only_for_gpus && !machine.gpu) continue;
    const std::string_view name = setting.name;
    const size_t dot = name.rfind('.');
    if (dot != std::string_view::npos && name.substr(0, dot) != section) {
      section = name.substr(0, dot);
      absl::StrAppend(&text, "\n[", section, "]\n");
    }
    absl::StrAppend(&text, name.substr(dot + 1), " = ", setting.text(), "\n");
  }
  return text;
}

}  // namespace weft::trainer
