// Opens data files of every kind, tokenizing those that need it.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/dataset.h"
#include "trainer/data/source.h"

namespace weft::trainer {

using Sources = std::vector<std::shared_ptr<const SequenceSource>>;

// Neighbouring files of rows are one source, and so are neighbouring files of the other kinds.
// Adds to `survey`.
absl::StatusOr<Sources> OpenSources(DataFiles files, const DatasetOptions& options,
                                    DataSurvey& survey);

}  // namespace weft::trainer
