#include "trainer/planner/search/layout_record.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/text/text.h"
#include "trainer/config/keys.h"
#include "trainer/io/checksum.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/io/text.h"
#include "trainer/machine/machine_file.h"
#include "trainer/planner/search/search.h"

namespace weft::trainer {
namespace {

// Free memory differs at every launch, so it must grow by this factor to be worth a new search.
constexpr double kMuchMoreMemory = 1.25;

std::string FingerprintOf(std::string_view text) {
  return absl::StrFormat("%08x", static_cast<uint32_t>(ExtendChecksum({}, text)));
}

// Whether the record keeps a key's value. Other keys matter only through the machine, the model's
// graph or the set of trained weights, and the record has fingerprints of those.
bool MayChangeChoice(std::string_view key) {
  constexpr auto kAlso = std::to_array<std::string_view>(
      {"train.batch", "train.seq_len", "train.dtype", "train.tf32", "train.threads",
       "train.memory_limit", "debug.link_mb_per_s"});
  constexpr auto kExcept = std::to_array<std::string_view>(
      {"parallel.processes", "parallel.timeout_s", "optim.lr", "optim.min_lr", "optim.schedule",
       "optim.warmup_steps", "optim.warmup_ratio", "optim.decay_steps", "optim.max_skipped_steps"});
  if (IsSearchedKey(key) || std::ranges::count(kAlso, key) > 0) return true;
  return (key.starts_with("parallel.") || key.starts_with("optim.")) &&
         std::ranges::count(kExcept, key) == 0;
}

// "39 tensors, 5f3a09c1"
std::string DescribeTrained(const Graph& model, const ParameterFilter& frozen) {
  std::vector<std::string> names;
  for (const Value* input : model.inputs()) {
    if (input->kind() == ValueKind::kParameter && !frozen(*input)) names.push_back(input->name());
  }
  return absl::StrCat(names.size(), " tensors, ", FingerprintOf(absl::StrJoin(names, " ")));
}

// Holds no path, so that a run's folder and its files can move.
absl::StatusOr<Json> DependenciesOf(const LayoutRequest& request, const TrainingTask& task) {
  RunConfig config = request.config;
  Json depends_on = Json::Object{{"Weft", request.weft_version}};
  for (const auto& [name, field] : KeysOf(config)) {
    if (!MayChangeChoice(name)) continue;
    const bool is_free = IsSearchedKey(name) && !config.given.contains(name);
    depends_on.Set(name, is_free ? Json("searched") : field.get());
  }
  if (IsScheduleFile(config.parallel.schedule)) {
    WEFT_ASSIGN_OR_RETURN(const std::string schedule, ReadText(config.parallel.schedule));
    depends_on.Set("parallel.schedule", "file " + FingerprintOf(schedule));
  }
  depends_on.Set("the machine", absl::StrCat(request.machine.name, " ",
                                             FingerprintOf(MachineToText(request.machine))));
  WEFT_ASSIGN_OR_RETURN(Model model, task.Build(config.train.batch, {}, std::nullopt));
  WEFT_RETURN_IF_ERROR(AdaptAsConfigured(config, model).status());
  depends_on.Set("the model's graph", FingerprintOf(ToText(*model.graph)));
  WEFT_ASSIGN_OR_RETURN(const TrainingSpec training, TrainingOf(config, model));
  depends_on.Set("what is trained", DescribeTrained(*model.graph, training.frozen));
  return depends_on;
}

std::string ChecksumOfRecord(Json record) {
  record.Set("checksum", Json());
  return FingerprintOf(record.Dump());
}

Json RecordOf(const Search& search, const LayoutRequest& request, Json depends_on) {
  const Finalist& winner = search.finalists[0];
  Json::Object keys = winner.choice.ToKeys();
  if (IsScheduleFile(winner.choice.schedule))
    std::erase_if(keys, [](const auto& key) { return key.first == "parallel.schedule"; });
  Json record = Json::Object{
      {"layout", winner.choice.ToString()},          {"keys", std::move(keys)},
      {"depends_on", std::move(depends_on)},         {"free_bytes", request.available.memory_bytes},
      {"peak_bytes", winner.outlook.peak_bytes},     {"limit_bytes", winner.outlook.limit_bytes},
      {"short_of_memory", search.WasShortOfMemory()}};
  record.Set("checksum", ChecksumOfRecord(record));
  return record;
}

// Why the record does not hold with the memory that is free now. Empty if it does.
absl::StatusOr<std::string> MemoryChangeSince(const Json& record, const LayoutRequest& request,
                                              const std::shared_ptr<const TrainingTask>& task) {
  if (request.config.engine.memory_limit) return "";
  const auto bytes = [&](std::string_view name) {
    return FieldOf(record, name).number().value_or(0);
  };
  const double growth = static_cast<double>(request.available.memory_bytes) / bytes("free_bytes");
  if (growth > kMuchMoreMemory && FlagField(record, "short_of_memory"))
    return "much more memory is free";
  if (growth * bytes("limit_bytes") >= bytes("peak_bytes")) return "";
  // The compiler spends spare memory on speed, so the same layout may still fit in less.
  RunConfig config = request.config;
  WEFT_RETURN_IF_ERROR(ApplyRecord(record.Dump(), config));
  WEFT_ASSIGN_OR_RETURN(const auto prediction, Predict(config, task, request.available));
  return prediction->outlook.fits() ? ""
                                    : "the earlier one does not fit in the memory that is free";
}

// Why the record does not hold. Empty if it does.
absl::StatusOr<std::string> ChangesSince(const Json& record, const Json& depends_on,
                                         const LayoutRequest& request,
                                         const std::shared_ptr<const TrainingTask>& task) {
  if (TextField(record, "checksum") != ChecksumOfRecord(record))
    return absl::StrCat(run_files::kLayout, " is damaged or was edited");
  std::vector<std::string> changes;
  for (const auto& [name, now] : *depends_on.object()) {
    const Json& before = FieldOf(FieldOf(record, "depends_on"), name);
    if (before.Dump() != now.Dump())
      changes.push_back(absl::StrCat(name, " was ", before.Brief(), " and is now ", now.Brief()));
  }
  if (!changes.empty()) return absl::StrJoin(changes, "; ");
  return MemoryChangeSince(record, request, task);
}

}  // namespace

absl::StatusOr<std::string> RecallOrSearch(const LayoutRequest& request,
                                           absl::FunctionRef<void(std::string_view)> say) {
  WEFT_ASSIGN_OR_RETURN(const auto task, OpenTask(request.config, Weights::kIgnore));
  WEFT_ASSIGN_OR_RETURN(Json depends_on, DependenciesOf(request, *task));
  if (const std::string path = JoinPath(request.config.output.dir, run_files::kLayout);
      PathExists(path)) {
    const Json record = ReadJsonObject(path).value_or(Json::Object());
    WEFT_ASSIGN_OR_RETURN(const std::string changes,
                          ChangesSince(record, depends_on, request, task));
    if (changes.empty()) {
      say(absl::StrCat("the layout is the one chosen earlier: ", TextField(record, "layout"),
                       ". To search again, remove ", path));
      return record.Dump(2) + "\n";
    }
    say("searching for a layout again: " + changes);
  }
  WEFT_ASSIGN_OR_RETURN(const Search search,
                        SearchLayouts(request.config, task, request.available));
  say(search.ToString());
  return RecordOf(search, request, std::move(depends_on)).Dump(2) + "\n";
}

absl::Status ApplyRecord(std::string_view record, RunConfig& config) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ParseJson(record));
  const Json::Object* keys = FieldOf(json, "keys").object();
  if (keys == nullptr) return InvalidArgument(run_files::kLayout, " has no keys; remove it");
  return ApplyFlags(FlagsOf(*keys), config);
}

}  // namespace weft::trainer
