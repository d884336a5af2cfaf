#include "trainer/models/program/state_dict.h"

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"
#include "trainer/io/json.h"

namespace weft::trainer {
namespace {

// By weight: which of its axes the first product that reads it sums over.
std::map<std::string, Json> InputAxesIn(const Graph& graph) {
  std::map<std::string, Json> axes;
  for (const Node& node : graph.nodes()) {
    if (!node.op().product || !node.HasAttribute("contract")) continue;
    for (const int operand : {0, 1}) {
      const Value& factor = *node.operand(operand);
      if (factor.kind() != ValueKind::kParameter) continue;
      const bool first =
          operand == 0 ? node.attr<bool>("transpose_a") : !node.attr<bool>("transpose_b");
      axes.try_emplace(factor.name(),
                       Json::Object{{"count", node.attr<int64_t>("contract")}, {"first", first}});
    }
  }
  return axes;
}

ProgramWeight ListedWeight(const Json& tensor) {
  ProgramWeight weight = {.name = std::string(TextField(tensor, "name")),
                          .dtype = std::string(TextField(tensor, "dtype")),
                          .is_parameter = FlagField(tensor, "is_parameter")};
  for (const Json& name : ListField(tensor, "tied_names")) {
    if (name.string() != nullptr) weight.tied_names.push_back(*name.string());
  }
  for (const Json& extent : ListField(tensor, "shape"))
    weight.shape.push_back(extent.integer().value_or(-1));
  return weight;
}

void AddListedWeight(Builder& builder, const ProgramWeight& weight, const Json& input_axes) {
  const Tensor value = weight.is_parameter ? builder.Parameter(weight.name, F32(weight.shape))
                                           : builder.State(weight.name, F32(weight.shape));
  const int64_t count = FieldOf(input_axes, "count").integer().value_or(0);
  if (count < 1 || count > std::ssize(weight.shape)) return;
  const bool first = FlagField(input_axes, "first");
  const auto begin = first ? weight.shape.begin() : weight.shape.end() - count;
  const Tensor input = builder.Input("input of " + weight.name, F32(Shape(begin, begin + count)));
  Product(input, value, {.contract = count, .transpose_b = !first});
}

}  // namespace

std::string StateDictText(const TorchProgram& program) {
  const std::map<std::string, Json> input_axes = InputAxesIn(program.graph());
  Json::Array tensors;
  for (const ProgramWeight& weight : program.weights()) {
    if (!weight.is_in_state_dict) continue;
    Json& tensor = tensors.emplace_back(Json::Object{
        {"name", weight.name},
        {"tied_names", Json::Array(weight.tied_names.begin(), weight.tied_names.end())},
        {"dtype", weight.dtype},
        {"shape", Json::Array(weight.shape.begin(), weight.shape.end())},
        {"is_parameter", weight.is_parameter}});
    if (const auto axes = input_axes.find(weight.name); axes != input_axes.end())
      tensor.Set("input_axes", axes->second);
  }
  return Json(Json::Object{{"version", 1}, {"tensors", std::move(tensors)}}).Dump(1) + "\n";
}

absl::StatusOr<Model> ReadStateDict(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  if (FieldOf(json, "version").integer() != 1)
    return InvalidArgument(path, ": is from a newer Weft");
  Model model = {std::make_unique<Graph>()};
  Builder builder(model.graph.get());
  std::vector<ProgramWeight> weights;
  for (const Json& tensor : ListField(json, "tensors")) {
    weights.push_back(ListedWeight(tensor));
    AddListedWeight(builder, weights.back(), FieldOf(tensor, "input_axes"));
  }
  WEFT_RETURN_IF_ERROR(WithContext(builder.status(), path));
  DescribeWeights(weights, model);
  return model;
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
