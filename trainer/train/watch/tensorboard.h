// Event files, as TensorBoard reads them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/time.h"

namespace weft::trainer {

std::string NewEventFileName(absl::Time now);
// Whether it is one of those.
bool IsOwnEventFile(std::string_view name);

// The records that open a file. They tell a reader to forget what earlier files said.
std::string OpeningEvents(absl::Time time);

// The record of one step's figures, each under its tag.
std::string ScalarsEvent(absl::Time time, int64_t step,
                         std::span<const std::pair<std::string_view, double>> scalars);

}  // namespace weft::trainer
