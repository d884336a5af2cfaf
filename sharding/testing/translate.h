#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "sharding/testing/case.h"

namespace weft::sharding {

// The case's op in Weft's own, with the case's inputs and outputs in order. Extents that do not fit
// the op, as some cases have, are adjusted until they do.
absl::StatusOr<std::unique_ptr<Graph>> Translate(const RuleCase& rule_case);

}  // namespace weft::sharding
