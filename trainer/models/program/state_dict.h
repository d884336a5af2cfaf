// The list of a program's tensors. Checkpoints and exports hold it as a file, so that `weft export`
// needs no program.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/importer/importer.h"
#include "trainer/models/model.h"

namespace weft::trainer {

inline constexpr const char* kStateDictFile = "weft-program.json";

std::string StateDictText(std::span<const ProgramWeight> weights);
absl::StatusOr<std::vector<ProgramWeight>> ReadStateDict(const std::string& path);

// Sets the model's `weights`, `buffers` and `tied_names`.
void DescribeWeights(std::span<const ProgramWeight> weights, Model& model);

}  // namespace weft::trainer
