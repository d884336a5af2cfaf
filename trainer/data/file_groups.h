// From the entries of data.train or data.valid to files, grouped by the weight that they share.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/dataset.h"
#include "trainer/data/survey.h"

namespace weft::trainer {

struct FileGroup {
  std::string name;  // Its entries' paths.
  double weight = 1;
  std::vector<DataFile> files;  // Sorted. At least one.
};

// One group of all the files, or if any entry has a weight, one for each entry. An entry with
// settings reads every file that it matches. A plain path reads those that no other entry does. No
// entry reads a file that has a weight of 0. Adds to `survey`.
absl::StatusOr<std::vector<FileGroup>> FindFileGroups(const DatasetOptions& options,
                                                      DataSurvey& survey);

}  // namespace weft::trainer
