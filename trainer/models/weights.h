// A model's weights: reading them from a Hugging Face folder, choosing among them, and writing
// them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/gradient/optimizer.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/engine/engine.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/models/model.h"

namespace weft::trainer {

// As Hugging Face names and shapes them.
std::vector<NamedShape> StoredTensors(const Model& model);

// Reads the folder's weights, after checking that all are there, or draws them from `seed` if it
// has none. The model and the folder must outlive the result.
absl::StatusOr<Initializer> WeightInitializer(const Model& model, const ModelFolder& folder,
                                              uint64_t seed);

// Tells two folders' weights for `model` apart without reading all of them. Runs store it.
absl::StatusOr<std::string> FingerprintWeights(const Model& model, const ModelFolder& folder);

// The parameters that any of `globs` matches. One that matches none is an error.
absl::StatusOr<ParameterFilter> MatchWeights(const Model& model,
                                             std::span<const std::string> globs);

// The weights that are stored with two or more axes. The model must outlive the result.
ParameterFilter Matrices(const Model& model);

// Every process calls this. Only the one for which `writes` is true writes the folder.
absl::Status ExportWeights(const Model& model, Engine& engine, const ModelFiles& files,
                           const ExportTarget& target, bool writes);
// The same from a checkpoint, in one process.
absl::Status ExportWeights(const Model& model, const Checkpoint& checkpoint,
                           const ModelFiles& files, const ExportTarget& target);

}  // namespace weft::trainer
