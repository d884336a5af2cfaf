#include "trainer/models/program/state_dict.h"

#include "autograd/base/status.h"
#include "trainer/io/json.h"

namespace weft::trainer {

std::string StateDictText(std::span<const ProgramWeight> weights) {
  Json::Array tensors;
  for (const ProgramWeight& weight : weights) {
    if (!weight.is_in_state_dict) continue;
    tensors.emplace_back(Json::Object{
        {"name", weight.name},
        {"tied_names", Json::Array(weight.tied_names.begin(), weight.tied_names.end())},
        {"dtype", weight.dtype},
        {"shape", Json::Array(weight.shape.begin(), weight.shape.end())},
        {"is_parameter", weight.is_parameter}});
  }
  return Json(Json::Object{{"version", 1}, {"tensors", std::move(tensors)}}).Dump(1) + "\n";
}

absl::StatusOr<std::vector<ProgramWeight>> ReadStateDict(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  if (FieldOf(json, "version").integer() != 1)
    return InvalidArgument(path, ": is from a newer Weft");
  std::vector<ProgramWeight> weights;
  for (const Json& tensor : ListField(json, "tensors")) {
    ProgramWeight& weight =
        weights.emplace_back(ProgramWeight{.name = std::string(TextField(tensor, "name")),
                                           .dtype = std::string(TextField(tensor, "dtype")),
                                           .is_parameter = FlagField(tensor, "is_parameter")});
    for (const Json& name : ListField(tensor, "tied_names")) {
      if (name.string() != nullptr) weight.tied_names.push_back(*name.string());
    }
    for (const Json& extent : ListField(tensor, "shape"))
      weight.shape.push_back(extent.integer().value_or(-1));
  }
  return weights;
}

void DescribeWeights(std::span<const ProgramWeight> weights, Model& model) {
  for (const ProgramWeight& weight : weights) {
    if (!weight.is_in_state_dict) continue;
    for (const std::string& name : weight.tied_names) model.tied_names[name] = weight.name;
    if (weight.is_parameter) {
      model.weights[weight.name] = {
          .stored_shape = weight.shape,
          .stored_type = StoredTypeNamed(weight.dtype).value_or(StoredType::kFloat32),
          .is_frozen = weight.is_frozen};
    } else {
      model.buffers.push_back({weight.name, weight.shape,
                               weight.dtype == "int64"  ? StoredType::kInt64
                               : weight.dtype == "bool" ? StoredType::kBool
                                                        : StoredType::kFloat32});
    }
  }
}

}  // namespace weft::trainer
