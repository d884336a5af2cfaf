// Runs files of text through a tokenizer on all cores, in bounded memory.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/token_cache.h"
#include "trainer/data/tokenizer/tokenizer.h"

namespace weft::trainer {

struct Chunk {
  std::string text;  // Decoded, and not empty.
  size_t file = 0;
  int64_t first_line = 1;  // In the file's unit().
  double progress = 0;     // The share of the file that has been read.
  bool starts_file = true;
  std::string text_before;  // The last few words of the chunk before, of any file.
};

// Where text may be cut. With kLines, a file of rows comes as JSONL, whatever its syntax.
enum class CutAt : uint8_t { kWords, kLines };

// Gives `sink` what `convert` makes of each chunk, in order. `convert` runs on several threads, and
// its first error comes back with the file's name.
absl::Status ConvertChunks(
    DataFiles files, const Tokenizer& tokenizer, CutAt cut_at,
    absl::FunctionRef<absl::StatusOr<std::string>(const Chunk&, Encoder&)> convert, ByteSink sink);

}  // namespace weft::trainer
