// Expected answers of sharding rules, in the form that Paddle's and PyTorch's tests give them.
// docs/sharding.md describes the file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/base/types.h"

namespace weft::sharding {

// For each tensor axis, the mesh axis that splits it, or -1. Absent: unknown, or not checked.
using Mapping = std::optional<Shape>;

struct CaseTensor {
  Shape shape;
  Mapping mapping;
  std::optional<Shape> partial;  // Mesh axes.
};

struct RuleCase {
  std::string op;
  // A number or flag is a list of one. Attributes of other types play no part in sharding.
  std::map<std::string, Shape, std::less<>> attributes;
  Shape mesh;
  bool reverse = false;
  std::vector<CaseTensor> inputs;
  std::vector<CaseTensor> outputs;
  std::vector<Mapping> expected_inputs;
  std::vector<CaseTensor> expected_outputs;
  std::optional<std::string> expected_error;

  // The first of `names` that is given, or else `fallback`.
  Shape List(std::initializer_list<std::string_view> names, const Shape& fallback = {}) const;
  int64_t Number(std::initializer_list<std::string_view> names, int64_t fallback) const;
};

absl::StatusOr<std::vector<RuleCase>> ParseRuleCases(std::string_view json);

}  // namespace weft::sharding
