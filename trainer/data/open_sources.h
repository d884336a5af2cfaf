// Opens data files of every kind, tokenizing those that need it.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/dataset.h"
#include "trainer/data/file_groups.h"
#include "trainer/data/source.h"

namespace weft::trainer {

// The sources of each group. Neighbouring files of rows are one source, and so are neighbouring
// files of the other kinds. Adds to `survey`.
absl::StatusOr<std::vector<Sources>> OpenSources(std::span<const FileGroup> groups,
                                                 const DatasetOptions& options, DataSurvey& survey);

}  // namespace weft::trainer
