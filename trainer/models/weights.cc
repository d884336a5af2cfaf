#include "trainer/models/weights.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "autograd/base/status.h"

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

// The next few rows from element `first` on. Exporting reads this much at a time, to save memory.
Window RowsFrom(const Model& model, std::string_view name, int64_t first) {
  constexpr int64_t kValuesAtOnce = 1 << 20;
  Window rows = Window::Whole(model.graph->FindInput(name)->shape());
  const int64_t row_size = rows.size() / rows.shape[0];
  rows.offset[0] = first / row_size;
  rows.shape[0] = std::min(rows.shape[0] - rows.offset[0], CeilDiv(kValuesAtOnce, row_size));
  return rows;
}

}  // namespace

std::vector<NamedShape> StoredTensors(const Model& model) {
  std::vector<NamedShape> tensors;
  tensors.reserve(model.weights.size());
  for (const auto& [name, info] : model.weights) tensors.push_back({name, info.stored_shape});
  return tensors;
}

absl::StatusOr<Initializer> WeightInitializer(const Model& model, const ModelFolder& folder,
                                              uint64_t seed) {
  if (!folder.has_weights()) {
    return [&model, seed](const Value& parameter, const Window& window, std::span<float> values) {
      Draw(model.weights.at(parameter.name()), seed, parameter, window, values);
      return absl::OkStatus();
    };
  }
  for (const auto& [name, info] : model.weights)
    WEFT_RETURN_IF_ERROR(folder.CheckTensor(name, info.stored_shape));
  return [&folder](const Value& parameter, const Window& window, std::span<float> values) {
    return folder.ReadTensor(parameter.name(), window, values, parameter.shape());
  };
}

// A checksum of the first and last values of each tensor.
absl::StatusOr<std::string> FingerprintWeights(const Model& model, const ModelFolder& folder) {
  if (!folder.has_weights()) return "random";
  absl::crc32c_t crc{0};
  for (const auto& [name, info] : model.weights) {
    const int64_t size = NumElements(info.stored_shape);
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

absl::Status ExportWeights(const Model& model, Engine& engine, const ModelFiles& files,
                           const ExportTarget& target, bool writes) {
  const std::vector<NamedShape> tensors = StoredTensors(model);
  const auto read = [&](const NamedShape& tensor,
                        int64_t first) -> absl::StatusOr<std::vector<float>> {
    WEFT_ASSIGN_OR_RETURN(HostTensor part,
                          engine.Read(tensor.name, RowsFrom(model, tensor.name, first)));
    return std::move(part.floats);
  };
  if (writes) return WriteModelFolder(files, target, tensors, read);
  for (const NamedShape& tensor : tensors) {
    for (int64_t first = 0; first < NumElements(tensor.shape);) {
      WEFT_ASSIGN_OR_RETURN(const std::vector<float> floats, read(tensor, first));
      first += std::ssize(floats);
    }
  }
  return absl::OkStatus();
}

absl::Status ExportWeights(const Model& model, const Checkpoint& checkpoint,
                           const ModelFiles& files, const ExportTarget& target) {
  const auto& stored = checkpoint.manifest().tensors;
  for (const auto& [name, info] : model.weights) {
    const TensorType& type = model.graph->FindInput(name)->type();
    if (const auto found = stored.find(name); found == stored.end() || found->second.type != type)
      return InvalidArgument(checkpoint.path(), ": has no ", name, " of type ", type.ToString());
  }
  return WriteModelFolder(
      files, target, StoredTensors(model),
      [&](const NamedShape& tensor, int64_t first) -> absl::StatusOr<std::vector<float>> {
        const Window rows = RowsFrom(model, tensor.name, first);
        std::vector<float> values(rows.size());
        WEFT_RETURN_IF_ERROR(checkpoint.Read(tensor.name, rows, values.data()));
        return values;
      });
}

}  // namespace weft::trainer
