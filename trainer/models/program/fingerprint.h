// Tells one program from another, so that a run does not go on with a changed one.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "trainer/importer/importer.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Settings for TrainingTask::ConfigFingerprint, for the program that was opened from `path`.
//
// A module that is exported again with another batch size is still the same model, though its sizes
// and masks differ. So the hash of its integers and constants goes under a name that includes the
// arguments' shapes, and is compared only between programs with the same shapes.
absl::StatusOr<Json> FingerprintProgram(const TorchProgram& program, const std::string& path);

}  // namespace weft::trainer
