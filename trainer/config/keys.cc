#include "trainer/config/keys.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "autograd/gradient/optimizer_registry.h"
#include "trainer/config/spelling.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

// Upper bounds far above any real run, which keep products of sizes within 64 bits.
constexpr int64_t kMaxSteps = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxExtent = int64_t{1} << 24;
constexpr int64_t kMaxRanks = int64_t{1} << 16;

template <typename T>
Json ToJson(const T& value) {
  return value;
}

template <typename T>
Json ToJson(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// Stores `value`, if there is one.
template <typename Target, typename T>
bool Store(Target& target, const std::optional<T>& value) {
  if (value) target = T{*value};
  return value.has_value();
}

Field Flag(bool& field) {
  return {"true or false", [&field] { return Json(field); },
          [&field](const Json& json) { return Store(field, json.boolean()); }};
}

template <typename T>
Field Integer(T& field, int64_t low, int64_t high) {
  return {absl::StrCat("a whole number from ", low, " to ", high),
          [&field] { return ToJson(field); },
          [&field, low, high](const Json& json) {
            const std::optional<int64_t> value = json.integer();
            return value >= low && value <= high && Store(field, value);
          }};
}

template <typename T>
Field NonNegative(T& field) {
  return {"a number from 0 to 1e9", [&field] { return ToJson(field); },
          [&field](const Json& json) {
            const std::optional<double> value = json.number();
            return value >= 0 && value <= 1e9 && Store(field, value);
          }};
}

template <typename T>
Field Positive(T& field) {
  Field result = NonNegative(field);
  result.expected = "a number above 0, up to 1e9";
  result.set = [set = result.set](const Json& json) { return json.number() > 0 && set(json); };
  return result;
}

template <typename T>
Field Fraction(T& field) {
  Field result = NonNegative(field);
  result.expected = "a number at least 0 and below 1";
  result.set = [set = result.set](const Json& json) { return json.number() < 1 && set(json); };
  return result;
}

Field Ratio(double& field) {
  Field result = NonNegative(field);
  result.expected = "a number from 0 to 1";
  result.set = [set = result.set](const Json& json) { return json.number() <= 1 && set(json); };
  return result;
}

// A NUL character would cut the string short where the system reads it as a path.
bool IsText(const Json& json) {
  return json.string() != nullptr && json.string()->find('\0') == std::string::npos;
}

bool IsNonEmptyText(const Json& json) { return IsText(json) && !json.string()->empty(); }

Field Text(std::string& field, std::string expected, Field::Kind kind,
           bool (*accepts)(const Json&)) {
  return {std::move(expected), [&field] { return Json(field); },
          [&field, accepts](const Json& json) {
            if (accepts(json)) field = *json.string();
            return accepts(json);
          },
          kind};
}

Field NameOrPath(std::string& field, std::string_view expected) {
  return Text(field, absl::StrCat(expected, ", in quotes"), Field::Kind::kNameOrPath,
              IsNonEmptyText);
}

Field Path(std::string& field, bool (*accepts)(const Json&) = IsNonEmptyText) {
  return Text(field, "a path in quotes", Field::Kind::kPath, accepts);
}

Field List(std::vector<std::string>& field, Field::Kind kind) {
  return {.expected = "a string or a list of strings, none empty",
          .get = [&field] { return Json(Json::Array(field.begin(), field.end())); },
          .set =
              [&field](const Json& json) {
                const Json::Array items =
                    json.array() != nullptr ? *json.array() : Json::Array{json};
                if (!std::ranges::all_of(items, IsNonEmptyText)) return false;
                field.clear();
                for (const Json& item : items) field.push_back(*item.string());
                return true;
              },
          .kind = kind,
          .is_list = true};
}

Field OffloadKinds(Offload& field) {
  return {.expected = R"(a list of "optimizer", "parameters" and "activations")",
          .get =
              [&field] {
                const std::vector<std::string> kinds = KindsOf(field);
                return Json(Json::Array(kinds.begin(), kinds.end()));
              },
          .set =
              [&field](const Json& json) {
                std::vector<std::string> items;
                if (!List(items, Field::Kind::kText).set(json)) return false;
                // No kind has a comma, so a flag needs no brackets.
                const absl::StatusOr<Offload> offload = OffloadOf(absl::StrSplit(
                    absl::StrJoin(items, ","), absl::ByAnyChar(", "), absl::SkipEmpty()));
                field = offload.value_or(field);
                return offload.ok();
              },
          .kind = Field::Kind::kText,
          .is_list = true};
}

std::string OneOf(const std::vector<std::string_view>& names) {
  return absl::StrCat("one of \"", absl::StrJoin(names, "\", \""), "\"");
}

Field OptimizerName(std::string& field) {
  std::vector<std::string_view> names;
  for (const OptimizerDef* def : AllOptimizers()) names.push_back(def->name);
  return Text(field, OneOf(names), Field::Kind::kText, [](const Json& json) {
    return IsText(json) && FindOptimizer(*json.string()) != nullptr;
  });
}

// The value that the chosen optimizer will use, or else AdamW. Null if neither has such a setting.
Json SettingInUse(const RunConfig::Optim& optim, std::string_view name) {
  for (const std::string& optimizer : {optim.name, std::string("adamw")}) {
    for (const auto& [setting, value] : OptimizerNamed(optimizer, optim).settings) {
      if (setting == name && std::holds_alternative<double>(value)) return std::get<double>(value);
    }
  }
  return {};
}

Field OptimizerSetting(RunConfig::Optim& optim, const std::string& name) {
  return {"a number", [&optim, name] { return SettingInUse(optim, name); },
          [&optim, name](const Json& json) {
            return std::isfinite(json.number().value_or(NAN)) &&
                   Store(optim.settings[name], json.number());
          }};
}

Field Epsilon(RunConfig::Optim& optim) {
  Field result = OptimizerSetting(optim, "eps");
  result.expected = "a number above 0, up to 1e9";
  result.set = [set = result.set](const Json& json) {
    return json.number() > 0 && json.number() <= 1e9 && set(json);
  };
  return result;
}

Field Betas(RunConfig::Optim& optim) {
  const auto is_beta = [](const Json& json) { return json.number() >= 0 && json.number() < 1; };
  return {
      .expected = "two numbers, each at least 0 and below 1",
      .get =
          [&optim] {
            return Json(Json::Array{SettingInUse(optim, "beta1"), SettingInUse(optim, "beta2")});
          },
      .set =
          [&optim, is_beta](const Json& json) {
            const Json::Array* betas = json.array();
            return betas != nullptr && betas->size() == 2 && std::ranges::all_of(*betas, is_beta) &&
                   Store(optim.settings["beta1"], betas->front().number()) &&
                   Store(optim.settings["beta2"], betas->back().number());
          },
      .is_list = true};
}

// A key for each number that a registered optimizer takes. optim.betas gives beta1 and beta2.
void AddOptimizerKeys(RunConfig::Optim& optim, std::vector<Key>& keys) {
  for (const OptimizerDef* def : AllOptimizers()) {
    for (const auto& [name, fallback] : def->settings) {
      if (std::holds_alternative<double>(fallback) && name != "beta1" && name != "beta2" &&
          std::ranges::count(keys, "optim." + name, &Key::name) == 0) {
        keys.push_back({"optim." + name, OptimizerSetting(optim, name)});
      }
    }
  }
}

// `names` are in the order of the enumerators.
template <typename Enum>
Field Choice(Enum& field, const std::vector<std::string_view>& names) {
  return {OneOf(names), [&field, names] { return Json(names[static_cast<size_t>(field)]); },
          [&field, names](const Json& json) {
            const auto found = std::ranges::find(names, IsText(json) ? *json.string() : "");
            if (found != names.end()) field = static_cast<Enum>(found - names.begin());
            return found != names.end();
          },
          Field::Kind::kText};
}

Field PrecisionName(Precision& field) {
  Field result = Choice(field, {"auto", "float32", "bfloat16"});
  result.set = [set = result.set](const Json& json) {
    const std::string name = IsText(json) ? *json.string() : "";
    if (name == "bf16") return set("bfloat16");
    return set(name == "fp32" ? "float32" : json);
  };
  return result;
}

Field Encoding(std::string& field) {
  return Text(field, R"(a name that `iconv -l` lists, such as "windows-1252" or "utf-16le")",
              Field::Kind::kText,
              [](const Json& json) { return IsText(json) && IsEncoding(*json.string()); });
}

Field Bytes(std::optional<int64_t>& field) {
  return {R"("auto", a size such as "6GiB", or a count of bytes)",
          [&field] { return field ? Json(*field) : Json("auto"); },
          [&field](const Json& json) {
            field = ParseByteCount(json);
            return field || (IsText(json) && *json.string() == "auto");
          }};
}

// A field whose values have parts, so that `parse` has to say which part is wrong.
template <typename T>
Field Parsed(T& field, const std::function<absl::StatusOr<T>(const Json&)>& parse,
             Json (*print)(const T&)) {
  return {.get = [&field, print] { return print(field); },
          .set =
              [&field, parse](const Json& json) {
                const absl::StatusOr<T> value = parse(json);
                if (value.ok()) field = *value;
                return value.ok();
              },
          .kind = Field::Kind::kText,
          .explain = [parse](const Json& json) { return parse(json).status(); }};
}

absl::StatusOr<FieldNames> ParseFieldNames(const Json& json) {
  if (json.object() == nullptr) {
    return InvalidArgument(R"(expected a table such as { prompt = "question" }, found )",
                           json.Brief());
  }
  FieldNames names;
  for (const auto& [ours, theirs] : *json.object()) {
    if (!IsText(theirs))
      return InvalidArgument(ours, " = ", theirs.Brief(), ": expected a field's name in quotes");
    if (!theirs.string()->empty() && std::ranges::count(kMappableFields, ours) == 0) {
      return InvalidArgument(Json(ours).Brief(), " is not a field that Weft reads. Its names go ",
                             "on the left: ", absl::StrJoin(kMappableFields, ", "));
    }
    names[ours] = *theirs.string();
  }
  return names;
}

Json PrintFieldNames(const FieldNames& names) { return Json::Object(names.begin(), names.end()); }

// TOML reads a name with dots and no quotes as tables within tables.
absl::Status AddShardEntries(const Json& json, const std::string& prefix, ShardTable& table) {
  for (const auto& [name, value] : *json.object()) {
    if (value.object() != nullptr) {
      WEFT_RETURN_IF_ERROR(AddShardEntries(value, absl::StrCat(prefix, name, "."), table));
    } else if (value.integer() || value.boolean() == false) {
      table[prefix + name] = value.integer();
    } else {
      return InvalidArgument(Json(prefix + name).Brief(), " = ", value.Brief(),
                             ": expected the number of an axis, or false to keep the weight whole");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ShardTable> ParseShardTable(const Json& json) {
  if (json.object() == nullptr) {
    return InvalidArgument(R"(expected a table such as { "*.q_proj.weight" = 0 }, found )",
                           json.Brief());
  }
  ShardTable table;
  WEFT_RETURN_IF_ERROR(AddShardEntries(json, "", table));
  return table;
}

Json PrintShardTable(const ShardTable& table) {
  Json::Object entries;
  for (const auto& [glob, axis] : table) entries.emplace_back(glob, axis ? Json(*axis) : false);
  return entries;
}

// The keys that both [data] and a single entry take.
std::vector<Key> FormatKeys(DataFormat& format) {
  return {{"kind", Choice(format.kind, {"auto", "text", "rows", "tokens"})},
          {"token_type", Choice(format.token_type, {"auto", "uint16", "uint32", "int32", "int64"})},
          {"encoding", Encoding(format.encoding)},
          {"fields", Parsed<FieldNames>(format.fields, ParseFieldNames, PrintFieldNames)}};
}

absl::StatusOr<DataEntry> ParseEntry(const Json& json) {
  if (IsNonEmptyText(json)) return DataEntry(*json.string());
  if (json.Find("path") == nullptr) {
    return InvalidArgument(R"(expected a path, or a table such as { path = "a.csv", weight = 2 })",
                           ", found ", json.Brief());
  }
  DataEntry entry("");
  DataFormat format;
  std::vector<Key> keys = FormatKeys(format);
  keys.insert(keys.begin(), {{"path", Path(entry.path)}, {"weight", NonNegative(entry.weight)}});
  for (const auto& [name, value] : *json.object()) {
    const auto key = std::ranges::find(keys, name, &Key::name);
    if (key == keys.end()) {
      return InvalidArgument("unknown key ", name, "; an entry takes path, weight, kind, ",
                             "token_type, encoding and fields");
    }
    WEFT_RETURN_IF_ERROR(key->Set(value));
  }
  if (json.Find("kind") != nullptr) entry.kind = format.kind;
  if (json.Find("token_type") != nullptr) entry.token_type = format.token_type;
  if (json.Find("encoding") != nullptr) entry.encoding = format.encoding;
  if (json.Find("fields") != nullptr) entry.fields = format.fields;
  return entry;
}

Json PrintEntry(const DataEntry& entry) {
  if (entry.is_plain()) return entry.path;
  Json json = Json::Object{{"path", entry.path}};
  if (entry.weight) json.Set("weight", *entry.weight);
  DataFormat format = entry.FormatOver({});
  const std::array is_given = {entry.kind.has_value(), entry.token_type.has_value(),
                               entry.encoding.has_value(), entry.fields.has_value()};
  for (size_t i = 0; const Key& key : FormatKeys(format)) {
    if (is_given[i++]) json.Set(key.name, key.field.get());
  }
  return json;
}

Field Entries(std::vector<DataEntry>& field) {
  using List = std::vector<DataEntry>;
  const auto parse = [](const Json& json) -> absl::StatusOr<List> {
    List entries;
    for (const Json& item : json.array() != nullptr ? *json.array() : Json::Array{json}) {
      WEFT_ASSIGN_OR_RETURN(DataEntry entry, ParseEntry(item));
      entries.push_back(std::move(entry));
    }
    return entries;
  };
  Field result = Parsed<List>(field, parse, [](const List& entries) {
    Json::Array items;
    std::ranges::transform(entries, std::back_inserter(items), PrintEntry);
    return Json(items);
  });
  result.kind = Field::Kind::kPath;
  result.is_list = true;
  return result;
}

}  // namespace

absl::Status Key::Set(const Json& value) const {
  if (field.set(value)) return absl::OkStatus();
  if (field.explain) return WithContext(field.explain(value), name);
  return InvalidArgument(name, " = ", value.Brief(), ": expected ", field.expected);
}

std::vector<Key> KeysOf(RunConfig& config) {
  auto& [model, lora, data, train, optim, moe, parallel, checkpoint, eval, output, debug, engine,
         given] = config;
  std::vector<Key> keys = {
      {"model.path", Path(model.path)},
      {"model.init", Choice(model.init, {"auto", "random"})},
      {"model.freeze", List(model.freeze, Field::Kind::kText)},
      {"model.dropout", Fraction(model.dropout)},
      {"model.weights", Path(model.weights, IsText)},
      {"model.chat_template", Path(model.chat_template, IsText)},

      {"lora.rank", Integer(lora.rank, 0, kMaxRanks)},
      {"lora.alpha", NonNegative(lora.alpha)},
      {"lora.dropout", Fraction(lora.dropout)},
      {"lora.targets", List(lora.targets, Field::Kind::kText)},
      {"lora.also_train", List(lora.also_train, Field::Kind::kText)},
      {"lora.rslora", Flag(lora.rslora)},
      {"lora.from", Path(lora.from, IsText)},

      {"data.train", Entries(data.train)},
      {"data.valid", Entries(data.valid)},
      {"data.valid_fraction", Fraction(data.valid_fraction)},
      {"data.shuffle", Flag(data.shuffle)},
      {"data.pack", Flag(data.pack)},
      {"data.overflow", Choice(data.overflow, {"error", "truncate", "drop", "split"})},

      {"train.steps", Integer(train.steps, 1, kMaxSteps)},
      {"train.epochs", Positive(train.epochs)},
      {"train.max_minutes", NonNegative(train.max_minutes)},
      {"train.stop_after", Integer(train.stop_after, 0, kMaxSteps)},
      {"train.batch", Integer(train.batch, 1, kMaxExtent)},
      {"train.seq_len", Integer(train.seq_len, 1, kMaxExtent)},
      {"train.microbatches", Integer(train.microbatches, 1, kMaxRanks)},
      {"train.seed", Integer(train.seed, 0, std::numeric_limits<int64_t>::max())},
      {"train.device", Choice(engine.device, {"auto", "cpu", "cuda"})},
      {"train.dtype", PrecisionName(engine.precision)},
      {"train.tf32", Flag(engine.tf32)},
      {"train.threads", Integer(engine.threads, 0, 1024)},
      {"train.recompute", Choice(engine.recompute, {"none", "full", "auto"})},
      {"train.machine",
       NameOrPath(train.machine, "h100, h200, a100, or the path of a machine file")},
      {"train.memory_limit", Bytes(engine.memory_limit)},

      {"optim.name", OptimizerName(optim.name)},
      {"optim.lr", NonNegative(optim.lr)},
      {"optim.min_lr", NonNegative(optim.min_lr)},
      {"optim.schedule", Choice(optim.schedule, {"constant", "cosine", "linear", "wsd"})},
      {"optim.warmup_steps", Integer(optim.warmup_steps, 0, kMaxSteps)},
      {"optim.warmup_ratio", Ratio(optim.warmup_ratio)},
      {"optim.decay_steps", Integer(optim.decay_steps, 0, kMaxSteps)},
      {"optim.betas", Betas(optim)},
      {"optim.eps", Epsilon(optim)},
      {"optim.weight_decay", NonNegative(optim.weight_decay)},
      {"optim.clip_norm", NonNegative(optim.clip_norm)},
      {"optim.skip_non_finite", Flag(optim.skip_non_finite)},
      {"optim.max_skipped_steps", Integer(optim.max_skipped_steps, 0, kMaxSteps)},

      {"moe.balance", NonNegative(moe.balance)},

      {"parallel.dp", Integer(parallel.dp, 1, kMaxRanks)},
      {"parallel.tp", Integer(parallel.tp, 1, kMaxRanks)},
      {"parallel.cp", Integer(parallel.cp, 1, kMaxRanks)},
      {"parallel.cp_exchange", Choice(engine.cp_exchange, {"auto", "gather", "ring"})},
      {"parallel.pp", Integer(parallel.pp, 1, kMaxRanks)},
      {"parallel.ep", Integer(parallel.ep, 1, kMaxRanks)},
      {"parallel.sequence_parallel", Flag(parallel.sequence_parallel)},
      {"parallel.shard", Parsed<ShardTable>(parallel.shard, ParseShardTable, PrintShardTable)},
      {"parallel.zero", Integer(engine.zero, 0, 3)},
      {"parallel.zero_group", Integer(engine.zero_group, 0, kMaxRanks)},
      {"parallel.offload", OffloadKinds(engine.offload)},
      {"parallel.schedule",
       NameOrPath(parallel.schedule, "a schedule's name, or the path of a .csv file")},
      {"parallel.chunks", Integer(parallel.chunks, 1, kMaxRanks)},
      {"parallel.overlap", Choice(engine.overlap, {"none", "step", "full"})},
      {"parallel.auto_ranks", Integer(parallel.auto_ranks, 0, kMaxRanks)},
      {"parallel.processes", Flag(parallel.processes)},
      {"parallel.timeout_s", Positive(parallel.timeout_s)},

      {"checkpoint.every", Integer(checkpoint.every, 0, kMaxSteps)},
      {"checkpoint.every_minutes", NonNegative(checkpoint.every_minutes)},
      {"checkpoint.keep", Integer(checkpoint.keep, 1, kMaxSteps)},
      {"checkpoint.keep_every", Integer(checkpoint.keep_every, 0, kMaxSteps)},
      {"checkpoint.keep_best", Flag(checkpoint.keep_best)},
      {"checkpoint.from", Path(checkpoint.from, IsText)},

      {"eval.every", Integer(eval.every, 0, kMaxSteps)},
      {"eval.max_batches", Integer(eval.max_batches, 0, kMaxSteps)},

      {"output.dir", Path(output.dir)},
      {"output.dtype", Choice(output.dtype, {"float32", "bfloat16", "float16", "source"})},
      {"output.trace", Flag(output.trace)},

      {"debug.link_mb_per_s", NonNegative(debug.link_mb_per_s)},
  };
  for (Key& key : FormatKeys(data.format))
    keys.push_back({"data." + key.name, std::move(key.field)});
  AddOptimizerKeys(optim, keys);
  return keys;
}

}  // namespace weft::trainer
