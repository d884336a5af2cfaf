#include "trainer/models/program/weight_source.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_files.h"
#include "trainer/models/program/stored_tensor.h"

namespace weft::trainer {
namespace {

absl::StatusOr<SafetensorsReader> OpenWeightFiles(const std::string& path) {
  if (!IsFolder(path)) return SafetensorsReader::Open(path);
  for (const char* name : {model_files::kWeights, model_files::kWeightsIndex}) {
    if (PathExists(JoinPath(path, name))) return SafetensorsReader::Open(JoinPath(path, name));
  }
  return InvalidArgument(path, ": has neither ", model_files::kWeights, " nor ",
                         model_files::kWeightsIndex);
}

}  // namespace

absl::StatusOr<ProgramWeightSource> ProgramWeightSource::Open(const TorchProgram& program,
                                                              const std::string& path) {
  ProgramWeightSource source;
  source.from_program_ = program.engine_options().initializer;
  if (!path.empty()) {
    WEFT_ASSIGN_OR_RETURN(source.files_, OpenWeightFiles(path));
  }
  const std::string wrapper = source.FindWrapper(program.weights());
  // export_transformers.py stores values only for tensors that the pretrained files lack or have in
  // another shape, such as a resized head. So there a different shape is intended.
  const bool is_from_script = std::ranges::any_of(
      program.weights(), [](const ProgramWeight& weight) { return !weight.stored_name.empty(); });
  for (const ProgramWeight& weight : program.weights()) {
    const std::optional<std::string> name = source.FindInFiles(weight, wrapper);
    const bool is_resized = name && is_from_script && weight.has_values &&
                            source.files_->PlaceOf(*name)->shape != weight.shape;
    if (name && !is_resized) {
      WEFT_ASSIGN_OR_RETURN(const AnyStoredTensor tensor,
                            AnyStoredTensor::In(*source.files_, *name));
      const DType dtype = program.graph().FindInput(weight.name)->dtype();
      if (tensor.shape() != weight.shape || (IsFloat(dtype) && !source.files_->TypeOf(*name))) {
        return InvalidArgument(tensor.file(), ": ", *name, " is ", tensor.Describe(),
                               ", but the program's ", weight.name, " is ",
                               TensorType{dtype, weight.shape}.ToString());
      }
      source.name_in_files_[weight.name] = *name;
    } else if (!weight.has_values) {
      return InvalidArgument(
          "the program was saved without the values of ", weight.name,
          !weight.is_in_state_dict ? ", which no state_dict holds; export it with real buffers"
          : path.empty()           ? "; name the folder or hub model that has them as model.weights"
                                   : ", and " + path + " has no such tensor");
    } else if (weight.is_parameter && !path.empty()) {
      source.kept_from_program_.push_back(weight.name);
    }
  }
  if (!path.empty() && source.name_in_files_.empty())
    return InvalidArgument(path, ": has none of the program's weights");
  return source;
}

std::optional<std::string> ProgramWeightSource::FindInFiles(const ProgramWeight& weight,
                                                            std::string_view wrapper) const {
  if (!files_ || !weight.is_in_state_dict) return std::nullopt;
  std::vector<std::string_view> names = {weight.name};
  names.insert(names.end(), weight.tied_names.begin(), weight.tied_names.end());
  for (std::string_view name : names) {
    if (absl::ConsumePrefix(&name, wrapper) && files_->Contains(name)) return std::string(name);
  }
  const bool is_renamed = !weight.stored_name.empty() && files_->Contains(weight.stored_name);
  return is_renamed ? std::optional(weight.stored_name) : std::nullopt;
}

// A module that computes a loss wraps the model, so its weights' names have a prefix, such as
// "model.", that those in the files lack. This finds the prefix under which the most weights match.
std::string ProgramWeightSource::FindWrapper(std::span<const ProgramWeight> weights) const {
  std::set<std::string_view> starts = {""};
  for (const ProgramWeight& weight : weights) {
    size_t end = 0;
    for (int depth = 0; depth < 3 && (end = weight.name.find('.', end) + 1) > 0; ++depth)
      starts.insert(std::string_view(weight.name).substr(0, end));
  }
  return std::string(std::ranges::max(starts, {}, [&](std::string_view start) {
    return std::ranges::count_if(weights, [&](const ProgramWeight& weight) {
      return FindInFiles(weight, start).has_value();
    });
  }));
}

std::optional<StoredType> ProgramWeightSource::TypeInFiles(const std::string& name) const {
  const auto found = name_in_files_.find(name);
  return found == name_in_files_.end() ? std::nullopt : files_->TypeOf(found->second);
}

absl::Status ProgramWeightSource::Read(const Value& weight, const Window& window,
                                       std::span<float> values) const {
  const auto found = name_in_files_.find(weight.name());
  if (found == name_in_files_.end()) return from_program_(weight, window, values);
  if (files_->TypeOf(found->second)) return files_->Read(found->second, window, values);
  WEFT_ASSIGN_OR_RETURN(const AnyStoredTensor tensor, AnyStoredTensor::In(*files_, found->second));
  absl::Status status;
  ForEachSharedRun(Window::Whole(weight.shape()), window,
                   [&](int64_t from, int64_t to, int64_t length) {
                     status.Update(tensor.Read(from, values.subspan(to, length)));
                   });
  return status;
}

}  // namespace weft::trainer
