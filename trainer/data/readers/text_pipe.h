// Hands text to DuckDB through a pipe. It reads only UTF-8, and a pipe needs no unpacked copy on
// disk.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "trainer/data/readers/data_text.h"
#include "trainer/io/file.h"

namespace weft::trainer {

// Runs `write` on another thread while `read` reads the pipe, to its end or not. An error in
// `write` comes first, since to `read` it looks like a file that is cut off.
absl::Status PipeText(absl::FunctionRef<absl::Status(TextSink)> write,
                      absl::FunctionRef<absl::Status(const Descriptor&)> read);

}  // namespace weft::trainer
