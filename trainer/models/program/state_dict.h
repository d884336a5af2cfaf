// The list of a program's tensors. Checkpoints and exports hold it as a file, so that `weft export`
// needs no program.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "trainer/importer/importer.h"
#include "trainer/models/model.h"

namespace weft::trainer {

inline constexpr const char* kStateDictFile = "weft-program.json";

std::string StateDictText(const TorchProgram& program);

// A model with the tensors that such a file lists. Its graph only multiplies by each matrix as the
// program does, from which LoRA learns the shapes of the adapters.
absl::StatusOr<Model> ReadStateDict(const std::string& path);

// Sets the model's `weights`, `buffers` and `tied_names`.
void DescribeWeights(std::span<const ProgramWeight> weights, Model& model);

}  // namespace weft::trainer
