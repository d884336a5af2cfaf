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

// Opens only the tensors of the experts in `window`.
absl::Status ReadExperts(const ModelFolder& folder, const std::vector<NamedShape>& experts,
                         const Window& window, std::span<float> values) {
  const Window of_each = {{window.offset[1], window.offset[2]}, {window.shape[1], window.shape[2]}};
  for (int64_t i = 0; i < window.shape[0]; ++i) {
    const NamedShape& expert = experts[window.offset[0] + i];
    WEFT_RETURN_IF_ERROR(folder.ReadTensor(
        expert.name, of_each, values.subspan(i * of_each.size(), of_each.size()), expert.shape));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<NamedShape> StoredTensorsOf(const std::string& name, const WeightInfo& info) {
  const Shape& shape = info.stored_shape;
  if (!info.stacks_experts) return {{name, shape, info.stored_type}};
  const size_t matrix = name.rfind('.', name.rfind('.') - 1);
  std::vector<NamedShape> tensors;
  tensors.reserve(shape[0]);
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    tensors.push_back({absl::StrCat(name.substr(0, matrix), ".", expert, name.substr(matrix)),
                       {shape[1], shape[2]},
                       info.stored_type});
  }
  return tensors;
}

std::vector<NamedShape> StoredTensors(const Model& model) {
  std::vector<NamedShape> tensors;
  for (const auto& [name, info] : model.weights) {
    if (info.is_in_source())
      std::ranges::move(StoredTensorsOf(name, info), std::back_inserter(tensors));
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
  for (auto& [name, info] : model.weights) {
    std::set<StoredType> types;
    for (const NamedShape& tensor : StoredTensorsOf(name, info))
      types.insert(folder.TypeOf(tensor.name));
    info.stored_type = types.size() == 1 ? *types.begin() : StoredType::kFloat32;
  }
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
  return [&model, &folder](const Value& parameter, const Window& window, std::span<float> values) {
    if (const WeightInfo& info = model.weights.at(parameter.name()); info.stacks_experts)
      return ReadExperts(folder, StoredTensorsOf(parameter.name(), info), window, values);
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
  std::vector<const Value*> weights;
  for (const auto& [name, info] : model.weights) {
    if (info.is_in_source()) weights.push_back(model.graph->FindInput(name));
  }
  // The weights' checksums are added, so the total does not depend on who read which.
  const auto sum_of_share = [&]() -> absl::StatusOr<std::string> {
    uint64_t sum = 0;
    std::vector<float> floats;
    for (size_t i = peers.index(); i < weights.size(); i += peers.size()) {
      const Value& weight = *weights[i];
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
  std::set<std::string_view> idle(globs.begin(), globs.end());
  const auto is_matched = [&](const NamedShape& tensor) {
    bool by_any = false;
    for (const std::string& glob : globs) {
      if (fnmatch(glob.c_str(), tensor.name.c_str(), 0) != 0) continue;
      idle.erase(glob);
      by_any = true;
    }
    return by_any;
  };
  for (const auto& [name, info] : model.weights) {
    const std::vector<NamedShape> tensors = StoredTensorsOf(name, info);
    const int64_t count = std::ranges::count_if(tensors, is_matched);
    if (count == std::ssize(tensors) || is_matched({name})) {
      matched.insert(name);
    } else if (count > 0) {
      return InvalidArgument("matches ", std::ranges::find_if(tensors, is_matched)->name,
                             " but not ", std::ranges::find_if_not(tensors, is_matched)->name,
                             "; a layer's experts are one parameter, so name all of them");
    }
  }
  if (!idle.empty()) {
    const auto& [name, info] = *std::next(model.weights.begin(), std::ssize(model.weights) / 2);
    return InvalidArgument("\"", *idle.begin(),
                           "\" matches no parameter; they have names such as \"",
                           StoredTensorsOf(name, info)[0].name, "\"");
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
  std::map<std::string, FrozenStorage> storage;
  for (const auto& [name, info] : model.weights) {
    auto saved = start.tensors.find(name);
    // A head that LoRA unties starts as the checkpoint's embedding.
    if (saved == start.tensors.end()) saved = start.tensors.find(info.copy_of);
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
