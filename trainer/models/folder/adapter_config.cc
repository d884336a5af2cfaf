#include "trainer/models/folder/adapter_config.h"

#include <algorithm>
#include <array>

#include "absl/functional/function_ref.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/family.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer {
namespace {

// Those that are read, and those that change nothing by themselves. PEFT adds variants of LoRA
// often, so any other field must be off.
constexpr auto kKnownAdapterFields = std::to_array<std::string_view>({"alpha_pattern",
                                                                      "auto_mapping",
                                                                      "base_model_name_or_path",
                                                                      "bias",
                                                                      "eva_config",
                                                                      "fan_in_fan_out",
                                                                      "inference_mode",
                                                                      "init_lora_weights",
                                                                      "layers_pattern",
                                                                      "lora_alpha",
                                                                      "lora_dropout",
                                                                      "megatron_core",
                                                                      "modules_to_save",
                                                                      "peft_type",
                                                                      "peft_version",
                                                                      "qalora_group_size",
                                                                      "r",
                                                                      "rank_pattern",
                                                                      "revision",
                                                                      "runtime_config",
                                                                      "target_modules",
                                                                      "target_parameters",
                                                                      "task_type",
                                                                      "use_rslora"});

// Other ways to start an adapter, such as PiSSA, also change the base's weights.
constexpr auto kPlainInitializations =
    std::to_array<std::string_view>({"eva", "gaussian", "orthogonal"});

bool IsOff(const Json& value) {
  return value.is_null() || value.boolean() == false || (value.array() && value.array()->empty()) ||
         (value.object() && value.object()->empty());
}

void RefuseVariants(const Json& json, const ConfigFields& fields) {
  for (const auto& [name, wanted] :
       {std::pair("peft_type", "LORA"), {"task_type", "CAUSAL_LM"}, {"bias", "none"}}) {
    if (fields.Text(name, wanted) != wanted)
      fields.Refuse(name, absl::StrCat("Weft has only \"", wanted, "\""));
  }
  if (const std::string* start = FieldOf(json, "init_lora_weights").string();
      start != nullptr && std::ranges::count(kPlainInitializations, *start) == 0) {
    fields.Refuse("init_lora_weights", "this changes the base's weights, which Weft does not do");
  }
  for (const auto& [name, value] : *json.object()) {
    if (std::ranges::count(kKnownAdapterFields, name) == 0 && !IsOff(value))
      fields.Refuse(name, "Weft's LoRA lacks this setting");
  }
}

// One string counts as a list of one.
std::vector<std::string> ModuleList(const ConfigFields& fields, std::string_view name) {
  const Json* given = fields.Get(name);
  if (given == nullptr) return {};
  std::vector<std::string> modules;
  for (const Json& item : given->array() != nullptr ? *given->array() : Json::Array{*given}) {
    if (item.string() == nullptr) {
      fields.Refuse(name, "expected names of modules");
    } else {
      modules.push_back(*item.string());
    }
  }
  return modules;
}

// `read` checks one of the pattern's numbers.
Json::Object PatternNamed(const ConfigFields& fields, std::string_view name,
                          absl::FunctionRef<Json(const ConfigFields&, const std::string&)> read) {
  const ConfigFields within = fields.Within(name);
  const Json* given = fields.Get(name);
  Json::Object pattern =
      given != nullptr && given->object() != nullptr ? *given->object() : Json::Object();
  for (auto& [regex, value] : pattern) value = read(within, regex);
  return pattern;
}

}  // namespace

absl::StatusOr<AdapterConfig> AdapterConfig::In(const std::string& folder) {
  const std::string path = JoinPath(folder, model_files::kAdapterConfig);
  if (!PathExists(path)) {
    return absl::NotFoundError(absl::StrCat(
        folder, ": is not the folder of a PEFT adapter: found no ", model_files::kAdapterConfig,
        "; a run leaves its own in adapter/, and `weft export --adapter` writes a checkpoint's"));
  }
  WEFT_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  absl::Status status;
  const ConfigFields fields(json, status, /*dropout=*/std::nullopt);
  RefuseVariants(json, fields);
  AdapterConfig config;
  config.rank = fields.Size("r", config.rank, kMaxWidth);
  config.alpha = fields.Positive("lora_alpha", config.alpha);
  config.dropout = fields.Fraction("lora_dropout", config.dropout);
  config.rslora = fields.Flag("use_rslora", false);
  config.targets = ModuleList(fields, "target_modules");
  config.target_parameters = ModuleList(fields, "target_parameters");
  if (config.targets.empty() && config.target_parameters.empty())
    fields.Refuse("target_modules", "expected names of modules");
  config.rank_pattern = PatternNamed(fields, "rank_pattern", [&](const auto& of, const auto& key) {
    return of.Size(key, config.rank, kMaxWidth);
  });
  config.alpha_pattern = PatternNamed(
      fields, "alpha_pattern", [](const auto& of, const auto& key) { return of.Positive(key); });
  config.also_train = ModuleList(fields, "modules_to_save");
  config.base = fields.Text("base_model_name_or_path", "");
  config.revision = fields.Text("revision", "");
  config.fan_in_fan_out = fields.Flag("fan_in_fan_out", false);
  WEFT_RETURN_IF_ERROR(WithContext(status, path));
  return config;
}

std::string AdapterConfig::ToText() const {
  const auto text = [](const std::string& value) { return value.empty() ? Json() : Json(value); };
  const auto list = [](const std::vector<std::string>& names) {
    return names.empty() ? Json() : Json(Json::Array(names.begin(), names.end()));
  };
  // Some servers read alpha as an integer.
  const std::optional<int64_t> whole_alpha = Json(alpha).integer();
  Json json = Json::Object{{"peft_type", "LORA"},
                           {"task_type", "CAUSAL_LM"},
                           {"base_model_name_or_path", text(base)},
                           {"revision", text(revision)},
                           {"r", rank},
                           {"lora_alpha", whole_alpha ? Json(*whole_alpha) : Json(alpha)},
                           {"lora_dropout", dropout},
                           {"use_rslora", rslora},
                           {"target_modules", Json::Array(targets.begin(), targets.end())},
                           {"modules_to_save", list(also_train)},
                           {"fan_in_fan_out", fan_in_fan_out},
                           {"bias", "none"},
                           {"inference_mode", true}};
  if (!rank_pattern.empty()) json.Set("rank_pattern", rank_pattern);
  if (!alpha_pattern.empty()) json.Set("alpha_pattern", alpha_pattern);
  if (!target_parameters.empty()) {
    json.Set("target_parameters", list(target_parameters));
    json.Set("lora_dropout", 0);  // PEFT would refuse to load it otherwise.
  }
  return json.Dump(2) + "\n";
}

}  // namespace weft::trainer
