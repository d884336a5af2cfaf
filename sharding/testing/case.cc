#include "sharding/testing/case.h"

#include "autograd/base/status.h"
#include "nlohmann/json.hpp"

namespace weft::sharding {
namespace {

using Json = nlohmann::json;

const Json& Member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

Shape ToShape(const Json& list) {
  const auto numbers = list.get<std::vector<int64_t>>();
  return {numbers.begin(), numbers.end()};
}

Mapping ToMapping(const Json& list) { return list.is_null() ? Mapping() : ToShape(list); }

std::vector<CaseTensor> ToTensors(const Json& list) {
  std::vector<CaseTensor> tensors;
  for (const Json& tensor : list) {
    tensors.push_back({ToMapping(Member(tensor, "shape")).value_or(Shape()),
                       ToMapping(Member(tensor, "dims_mapping")),
                       ToMapping(Member(tensor, "partial"))});
  }
  return tensors;
}

RuleCase ToCase(const Json& json) {
  RuleCase parsed = {.op = json.at("op").get<std::string>(),
                     .mesh = ToShape(json.at("mesh")),
                     .reverse = Member(json, "direction") == "reverse",
                     .inputs = ToTensors(json.at("inputs")),
                     .outputs = ToTensors(Member(json, "outputs")),
                     .expected_outputs = ToTensors(Member(json, "expect_outputs"))};
  for (const auto& [name, value] : Member(json, "attrs").items()) {
    if (value.is_array()) parsed.attributes[name] = ToShape(value);
    if (value.is_number_integer()) parsed.attributes[name] = {value.get<int64_t>()};
    if (value.is_boolean()) parsed.attributes[name] = {value.get<bool>() ? 1 : 0};
  }
  for (const Json& mapping : Member(json, "expect_inputs"))
    parsed.expected_inputs.push_back(ToMapping(mapping));
  if (const Json& error = Member(json, "expect_error"); !error.is_null() && error != false) {
    parsed.expected_error = error.is_string() ? error.get<std::string>() : "refused";
  }
  return parsed;
}

}  // namespace

Shape RuleCase::List(std::initializer_list<std::string_view> names, const Shape& fallback) const {
  for (const std::string_view name : names) {
    if (const auto found = attributes.find(name); found != attributes.end()) return found->second;
  }
  return fallback;
}

int64_t RuleCase::Number(std::initializer_list<std::string_view> names, int64_t fallback) const {
  const Shape list = List(names);
  return list.empty() ? fallback : list[0];
}

absl::StatusOr<std::vector<RuleCase>> ParseRuleCases(std::string_view json) {
  std::vector<RuleCase> cases;
  std::string place;
  try {
    const Json list = Json::parse(json);
    if (!list.is_array() || list.empty()) return InvalidArgument("expected a list of cases");
    for (const Json& entry : list) {
      place = absl::StrCat("case ", cases.size() + 1, ": ");
      cases.push_back(ToCase(entry));
    }
  } catch (const Json::exception& error) {
    return InvalidArgument(place, error.what());
  }
  return cases;
}

}  // namespace weft::sharding
