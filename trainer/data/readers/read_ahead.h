// Overlaps reading with tokenizing, for files whose decoding would leave the other cores idle.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "trainer/data/readers/data_text.h"

namespace weft::trainer {

// As `read(sink)`, but `read` runs on another thread, a few blocks ahead. `sink` runs on this one.
absl::Status ReadAhead(absl::FunctionRef<absl::Status(TextSink)> read, TextSink sink);

}  // namespace weft::trainer
