#include "trainer/models/weights.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "autograd/base/status.h"
#include "trainer/io/checksum.h"

namespace weft::trainer {
namespace {

void Draw(const WeightInfo& info, uint64_t seed, const Value& parameter, const Window& window,
          std::span<float> values) {
  if (info.stddev == 0) {
    std::ranges::fill(values, info.mean);
    return;
  }
  FillNormal(seed, info.stddev, parameter, window, values);
  if (!info.zero_row) return;
  const Window row = {{*info.zero_row, 0}, {1, parameter.shape()[1]}};
  ForEachSharedRun(window, row, [&](int64_t at, int64_t, int64_t length) {
    std::ranges::fill(values.subspan(at, length), 0.0F);
  });
}

}  // namespace

std::vector<NamedShape> StoredTensors(const Model& model) {
  std::vector<NamedShape> tensors;
  for (const auto& [name, info] : model.weights) {
    if (info.is_in_source()) tensors.push_back({name, info.stored_shape, info.stored_type});
  }
  return tensors;
}

StoredType CommonestType(std::span<const NamedShape> tensors) {
  std::map<StoredType, int64_t> elements = {{StoredType::kFloat32, 0}};
  for (const NamedShape& tensor : tensors) elements[tensor.type] += NumElements(tensor.shape);
  return std::ranges::max_element(elements, {}, [](const auto& each) { return each.second; })
      ->first;
}

void NoteHowStored(const ModelFolder& folder, bool random, Model& model) {
  const ModelConfig& config = folder.config();
  if (config.tied_embeddings)
    model.weights.at(config.names.embedding + ".weight").tied_head = config.names.head + ".weight";
  if (random) return;
  for (auto& [name, info] : model.weights) info.stored_type = folder.TypeOf(name);
}

absl::StatusOr<Initializer> WeightInitializer(const Model& model, const ModelFolder& folder,
                                              uint64_t seed) {
  if (!folder.has_weights()) {
    return [&model, seed](const Value& parameter, const Window& window, std::span<float> values) {
      Draw(model.weights.at(parameter.name()), seed, parameter, window, values);
      return absl::OkStatus();
    };
  }
  for (const NamedShape& tensor : StoredTensors(model))
    WEFT_RETURN_IF_ERROR(folder.CheckTensor(tensor.name, tensor.shape));
  return [&folder](const Value& parameter, const Window& window, std::span<float> values) {
    return folder.ReadTensor(parameter.name(), window, values, parameter.shape());
  };
}

// A checksum of the first and last values of each tensor.
absl::StatusOr<std::string> FingerprintWeights(const Model& model, const ModelFolder& folder) {
  if (!folder.has_weights()) return "random";
  absl::crc32c_t crc{0};
  for (const auto& [name, shape, type] : StoredTensors(model)) {
    const int64_t size = NumElements(shape);
    std::vector<float> values(std::min<int64_t>(size, 256));
    for (const int64_t first : {int64_t{0}, size - std::ssize(values)}) {
      WEFT_RETURN_IF_ERROR(
          folder.ReadTensor(name, {{first}, {std::ssize(values)}}, values, Shape{size}));
      crc = absl::ExtendCrc32c(
          crc, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    }
  }
  return absl::StrCat(absl::Hex(static_cast<uint32_t>(crc), absl::kZeroPad8));
}

absl::StatusOr<std::string> ChecksumWeights(const Model& model, const Initializer& values,
                                            const Peers& peers) {
  const std::vector<NamedShape> tensors = StoredTensors(model);
  // The tensors' checksums are added, so the total does not depend on who read which.
  const auto sum_of_share = [&]() -> absl::StatusOr<std::string> {
    uint64_t sum = 0;
    std::vector<float> floats;
    for (size_t i = peers.index(); i < tensors.size(); i += peers.size()) {
      const Value& weight = *model.graph->FindInput(tensors[i].name);
      absl::crc32c_t crc{0};
      for (const Window& rows : InRuns(Window::Whole(weight.shape()))) {
        floats.resize(rows.size());
        WEFT_RETURN_IF_ERROR(values(weight, rows, floats));
        crc = ExtendChecksum(
            crc, {reinterpret_cast<const char*>(floats.data()), std::span(floats).size_bytes()});
      }
      sum += (2 * i + 1) * static_cast<uint32_t>(crc);
    }
    return absl::StrCat(sum);
  };
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> sums, peers.Exchange(sum_of_share()));
  uint64_t total = 0;
  for (const std::string& sum : sums) total += std::stoull(sum);
  return absl::StrCat(absl::Hex(total));
}

absl::StatusOr<ParameterFilter> MatchWeights(const Model& model,
                                             std::span<const std::string> globs) {
  std::set<std::string> matched;
  for (const std::string& glob : globs) {
    bool matches_any = false;
    for (const auto& [name, info] : model.weights) {
      if (fnmatch(glob.c_str(), name.c_str(), 0) != 0) continue;
      matched.insert(name);
      matches_any = true;
    }
    if (!matches_any) {
      return InvalidArgument("\"", glob, "\" matches no parameter; they have names such as \"",
                             std::next(model.weights.begin(), std::ssize(model.weights) / 2)->first,
                             "\"");
    }
  }
  return [matched = std::move(matched)](const Value& parameter) {
    return matched.contains(parameter.name());
  };
}

ParameterFilter Matrices(const Model& model) {
  return [&model](const Value& parameter) {
    return model.weights.at(parameter.name()).stored_shape.size() >= 2;
  };
}

std::function<FrozenStorage(const Value&)> FrozenStorageOf(const Model& model,
                                                           const Manifest& start) {
  const bool is_whole = std::ranges::all_of(StoredTensors(model), [&](const NamedShape& tensor) {
    return start.tensors.contains(tensor.name);
  });
  std::map<std::string, FrozenStorage> storage;
  for (const auto& [name, info] : model.weights) {
    auto saved = start.tensors.find(name);
    // A head that LoRA unties starts as the checkpoint's embedding.
    if (saved == start.tensors.end() && is_whole) saved = start.tensors.find(info.copy_of);
    const bool is_narrow = saved != start.tensors.end() ? saved->second.type.dtype == DType::kBF16
                                                        : info.stored_type == StoredType::kBfloat16;
    storage[name] = is_narrow ? FrozenStorage::kBFloat16 : FrozenStorage::kRoundable;
    // Vectors are tiny, and norms read theirs in float32. An adapter may have its own values.
    if (info.stored_shape.size() < 2 || info.lora_trains == true)
      storage[name] = FrozenStorage::kFloat32;
  }
  return [storage = std::move(storage)](const Value& weight) { return storage.at(weight.name()); };
}

}  // namespace weft::trainer
