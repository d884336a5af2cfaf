// Writes Hugging Face model folders.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/models/folder/model_folder.h"

namespace weft::trainer {

// The contents of all of a model's files but its weights, by their paths in its folder: the config,
// the tokenizer, chat templates and generation settings.
using ModelFiles = std::map<std::string, std::string>;

// What training has taught a model that its files should say.
struct LearnedSettings {
  std::set<int32_t> stop_tokens;
  bool reads_bytes = false;
};

// The files that go with weights trained from `source`.
absl::StatusOr<ModelFiles> ExportedFiles(const ModelFolder& source,
                                         const LearnedSettings& learned = {});

// The tokens at which `generate` stops: generation_config.json's, or else config.json's. The
// folder of an adapter, if one is given, may have newer ones.
absl::StatusOr<std::vector<int32_t>> StopTokensOf(const ModelFolder& model,
                                                  const std::string& adapter = "");

// The paths in `folder` of the files that make up its model, with the weights.
absl::StatusOr<std::vector<std::string>> ModelFileNames(const std::string& folder);

// Those, and the files of an adapter.
absl::StatusOr<std::vector<std::string>> ModelOrAdapterFileNames(const std::string& folder);
// The full paths of the model's files, of the folder's mark, and of the folder itself.
std::vector<std::string> ModelPaths(const std::string& folder);

// Gives one or more of a tensor's values, row-major, from number `first` on.
using TensorSource =
    absl::FunctionRef<absl::StatusOr<std::vector<float>>(const NamedShape&, int64_t first)>;

// The default of `transformers`' max_shard_size.
inline constexpr int64_t kMaxShardBytes = 50'000'000'000;

struct ExportTarget {
  std::string path;
  int64_t step = 0;  // For the folder's ExportMark.
  // Of every weight. Unset: each has the type that its source has.
  std::optional<StoredType> dtype = StoredType::kFloat32;
  // Weights that take more go into several files, with an index. A tensor is never divided.
  int64_t max_shard_bytes = kMaxShardBytes;
  // An adapter's weights are in one file, of another name.
  bool is_adapter = false;
};

// The word for an ExportTarget's `dtype` in a run file.
std::string_view DtypeWord(std::optional<StoredType> dtype);

// Writes `files`, and `tensors`, each in its type. Asks `values` for each value once, in order. A
// model that is already there is replaced, but only once the new one is complete. Files that are
// not part of a model stay, and so do files that a user added to an earlier export.
absl::Status WriteModelFolder(const ModelFiles& files, const ExportTarget& target,
                              std::span<const NamedShape> tensors, TensorSource values);

}  // namespace weft::trainer
