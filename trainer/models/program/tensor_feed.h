// A program's batches from .safetensors files, which have a tensor for each argument of `forward`.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/dataset.h"
#include "trainer/models/program/arguments.h"
#include "trainer/models/task.h"

namespace weft::trainer {

// `options` selects the files, their weights, the order and what is held out, as it does for token
// data. A batch that runs short is filled by repeating its examples. The repeats count toward the
// loss, unless the program has token labels with which to ignore them.
absl::StatusOr<std::unique_ptr<Feed>> OpenTensorFeed(std::vector<ProgramArgument> arguments,
                                                     DatasetOptions options, BatchCheck check);

}  // namespace weft::trainer
