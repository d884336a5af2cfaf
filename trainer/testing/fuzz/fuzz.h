// What every fuzz target shares.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace weft::trainer {

// Registers `fuzz`, which parses its input and CHECKs what must hold of the result. `name` is that
// of its folder of seeds.
struct FuzzTarget {
  FuzzTarget(std::string_view name, absl::Status (*fuzz)(std::string_view input));
};

// Runs a target, which may fail only as bad input.
absl::Status RunFuzzCase(std::string_view target, std::string_view input);

// Writes a file in a folder that is removed at exit, and returns its path.
std::string FuzzFile(std::string_view name, std::string_view contents);

}  // namespace weft::trainer
