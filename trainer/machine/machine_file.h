// A machine as TOML.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/machine/machine.h"

namespace weft::trainer {

// Errors name the key, and its line if it has one.
absl::StatusOr<Machine> ParseMachine(std::string_view text);

std::string MachineToText(const Machine& machine);

}  // namespace weft::trainer
