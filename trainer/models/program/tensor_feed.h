// A program's batches from .safetensors files, which have a tensor for each argument of `forward`.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/dataset.h"
#include "trainer/models/program/arguments.h"
#include "trainer/models/task.h"

namespace weft::trainer {

// The files, their weights, the order and what is held out are as `options` says for tokens. A
// short batch repeats its examples, which only the labels of tokens can leave unscored.
absl::StatusOr<std::unique_ptr<Feed>> OpenTensorFeed(std::vector<ProgramArgument> arguments,
                                                     DatasetOptions options, BatchCheck check);

}  // namespace weft::trainer
