// Tells one program from another, so that a run does not go on with a changed one.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "trainer/importer/importer.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Settings for TrainingTask::ConfigFingerprint, of the program that was opened from `path`.
//
// A module that is exported again at another batch is the same model, though its sizes and masks
// differ. So its whole numbers and constants are a setting that is named after the arguments'
// shapes, and is compared only where those are the same.
absl::StatusOr<Json> FingerprintProgram(const TorchProgram& program, const std::string& path);

}  // namespace weft::trainer
