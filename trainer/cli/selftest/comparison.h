// Holds the steps of a run on the devices to those of one CPU rank in float32.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "trainer/engine/engine.h"

namespace weft::selftest {

// The largest relative error of a loss or a gradient norm, if it is within the type's tolerance.
absl::StatusOr<double> CompareSteps(std::span<const StepResult> expected,
                                    std::span<const StepResult> actual, bool bfloat16);

}  // namespace weft::selftest
