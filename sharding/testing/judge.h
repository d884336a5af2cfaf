#pragma once

#include <cstdint>
#include <string>

#include "sharding/testing/case.h"

namespace weft::sharding {

struct Verdict {
  enum Kind : uint8_t {
    kAgrees,
    kDiffersButRight,  // The interpreter has checked Weft's own answer.
    kFails,
  };

  Kind kind;
  std::string detail;  // Empty if it agrees.
};

Verdict Judge(const RuleCase& rule_case);

}  // namespace weft::sharding
