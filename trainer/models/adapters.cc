#include "trainer/models/adapters.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer {
namespace {

LoraSpec SpecOf(const AdapterConfig& config) {
  return {config.rank, config.alpha, config.dropout, config.rslora};
}

// The weights that get adapters, and those that are trained whole.
struct ChosenWeights {
  WeightNameSet targets;
  WeightNameSet trained;

  bool contains(std::string_view name) const {
    return targets.contains(name) || trained.contains(name);
  }
  bool operator==(const ChosenWeights&) const = default;
};

// `folder` is where the settings come from, or empty for the run file.
absl::StatusOr<ChosenWeights> ChooseWeights(const Model& model, const AdapterConfig& config,
                                            const std::string& folder) {
  const Unmatched unmatched = folder.empty() ? Unmatched::kRefuse : Unmatched::kIgnore;
  absl::StatusOr<WeightNameSet> targets = MatchTargets(model, config.targets, unmatched);
  WEFT_RETURN_IF_ERROR(
      WithContext(targets.status(), folder.empty() ? "lora.targets" : folder + ": target_modules"));
  absl::StatusOr<WeightNameSet> trained = WeightsWithin(model, config.also_train, unmatched);
  WEFT_RETURN_IF_ERROR(WithContext(trained.status(), "lora.also_train"));
  std::erase_if(*targets, [&](const std::string& name) { return trained->contains(name); });
  return ChosenWeights{*std::move(targets), *std::move(trained)};
}

// Has the products that read the embedding read a copy of it.
absl::Status UntieHead(Model& model, const std::string& embedding) {
  WeightInfo& info = model.weights.at(embedding);
  const std::string name = std::exchange(info.tied_head, "");
  model.weights.emplace(name, info).first->second.copy_of = embedding;
  Graph& graph = *model.graph;
  const Value& table = *graph.FindInput(embedding);
  WEFT_ASSIGN_OR_RETURN(Value * head, graph.AddInput(ValueKind::kParameter, name, table.type()));
  head->set_layout(table.layout());
  for (const Use& use : std::vector(table.uses().begin(), table.uses().end())) {
    if (use.user != nullptr && use.user->op().product) graph.SetUse(use, head);
  }
  return absl::OkStatus();
}

absl::StatusOr<Adaptation> Adapt(Model& model, AdapterConfig config, const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(const ChosenWeights chosen, ChooseWeights(model, config, folder));
  for (const auto& [name, info] : model.weights) {
    if (!info.tied_head.empty() && (chosen.contains(name) || chosen.contains(info.tied_head)))
      WEFT_RETURN_IF_ERROR(UntieHead(model, name));
  }
  LoraSpec spec = SpecOf(config);
  spec.targets = [&](const Value& weight) { return chosen.targets.contains(weight.name()); };
  absl::StatusOr<std::vector<Adapter>> adapters = AddAdapters(*model.graph, spec);
  if (!adapters.ok()) {
    return InvalidArgument(folder.empty() ? "lora.targets" : folder, ": ",
                           adapters.status().message(),
                           "; embeddings and norms can be trained whole, with lora.also_train");
  }
  config.targets = PatternsFor(model, chosen.targets);
  std::ranges::sort(config.also_train);
  config.fan_in_fan_out = std::ranges::any_of(*adapters, &Adapter::inputs_first);
  Adaptation adaptation = {std::move(config), *std::move(adapters), chosen.trained,
                           folder.empty() ? "" : JoinPath(folder, model_files::kAdapterWeights)};
  for (const Adapter& adapter : adaptation.adapters) {
    const auto size = [&](const std::string& name) {
      return NumElements(model.graph->FindInput(name)->shape()) / spec.rank;
    };
    WeightInfo info = {.is_hidden_matrix = model.weights.at(adapter.weight).is_hidden_matrix,
                       .is_adapter = true};
    info.stored_shape = {spec.rank, size(adapter.a)};
    model.weights[adapter.a] = info;
    info.stored_shape = {size(adapter.b), spec.rank};
    model.weights[adapter.b] = info;
    adaptation.own_weights.insert({adapter.a, adapter.b});
  }
  for (auto& [name, info] : model.weights) info.lora_trains = adaptation.own_weights.contains(name);
  return adaptation;
}

// For a flag such as --lora.targets=q_proj,v_proj. A regular expression may have a comma in {1,2}.
std::vector<std::string> SplitAtCommas(const std::vector<std::string>& given) {
  std::vector<std::string> names;
  for (const std::string& text : given) {
    const char* separators = absl::StrContains(text, '{') ? " " : ", ";
    for (const std::string_view name :
         absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty()))
      names.emplace_back(name);
  }
  return names;
}

// Keys that are at their defaults say nothing. Others must agree with the folder.
absl::Status CheckKeysAgree(const RunConfig::Lora& keys, const AdapterConfig& stored,
                            const Model& model) {
  const auto differs = [&](std::string_view key) {
    return InvalidArgument("lora.", key, " differs from that of ", keys.from,
                           "; an adapter keeps its settings, so leave the key out");
  };
  if (keys.rank != 0 && keys.rank != stored.rank) return differs("rank");
  if (keys.alpha != 0 && keys.alpha != stored.alpha) return differs("alpha");
  if (keys.rslora && !stored.rslora) return differs("rslora");
  WEFT_ASSIGN_OR_RETURN(const ChosenWeights theirs, ChooseWeights(model, stored, keys.from));
  const AdapterConfig asked = {.targets = keys.targets, .also_train = keys.also_train};
  WEFT_ASSIGN_OR_RETURN(ChosenWeights ours, ChooseWeights(model, asked, ""));
  if (!keys.also_train.empty() && ours.trained != theirs.trained) return differs("also_train");
  std::erase_if(ours.targets,
                [&](const std::string& name) { return theirs.trained.contains(name); });
  if (keys.targets != RunConfig::Lora().targets && ours.targets != theirs.targets)
    return differs("targets");
  return absl::OkStatus();
}

// The weights in an adapter's folder. Thread-safe.
class AdapterFile {
 public:
  static absl::StatusOr<AdapterFile> Open(const Model& model, const Adaptation& adaptation) {
    const std::string& path = adaptation.file;
    if (!PathExists(path)) {
      return absl::NotFoundError(absl::StrCat(
          path, ": no such file; Weft reads only adapters that are saved as safetensors"));
    }
    WEFT_ASSIGN_OR_RETURN(SafetensorsReader reader, SafetensorsReader::Open(path));
    for (const std::string& name : adaptation.own_weights)
      WEFT_RETURN_IF_ERROR(reader.ShapeOf(absl::StrCat(kAdapterKeyPrefix, name)).status());
    std::map<std::string, std::string> keys;
    for (const std::string& key : reader.Names()) {
      const std::string name =
          absl::StrReplaceAll(absl::StripPrefix(key, kAdapterKeyPrefix), {{".base_layer.", "."}});
      const auto info = model.weights.find(name);
      if (info == model.weights.end() || !keys.emplace(name, key).second)
        return InvalidArgument(path, ": the model and the adapter's settings have no place for ",
                               key);
      WEFT_ASSIGN_OR_RETURN(const Shape shape, reader.ShapeOf(key));
      if (shape != info->second.stored_shape) {
        return InvalidArgument(path, ": tensor ", key, " has shape ", ShapeToString(shape),
                               ", but the model calls for ",
                               ShapeToString(info->second.stored_shape));
      }
    }
    return AdapterFile(adaptation, std::move(reader), std::move(keys));
  }

  // `otherwise` gives the weights that the file lacks.
  absl::Status Read(const Initializer& otherwise, const Value& weight, const Window& window,
                    std::span<float> values) const {
    const auto key = keys_.find(weight.name());
    if (key == keys_.end()) return otherwise(weight, window, values);
    WEFT_RETURN_IF_ERROR(reader_.Read(key->second, window, values, weight.shape()));
    if (own_weights_.contains(weight.name())) return absl::OkStatus();
    // PEFT saves the head's frozen weight beside its adapter, and loads that in place of the
    // base's.
    std::vector<float> of_base(values.size());
    WEFT_RETURN_IF_ERROR(otherwise(weight, window, of_base));
    if (std::ranges::equal(values, of_base)) return absl::OkStatus();
    return InvalidArgument(path_, ": its ", key->second, " differs from the base model's ",
                           weight.name());
  }

 private:
  AdapterFile(const Adaptation& adaptation, SafetensorsReader reader,
              std::map<std::string, std::string> keys)
      : path_(adaptation.file),
        own_weights_(adaptation.own_weights),
        reader_(std::move(reader)),
        keys_(std::move(keys)) {}

  std::string path_;
  WeightNameSet own_weights_;
  SafetensorsReader reader_;
  std::map<std::string, std::string> keys_;  // By the names of the model's weights.
};

}  // namespace

double Adaptation::scale() const { return SpecOf(config).scale(); }

absl::StatusOr<std::optional<Adaptation>> AdaptAsConfigured(const RunConfig& config, Model& model) {
  RunConfig::Lora keys = config.lora;
  keys.targets = SplitAtCommas(keys.targets);
  keys.also_train = SplitAtCommas(keys.also_train);
  if (!keys.from.empty()) {
    absl::StatusOr<AdapterConfig> stored = AdapterConfig::In(keys.from);
    WEFT_RETURN_IF_ERROR(WithContext(stored.status(), "lora.from"));
    WEFT_RETURN_IF_ERROR(CheckKeysAgree(keys, *stored, model));
    if (config.given.contains("lora.dropout")) stored->dropout = keys.dropout;
    return Adapt(model, *std::move(stored), keys.from);
  }
  if (keys.rank > 0) {
    const double alpha = keys.alpha > 0 ? keys.alpha : 2 * static_cast<double>(keys.rank);
    return Adapt(model,
                 {keys.rank, alpha, keys.dropout, keys.rslora, keys.targets, keys.also_train}, "");
  }
  for (const std::string& key : config.given) {
    if (key.starts_with("lora.") && key != "lora.from" && !config.given.contains("lora.rank"))
      return InvalidArgument(key, " is set, but LoRA is off; set lora.rank too, such as to 16");
  }
  return std::nullopt;
}

absl::StatusOr<Adaptation> AdaptForInference(const std::string& folder, Model& model) {
  WEFT_ASSIGN_OR_RETURN(AdapterConfig config, AdapterConfig::In(folder));
  const double dropout = std::exchange(config.dropout, 0);
  WEFT_ASSIGN_OR_RETURN(Adaptation adaptation, Adapt(model, std::move(config), folder));
  adaptation.config.dropout = dropout;
  return adaptation;
}

absl::StatusOr<Initializer> AdaptedInitializer(const Model& model, const Adaptation& adaptation,
                                               Initializer base, uint64_t seed) {
  const Initializer fresh = [&model, base = std::move(base), seed](const Value& weight,
                                                                   const Window& window,
                                                                   std::span<float> values) {
    const WeightInfo& info = model.weights.at(weight.name());
    if (!info.is_adapter)
      return base(info.copy_of.empty() ? weight : *model.graph->FindInput(info.copy_of), window,
                  values);
    FillAdapter(seed, weight, window, values);
    return absl::OkStatus();
  };
  if (adaptation.file.empty()) return fresh;
  WEFT_ASSIGN_OR_RETURN(AdapterFile file, AdapterFile::Open(model, adaptation));
  return std::bind_front(&AdapterFile::Read, std::make_shared<AdapterFile>(std::move(file)), fresh);
}

}  // namespace weft::trainer
