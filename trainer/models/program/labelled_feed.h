// A program's batches from text, rows or token files, where its arguments are those of a language
// model in `transformers`: `input_ids`, `labels` and perhaps `attention_mask`, each [batch,
// position].
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "trainer/data/dataset.h"
#include "trainer/models/program/arguments.h"
#include "trainer/models/task.h"

namespace weft::trainer {

// The `input_ids` of such a program, or null.
const ProgramArgument* TokenIdsOf(std::span<const ProgramArgument> arguments);

// The terms of the loss for rows of `length` labels, as a causal model counts them: it never scores
// a row's first.
int64_t ScoredLabels(std::span<const int32_t> labels, int64_t length);

// Labels line up with the ids, unshifted. `options` has all but the sizes, which the arguments
// give.
absl::StatusOr<std::unique_ptr<Feed>> OpenLabelledFeed(std::span<const ProgramArgument> arguments,
                                                       DatasetOptions options, DataSplit split,
                                                       BatchCheck check);

}  // namespace weft::trainer
