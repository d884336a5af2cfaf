#include "trainer/models/folder/model_folder.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/hub/names/hub_cache_path.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/models/folder/fused_experts.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer {
namespace {

namespace files = model_files;

std::string EmbeddingName(const ModelConfig& config) { return config.names.embedding + ".weight"; }
std::string HeadName(const ModelConfig& config) { return config.names.head + ".weight"; }

// A model saved without its head, as the original GPT-2 was, lacks the first part of each name.
std::optional<std::string> FindSpelling(const SafetensorsReader& weights, const ModelConfig& config,
                                        std::string_view name) {
  if (weights.Contains(name)) return std::string(name);
  const std::string_view embedding = config.names.embedding;
  const bool shortened = absl::ConsumePrefix(&name, embedding.substr(0, embedding.find('.') + 1));
  if (shortened && weights.Contains(name)) return std::string(name);
  return std::nullopt;
}

// Nothing if the tensor is stored under its own name, or not at all.
std::optional<FusedPlace> FindFused(const SafetensorsReader& weights, const ModelConfig& config,
                                    std::string_view name) {
  std::optional<FusedPlace> place = PlaceIfFused(config, name);
  if (!place || FindSpelling(weights, config, name)) return std::nullopt;
  std::optional<std::string> stored = FindSpelling(weights, config, place->name);
  if (!stored) return std::nullopt;
  place->name = *std::move(stored);
  return place;
}

// Of two tied tensors, whichever is stored serves for both. A missing tensor keeps its name.
std::string StoredName(const SafetensorsReader& weights, const ModelConfig& config,
                       std::string_view name) {
  const std::string embedding = EmbeddingName(config);
  const std::string head = HeadName(config);
  if (config.tied_embeddings && (name == head || name == embedding))
    return FindSpelling(weights, config, embedding)
        .value_or(weights.Contains(head) ? head : embedding);
  if (const std::optional<FusedPlace> fused = FindFused(weights, config, name)) return fused->name;
  return FindSpelling(weights, config, name).value_or(std::string(name));
}

// If the two stored copies differ, `transformers` unties them. Using only one would then train a
// different model.
absl::Status CheckTiedCopiesAgree(const SafetensorsReader& weights, const ModelConfig& config,
                                  std::string_view path) {
  const std::string head = HeadName(config);
  const std::optional<std::string> embedding = FindSpelling(weights, config, EmbeddingName(config));
  if (!embedding || !weights.Contains(head)) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const Shape shape, weights.ShapeOf(*embedding));
  WEFT_ASSIGN_OR_RETURN(const Shape head_shape, weights.ShapeOf(head));
  if (shape != Shape{config.vocab_size, config.width}) return absl::OkStatus();  // For CheckTensor.
  constexpr int64_t kRows = 64;
  bool agree = shape == head_shape;
  for (int64_t row = 0; agree && row < shape[0]; row += kRows) {
    const Window window{{row, 0}, {std::min(kRows, shape[0] - row), shape[1]}};
    std::vector<float> a(window.size());
    std::vector<float> b(window.size());
    WEFT_RETURN_IF_ERROR(weights.Read(*embedding, window, a));
    WEFT_RETURN_IF_ERROR(weights.Read(head, window, b));
    agree = a == b;
  }
  if (agree) return absl::OkStatus();
  return InvalidArgument(path, ": ", head, " differs from ", *embedding, ", but ", files::kConfig,
                         " ties them; set its tie_word_embeddings to false");
}

// Recognises safetensors and torch.save's old format under any name. Its new format is a zip
// archive, as data may be too, and `transformers` saves its training arguments with it.
bool StartsAsWeights(const std::string& path) {
  if (FileNameOf(path) == "training_args.bin") return false;
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  const std::string start =
      file.ok() ? file->Read(0, std::min<int64_t>(file->size(), 10)).value_or("") : "";
  if (start.starts_with("PK\x03\x04"))
    return ExtensionOf(path) == ".bin" || ExtensionOf(path).empty();
  return start.starts_with("\x80\x02\x8A\x0A") ||
         start.ends_with(std::string_view("\0\0\0\0{\"", 6));
}

// A file of weights in `folder` or up to `depth` folders below. The outputs of runs do not count.
std::optional<std::string> FindAnyWeights(const std::string& folder, int depth) {
  std::vector<std::string> inner;
  for (const std::string& name : ListFolder(folder).value_or(std::vector<std::string>())) {
    std::string path = JoinPath(folder, name);
    if (name.starts_with('.') || name.starts_with("model.partial-")) continue;
    if (files::MatchesAny(absl::AsciiStrToLower(name), files::kOtherWeights) ||
        StartsAsWeights(path)) {
      return path;
    }
    if (depth > 0 && IsFolder(path) && !PathExists(JoinPath(path, run_files::kRecord)))
      inner.push_back(std::move(path));
  }
  for (const std::string& path : inner) {
    if (std::optional<std::string> found = FindAnyWeights(path, depth - 1)) return found;
  }
  return std::nullopt;
}

// Some trainers save the base's config.json beside an adapter.
bool HoldsOnlyAnAdapter(const std::string& folder) {
  const auto has = [&](const char* name) { return PathExists(JoinPath(folder, name)); };
  if (!has(files::kConfig)) return has(files::kAdapterConfig);
  return has(files::kAdapterWeights) && !has(files::kWeights) && !has(files::kWeightsIndex);
}

}  // namespace

absl::StatusOr<ModelFolder> ModelFolder::Open(const std::string& path, bool ignore_weights) {
  if (!PathExists(path)) return absl::NotFoundError(absl::StrCat(path, ": no such model folder"));
  if (!IsFolder(path)) {
    return InvalidArgument(path, ": is not a folder; name the folder that holds ", files::kConfig);
  }
  ModelFolder folder;
  folder.path_ = path;
  const std::string config_path = JoinPath(path, files::kConfig);
  if (HoldsOnlyAnAdapter(path)) {
    return InvalidArgument(path,
                           ": holds an adapter, not a model; name its base here, and give it ",
                           "as lora.from, or to `weft sample` as --adapter");
  }
  WEFT_ASSIGN_OR_RETURN(folder.config_json_, ReadJsonObject(config_path));
  const absl::StatusOr<ModelConfig> config = ParseModelConfig(folder.config_json_);
  WEFT_RETURN_IF_ERROR(WithContext(config.status(), config_path));
  folder.config_ = *config;
  folder.has_tokenizer_ = std::ranges::any_of(
      files::kVocabularies, [&](const char* name) { return PathExists(JoinPath(path, name)); });
  if (!ignore_weights) WEFT_RETURN_IF_ERROR(folder.OpenWeights());
  folder.headers_ = folder.weights_;
  if (ignore_weights) folder.FindTypes();
  return folder;
}

void ModelFolder::FindTypes() {
  for (const char* name : {files::kWeights, files::kWeightsIndex}) {
    if (auto reader = SafetensorsReader::Open(JoinPath(path_, name)); reader.ok()) {
      headers_ = std::make_shared<SafetensorsReader>(*std::move(reader));
      return;
    }
  }
  for (const char* field : {"torch_dtype", "dtype"}) {
    const std::optional<StoredType> type = StoredTypeNamed(TextField(config_json_, field));
    if (type && IsInHubCache(path_)) declared_type_ = *type;
  }
}

StoredType ModelFolder::TypeOf(std::string_view name) const {
  if (!headers_) return declared_type_;
  return headers_->TypeOf(StoredName(*headers_, config_, name)).value_or(StoredType::kFloat32);
}

absl::Status ModelFolder::OpenWeights() {
  for (const char* name : {files::kWeights, files::kWeightsIndex}) {
    if (const std::string path = JoinPath(path_, name); PathExists(path)) {
      WEFT_ASSIGN_OR_RETURN(SafetensorsReader reader, SafetensorsReader::Open(path));
      weights_ = std::make_shared<SafetensorsReader>(std::move(reader));
      return config_.tied_embeddings ? CheckTiedCopiesAgree(*weights_, config_, path)
                                     : absl::OkStatus();
    }
  }
  constexpr std::string_view kOrRandom = R"(, or set model.init = "random" to start without them)";
  if (const std::string parent = JoinPath(path_, "..");
      PathExists(JoinPath(parent, "manifest.json")) &&
      PathExists(JoinPath(parent, run_files::kRecord))) {
    return InvalidArgument(path_, ": is part of a checkpoint, and has none of its weights; use ",
                           "checkpoint.from or `weft export`", kOrRandom);
  }
  const std::optional<std::string> other = FindAnyWeights(path_, /*depth=*/3);
  if (!other) return absl::OkStatus();
  return InvalidArgument(*other, ": cannot load these weights: Weft reads ", files::kWeights,
                         ", or shards listed in ", files::kWeightsIndex, ", beside ",
                         files::kConfig, "; move or convert them", kOrRandom);
}

bool ModelFolder::reads_bytes() const {
  return !has_tokenizer_ && FlagField(config_json_, kByteTokensField);
}

absl::Status ModelFolder::CheckTakesText() const {
  if (!has_tokenizer_ && config_.vocab_size > kLargestByteVocabulary &&
      MayAwaitDownload(path_, files::kTokenizer)) {
    return InvalidArgument(path_, ": its tokenizer has not been downloaded, so it cannot take ",
                           "text; run `weft download` on it where there is a network");
  }
  if (has_tokenizer_ || !has_weights() || config_.vocab_size <= kLargestByteVocabulary ||
      reads_bytes()) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      path_, ": has weights for ", config_.vocab_size, " tokens but no ",
      "tokenizer.json, so it cannot take text; copy the model's tokenizer files ",
      "there, or add \"", kByteTokensField, "\": true to its ", files::kConfig,
      " if each byte is a token");
}

absl::Status ModelFolder::CheckTensor(std::string_view name, ShapeView shape) const {
  if (!weights_) return InvalidArgument(path_, ": has no weights to read ", name, " from");
  WEFT_ASSIGN_OR_RETURN(const Shape stored,
                        weights_->ShapeOf(StoredName(*weights_, config_, name)));
  Shape expected(shape.begin(), shape.end());
  const std::optional<FusedPlace> fused = FindFused(*weights_, config_, name);
  if (fused && !fused->name.ends_with(".weight")) {
    const int64_t experts = CountExperts(config_);
    expected = {experts, fused->parts / experts * shape[0], shape[1]};
    name = fused->name;
  }
  if (stored == expected) return absl::OkStatus();
  return InvalidArgument(path_, ": tensor ", name, " has shape ", ShapeToString(stored), ", but ",
                         files::kConfig, " calls for ", ShapeToString(expected));
}

std::vector<std::string> ModelFolder::UnusedTensors(std::span<const NamedShape> used) const {
  if (!weights_) return {};
  std::set<std::string> wanted;
  for (const NamedShape& tensor : used) wanted.emplace(StoredName(*weights_, config_, tensor.name));
  std::vector<std::string> unused = weights_->Names();
  std::erase_if(unused, [&](const std::string& name) {
    const auto ends_name = [&](const std::string& end) { return name.ends_with(end); };
    return wanted.contains(name) || std::ranges::any_of(config_.names.buffers, ends_name) ||
           (config_.tied_embeddings && name == HeadName(config_));
  });
  return unused;
}

absl::Status ModelFolder::ReadTensor(std::string_view name, const Window& window,
                                     std::span<float> values, std::optional<ShapeView> view) const {
  if (!weights_) return InvalidArgument(path_, ": has no weights to read ", name, " from");
  if (const std::optional<FusedPlace> fused = FindFused(*weights_, config_, name); fused && view) {
    const auto after = [](int64_t first, ShapeView rest) {
      Shape all(rest.begin(), rest.end());
      all.insert(all.begin(), first);
      return all;
    };
    return weights_->Read(fused->name, {after(fused->index, window.offset), after(1, window.shape)},
                          values, after(fused->parts, *view));
  }
  return weights_->Read(StoredName(*weights_, config_, name), window, values, view);
}

}  // namespace weft::trainer
