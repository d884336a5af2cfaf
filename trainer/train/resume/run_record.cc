#include "trainer/train/resume/run_record.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/compiler/device.h"
#include "trainer/config/keys.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/models/folder/export_mark.h"
#include "trainer/models/weight_export.h"
#include "trainer/models/weights.h"

namespace weft::trainer {
namespace {

constexpr int64_t kVersion = 1;
constexpr std::string_view kModelPrefix = "model.config.";
constexpr std::string_view kDataFingerprint = "data.train.fingerprint";
constexpr std::string_view kDataSequences = "data.train.sequences";
constexpr std::string_view kAdapterFingerprint = "lora.from.fingerprint";
constexpr std::string_view kLoraRank = "lora.rank";
constexpr std::string_view kTf32 = "train.tf32";
constexpr std::string_view kWeightsFingerprint = "model.weights.fingerprint";

constexpr auto kCounters = std::to_array<std::pair<std::string_view, int64_t RunRecord::*>>({
    {"steps", &RunRecord::steps},
    {"step", &RunRecord::step},
    {"position", &RunRecord::position},
    {"skipped_steps", &RunRecord::skipped_steps},
    {"skipped_in_a_row", &RunRecord::skipped_in_a_row},
});

bool ChangesResults(std::string_view key) {
  constexpr auto kKeys =
      std::to_array<std::string_view>({"model.freeze", "data.shuffle", "data.pack", "train.batch",
                                       "train.seq_len", "train.seed", "moe.balance"});
  return std::ranges::count(kKeys, key) > 0 ||
         (key.starts_with("optim.") && key != "optim.max_skipped_steps");
}

Json::Object SettingsOf(const TrainingTask& task) {
  Json::Object settings = *task.ConfigFingerprint().object();
  for (auto& [name, value] : settings) name.insert(0, kModelPrefix);
  return settings;
}

// Those that decide what the adapted model computes.
Json::Object SettingsOf(const Adaptation& lora) {
  const AdapterConfig& config = lora.config;
  Json::Array targets(config.targets.begin(), config.targets.end());
  targets.insert(targets.end(), config.target_parameters.begin(), config.target_parameters.end());
  // A pattern gives some of them a size of their own.
  for (const Json::Object& pattern : {config.rank_pattern, config.alpha_pattern}) {
    if (!pattern.empty()) targets.emplace_back(pattern);
  }
  return {{std::string(kLoraRank), config.rank},
          {"lora.alpha", config.alpha},
          {"lora.rslora", config.rslora},
          {"lora.targets", targets},
          {"lora.also_train", Json::Array(config.also_train.begin(), config.also_train.end())}};
}

absl::Status DescribeBaseAndAdapters(const RunConfig& config, const Job& job, RunRecord& record) {
  BaseModel& base = record.base_model;
  const std::vector<NamedShape> tensors = StoredTensors(job.model);
  const StoredType usual = CommonestType(tensors);
  base.types = {{"*", NameOf(usual)}};
  for (const NamedShape& tensor : tensors) {
    if (tensor.type != usual) base.types.emplace_back(tensor.name, NameOf(tensor.type));
  }
  if (!job.lora) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(base.checksum, BaseChecksumOf(job));
  if (const std::string_view commit = FileNameOf(job.task->path());
      !base.checksum.empty() && ParseHubName(config.model.path) && IsCommit(commit)) {
    base.hub_name = config.model.path;
    base.commit = commit;
  }
  std::ranges::move(SettingsOf(*job.lora), std::back_inserter(record.settings));
  record.settings.emplace_back("lora.dropout", job.lora->config.dropout);
  std::string first_values = "new";
  if (!job.lora->file.empty()) {
    WEFT_ASSIGN_OR_RETURN(const FileStamp stamp, FileStamp::Of(job.lora->file));
    first_values = absl::StrCat(stamp.crc32c);
  }
  record.settings.emplace_back(kAdapterFingerprint, first_values);
  return absl::OkStatus();
}

// The result is the same however `path` was spelled, and wherever the two are moved together.
std::string RelativeToRun(const std::string& path, const RunConfig& config) {
  if (path.empty()) return "";
  const auto normal = [](const std::string& folder) {
    return (std::filesystem::path(folder) / "").lexically_normal().parent_path();
  };
  return normal(path).lexically_proximate(normal(config.output.dir));
}

std::string Change(std::string_view name, const Json& before, const Json& now) {
  return absl::StrCat(name, " was ", before.Brief(), " and is now ", now.Brief());
}

// A setting that only one side has is ignored: it comes from another version of Weft, or from
// another model type.
std::vector<std::string> ChangesBetween(const Json::Object& before, const Json::Object& now) {
  std::vector<std::string> changes;
  for (const auto& [name, value] : now) {
    const auto old = std::ranges::find(before, name, &Json::Object::value_type::first);
    if (old != before.end() && old->second.Dump() != value.Dump())
      changes.push_back(Change(name, old->second, value));
  }
  return changes;
}

// Explains a changed data fingerprint in a run that an earlier Weft began. The files themselves may
// not have changed.
std::string ExplainTokenizationChange(const RunRecord& now) {
  return absl::StrCat(
      " (if the files are unchanged, this Weft reads them otherwise than the one that began the "
      "run",
      now.data_notes.empty() ? "" : ": ", absl::StrJoin(now.data_notes, "; "),
      "; CHANGELOG.md lists every such change)");
}

// As JSON, or empty if the record lacks it.
std::string SettingOf(const RunRecord& record, std::string_view name) {
  const auto found = std::ranges::find(record.settings, name, &Json::Object::value_type::first);
  return found == record.settings.end() ? "" : found->second.Dump();
}

// A run that began before a key existed ran with that key's default.
Json::Object WithNewerKeys(const RunRecord& record) {
  Json::Object settings = record.settings;
  RunConfig defaults;
  for (const auto& [name, field] : KeysOf(defaults)) {
    if (ChangesResults(name) && SettingOf(record, name).empty())
      settings.emplace_back(name, field.get());
  }
  return settings;
}

}  // namespace

std::string RunRecord::ToText() const {
  Json json = Json::Object{{"version", kVersion}, {"from", origin}, {"base", base}};
  for (const auto& [name, counter] : kCounters) json.Set(name, this->*counter);
  if (first_position > 0) json.Set("first_position", first_position);
  json.Set("data_rules", data_rules);
  json.Set("output_dtype", output_dtype);
  json.Set("base_types", base_model.types);
  if (!base_model.checksum.empty()) json.Set("base_checksum", base_model.checksum);
  if (!base_model.commit.empty()) {
    json.Set("base_name", base_model.hub_name);
    json.Set("base_commit", base_model.commit);
  }
  json.Set("settings", settings);
  return json.Dump(2) + "\n";
}

absl::StatusOr<RunRecord> DescribeRun(const RunConfig& config, const Job& job, const Feed& data) {
  RunRecord record = {.origin = RelativeToRun(config.checkpoint.from, config),
                      .base = RelativeToRun(job.task->path(), config),
                      .steps = TotalSteps(config.train, data.size())};
  if (config.train.epochs)
    record.sequences = TotalSteps({.epochs = config.train.epochs, .batch = 1}, data.size());
  RunConfig copy = config;
  std::ranges::sort(copy.model.freeze);
  copy.moe.balance = job.model.balance_weight;  // Whether the key or config.json gave it.
  for (const auto& [name, field] : KeysOf(copy)) {
    if (ChangesResults(name)) record.settings.emplace_back(name, field.get());
  }
  record.settings.emplace_back(
      "train.dtype",
      std::string(InfoOf(PrecisionOf(job.options, *job.options.mesh).compute).long_name));
  record.settings.emplace_back(kTf32, UsesTf32(job.options, *job.options.mesh));
  record.settings.emplace_back(kDataFingerprint, data.fingerprint());
  record.settings.emplace_back(kDataSequences, data.size());  // data.overflow changes it.
  record.data_notes = data.survey().ChangeNotes();
  std::ranges::move(SettingsOf(*job.task), std::back_inserter(record.settings));
  WEFT_ASSIGN_OR_RETURN(std::string weights, job.task->WeightsFingerprint(job.model));
  record.settings.emplace_back(kWeightsFingerprint, std::move(weights));
  record.output_dtype = DtypeWord(StoredTypeFor(config.output.dtype));
  WEFT_RETURN_IF_ERROR(DescribeBaseAndAdapters(config, job, record));
  return record;
}

bool LeavesOutBase(const Job& job) {
  return job.lora && job.task->has_weights() && !job.task->shape().is_program;
}

absl::StatusOr<std::string> BaseChecksumOf(const Job& job) {
  if (!LeavesOutBase(job)) return "";
  WEFT_ASSIGN_OR_RETURN(const Initializer base, job.task->InitializerOf(job.model, 0));
  return ChecksumWeights(job.model, base, Peers(job.options.communicator));
}

bool HasAdapters(const RunRecord& record) { return !SettingOf(record, kLoraRank).empty(); }

absl::StatusOr<RunRecord> ParseRunRecord(std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  if (FieldOf(json, "version").integer() > kVersion) return InvalidArgument("is from a newer Weft");
  const Json& settings = FieldOf(json, "settings");
  const Json& origin = FieldOf(json, "from");
  if (settings.object() == nullptr || origin.string() == nullptr)
    return InvalidArgument("is not the record of a run");
  RunRecord record = {*settings.object(), *origin.string()};
  for (const auto& [name, counter] : kCounters) {
    record.*counter = FieldOf(json, name).integer().value_or(-1);
    if (record.*counter < 0) return InvalidArgument("has no count named ", name);
  }
  record.base = TextField(json, "base");
  if (const Json::Object* types = FieldOf(json, "base_types").object())
    record.base_model.types = *types;
  record.base_model.checksum = TextField(json, "base_checksum");
  record.base_model.hub_name = TextField(json, "base_name");
  record.base_model.commit = TextField(json, "base_commit");
  if (const std::string* dtype = FieldOf(json, "output_dtype").string())
    record.output_dtype = *dtype;
  record.first_position = FieldOf(json, "first_position").integer().value_or(0);
  record.data_rules = FieldOf(json, "data_rules").integer().value_or(1);
  return record;
}

absl::StatusOr<RunRecord> RecordIn(const Checkpoint& checkpoint) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, checkpoint.Attachment(run_files::kRecord));
  absl::StatusOr<RunRecord> record = ParseRunRecord(text);
  WEFT_RETURN_IF_ERROR(
      WithContext(record.status(), JoinPath(checkpoint.path(), run_files::kRecord)));
  return record;
}

std::vector<std::string> ChangesBetween(const RunRecord& before, const RunRecord& now,
                                        const RunConfig::Optim& optim) {
  std::vector<std::string> changes = ChangesBetween(WithNewerKeys(before), now.settings);
  for (std::string& change : changes) {
    if (change.starts_with(kDataFingerprint) && before.data_rules < now.data_rules)
      change += ExplainTokenizationChange(now);
  }
  // A Weft that did not record TF32 never used it.
  if (SettingOf(before, kTf32).empty() && SettingOf(now, kTf32) == "true")
    changes.push_back(Change(kTf32, false, true));
  if (HasAdapters(before) != HasAdapters(now))
    changes.emplace_back(HasAdapters(now) ? "lora.rank was 0" : "lora.rank is now 0");
  // Once there is a checkpoint, the run no longer needs the one that it came from.
  if (before.origin != now.origin && before.step == 0)
    changes.push_back(Change("checkpoint.from", before.origin, now.origin));
  if (before.step == 0) return changes;
  const std::string steps = Change("train.steps", before.steps, now.steps);
  const double old_rate = LearningRate(optim, before.step, before.steps);
  const double new_rate = LearningRate(optim, before.step, now.steps);
  if (now.steps < std::min(before.step, before.steps)) {
    changes.push_back(absl::StrCat(steps, ", but the run is at step ", before.step));
  } else if (new_rate != old_rate) {
    changes.push_back(
        absl::StrCat(steps, ", which makes the rate jump from ", old_rate, " to ", new_rate));
  }
  return changes;
}

bool ReadSameData(const RunRecord& a, const RunRecord& b) {
  const auto agree = [&](std::string_view name) {
    return SettingOf(a, name).empty() || SettingOf(a, name) == SettingOf(b, name);
  };
  return agree(kDataFingerprint) && agree(kDataSequences) && agree("train.seq_len") &&
         agree("data.shuffle") && (agree("train.seed") || SettingOf(a, "data.shuffle") == "false");
}

bool BeganWith(const RunRecord& record, std::string_view weights) {
  return SettingOf(record, kWeightsFingerprint) == Json(weights).Dump();
}

bool BeganWithAdapter(const RunRecord& record, const std::string& file) {
  const absl::StatusOr<FileStamp> stamp = FileStamp::Of(file);
  return stamp.ok() &&
         SettingOf(record, kAdapterFingerprint) == Json(absl::StrCat(stamp->crc32c)).Dump();
}

std::vector<std::string> ModelChangesSince(const Checkpoint& checkpoint, const RunRecord& record,
                                           const Job& job) {
  const TrainingTask& task = *job.task;
  Json::Object settings = SettingsOf(task);
  if (job.lora) std::ranges::move(SettingsOf(*job.lora), std::back_inserter(settings));
  std::vector<std::string> changes = ChangesBetween(record.settings, settings);
  if (auto change = task.InputChangeSince(JoinPath(checkpoint.path(), run_files::kModelFiles)))
    changes.push_back(*std::move(change));
  return changes;
}

}  // namespace weft::trainer
