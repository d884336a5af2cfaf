#include "trainer/models/folder/model_export.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "autograd/base/status.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/models/folder/export_mark.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer {
namespace {

namespace names = model_files;

constexpr const char* kGenerationConfig = "generation_config.json";
constexpr std::array kWeightFiles = {names::kWeights, names::kWeightsIndex,
                                     "model-*-of-*.safetensors"};

// Without the file, `transformers` takes the special tokens from config.json.
absl::StatusOr<Json> GenerationSettings(const ModelFolder& model) {
  const std::string path = JoinPath(model.path(), kGenerationConfig);
  if (PathExists(path)) return ReadJsonObject(path);
  Json settings = Json::Object();
  for (const char* name : {"bos_token_id", "pad_token_id"}) {
    if (const Json* id = model.config_json().Find(name)) settings.Set(name, *id);
  }
  return settings;
}

absl::Status AddStopTokens(const ModelFolder& source, const std::set<int32_t>& tokens,
                           ModelFiles& files) {
  if (tokens.empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const std::vector<int32_t> known, StopTokensOf(source));
  Json::Array all(known.begin(), known.end());
  for (const int32_t token : tokens) {
    if (std::ranges::count(known, token) == 0) all.emplace_back(token);
  }
  WEFT_ASSIGN_OR_RETURN(Json settings, GenerationSettings(source));
  // A generation_config.json without the field would never stop.
  const bool is_silent = files.contains(kGenerationConfig) && !settings.Find("eos_token_id");
  if (all.size() == known.size() && !is_silent) return absl::OkStatus();
  settings.Set("eos_token_id", all);
  // If this field stayed, `transformers` might put config.json's values back.
  if (settings.Find("_from_model_config") != nullptr) settings.Set("_from_model_config", false);
  files[kGenerationConfig] = settings.Dump(2) + "\n";
  return absl::OkStatus();
}

absl::Status WriteWeights(const std::string& path, std::span<const NamedShape> tensors,
                          TensorSource values) {
  WEFT_ASSIGN_OR_RETURN(SafetensorsWriter writer, SafetensorsWriter::Create(path, tensors));
  for (const NamedShape& tensor : tensors) {
    for (int64_t first = 0; first < NumElements(tensor.shape);) {
      WEFT_ASSIGN_OR_RETURN(const std::vector<float> floats, values(tensor, first));
      if (floats.empty())
        return InvalidArgument("tensor ", tensor.name, " ends after ", first, " values");
      WEFT_RETURN_IF_ERROR(writer.Append(floats));
      first += std::ssize(floats);
    }
    if (NumElements(tensor.shape) == 0) WEFT_RETURN_IF_ERROR(writer.Append({}));
  }
  return writer.Commit();
}

// Fills each shard in turn with as many tensors as fit.
std::vector<std::span<const NamedShape>> Shards(std::span<const NamedShape> tensors,
                                                int64_t max_bytes) {
  std::vector<std::span<const NamedShape>> shards;
  size_t first = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); bytes += tensors[i++].bytes()) {
    if (i == first || bytes + tensors[i].bytes() <= max_bytes) continue;
    shards.push_back(tensors.subspan(first, i - first));
    first = i;
    bytes = 0;
  }
  shards.push_back(tensors.subspan(first));
  return shards;
}

// Returns the names of the files. An index comes last.
absl::StatusOr<std::vector<std::string>> WriteShards(const std::string& folder,
                                                     const ExportTarget& target,
                                                     std::span<const NamedShape> tensors,
                                                     TensorSource values) {
  const auto shards = Shards(tensors, target.max_shard_bytes);
  if (target.is_adapter || shards.size() == 1) {
    const std::string name = target.is_adapter ? names::kAdapterWeights : names::kWeights;
    WEFT_RETURN_IF_ERROR(WriteWeights(JoinPath(folder, name), tensors, values));
    return std::vector{name};
  }
  std::vector<std::string> files;
  Json::Object weight_map;
  int64_t parameters = 0;
  int64_t bytes = 0;
  for (const std::span<const NamedShape> shard : shards) {
    files.push_back(
        absl::StrFormat("model-%05d-of-%05d.safetensors", files.size() + 1, shards.size()));
    WEFT_RETURN_IF_ERROR(WriteWeights(JoinPath(folder, files.back()), shard, values));
    for (const NamedShape& tensor : shard) {
      weight_map.emplace_back(tensor.name, files.back());
      parameters += NumElements(tensor.shape);
      bytes += tensor.bytes();
    }
  }
  const Json index = Json::Object{
      {"metadata", Json::Object{{"total_parameters", parameters}, {"total_size", bytes}}},
      {"weight_map", std::move(weight_map)}};
  WEFT_RETURN_IF_ERROR(WriteFile(JoinPath(folder, names::kWeightsIndex), index.Dump(2) + "\n"));
  files.emplace_back(names::kWeightsIndex);
  return files;
}

absl::Status CreateFolderOf(const std::string& path) {
  return CreateFolder(std::string(FolderOf(path)));
}

// Moves the files one by one, since the folder may hold other things, or be a link or mount point.
absl::Status ReplaceModel(const std::string& staging, std::span<const std::string> new_names,
                          const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> old_names, ModelOrAdapterFileNames(folder));
  const std::optional<ExportMark> old_mark = ExportMark::In(folder);
  for (const std::string& name : new_names) {
    WEFT_RETURN_IF_ERROR(CreateFolderOf(JoinPath(folder, name)));
    WEFT_RETURN_IF_ERROR(Rename(JoinPath(staging, name), JoinPath(folder, name)));
  }
  for (const std::string& name : old_names) {
    const bool was_added = old_mark && !old_mark->files.contains(name);
    if (!was_added && std::ranges::count(new_names, name) == 0)
      WEFT_RETURN_IF_ERROR(RemovePath(JoinPath(folder, name)));
  }
  return Rename(JoinPath(staging, run_files::kExportMark),
                JoinPath(folder, run_files::kExportMark));
}

}  // namespace

absl::StatusOr<ModelFiles> ExportedFiles(const ModelFolder& source,
                                         const LearnedSettings& learned) {
  ModelFiles files;
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> all, ModelFileNames(source.path()));
  for (const std::string& name : all) {
    if (names::MatchesAny(name, kWeightFiles)) continue;
    WEFT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(JoinPath(source.path(), name)));
    WEFT_ASSIGN_OR_RETURN(files[name], file.Read(0, file.size()));
  }
  Json config = source.config_json();
  config.Set("dtype", "float32");
  if (config.Find("torch_dtype") != nullptr) config.Set("torch_dtype", "float32");
  if (learned.reads_bytes && source.config().vocab_size > kLargestByteVocabulary)
    config.Set(kByteTokensField, true);
  files[names::kConfig] = config.Dump(2) + "\n";
  WEFT_RETURN_IF_ERROR(AddStopTokens(source, learned.stop_tokens, files));
  return files;
}

absl::StatusOr<std::vector<int32_t>> StopTokensOf(const ModelFolder& model,
                                                  const std::string& adapter) {
  const std::string newer = JoinPath(adapter, kGenerationConfig);
  WEFT_ASSIGN_OR_RETURN(const Json settings, !adapter.empty() && PathExists(newer)
                                                 ? ReadJsonObject(newer)
                                                 : GenerationSettings(model));
  const Json* given = settings.Find("eos_token_id");
  if (given == nullptr || given->is_null()) return model.config().eos_tokens;
  std::vector<int32_t> tokens;
  for (const Json& token : given->array() != nullptr ? *given->array() : Json::Array{*given}) {
    const int64_t id = token.integer().value_or(-1);
    if (id >= 0 && id < model.config().vocab_size) tokens.push_back(static_cast<int32_t>(id));
  }
  return tokens;
}

absl::StatusOr<std::vector<std::string>> ModelFileNames(const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> all, ListFolder(folder));
  std::vector<std::string> found;
  for (const std::string& name : all) {
    if (name == names::kMoreChatTemplates && IsFolder(JoinPath(folder, name))) {
      WEFT_ASSIGN_OR_RETURN(const auto templates, ListFolder(JoinPath(folder, name)));
      for (const std::string& inner : templates) {
        if (ExtensionOf(inner) == ".jinja") found.push_back(JoinPath(name, inner));
      }
    } else if (name == names::kConfig || names::MatchesAny(name, kWeightFiles) ||
               names::MatchesAny(name, names::kVocabularies) ||
               names::MatchesAny(name, names::kSettings)) {
      found.push_back(name);
    }
  }
  return found;
}

absl::StatusOr<std::vector<std::string>> ModelOrAdapterFileNames(const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(std::vector<std::string> found, ModelFileNames(folder));
  for (const char* name : {names::kAdapterConfig, names::kAdapterWeights}) {
    if (PathExists(JoinPath(folder, name))) found.emplace_back(name);
  }
  return found;
}

std::vector<std::string> ModelPaths(const std::string& folder) {
  std::vector<std::string> paths = {folder, JoinPath(folder, run_files::kExportMark)};
  for (const std::string& name : ModelFileNames(folder).value_or(std::vector<std::string>()))
    paths.push_back(JoinPath(folder, name));
  return paths;
}

std::string_view DtypeWord(std::optional<StoredType> dtype) {
  return dtype ? NameOf(*dtype) : "source";
}

absl::Status WriteModelFolder(const ModelFiles& files, const ExportTarget& target,
                              std::span<const NamedShape> tensors, TensorSource values) {
  std::string folder = target.path;
  while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  if (folder.empty()) return InvalidArgument("the path of the model folder to write is empty");
  const bool exists = PathExists(folder);
  if (exists && !IsFolder(folder)) return InvalidArgument(folder, ": is a file, not a folder");
  const std::string staging = PartialPath(exists ? JoinPath(folder, "model") : folder);
  const absl::Cleanup remove_staging = [&] { RemovePath(staging).IgnoreError(); };

  WEFT_RETURN_IF_ERROR(CreateFolder(staging));
  WEFT_ASSIGN_OR_RETURN(std::vector<std::string> written,
                        WriteShards(staging, target, tensors, values));
  for (const auto& [name, contents] : files) {
    WEFT_RETURN_IF_ERROR(CreateFolderOf(JoinPath(staging, name)));
    WEFT_RETURN_IF_ERROR(WriteFile(JoinPath(staging, name), contents));
    written.push_back(name);
  }
  WEFT_RETURN_IF_ERROR(WriteExportMark(staging, written, target.step, DtypeWord(target.dtype)));
  return exists ? ReplaceModel(staging, written, folder) : Rename(staging, folder);
}

}  // namespace weft::trainer
