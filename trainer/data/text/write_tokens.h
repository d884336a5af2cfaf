// Writes a corpus as llm.c token files, for `weft tokenize`.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/text/progress.h"
#include "trainer/data/text/text_format.h"

namespace weft::trainer {

// An llm.c header counts its tokens in an int32.
inline constexpr int64_t kMostTokensInFile = std::numeric_limits<int32_t>::max();

struct WrittenTokens {
  int64_t tokens = 0;
  int64_t files = 0;
  std::string pattern;  // Names them in data.train.
};

// Writes `path`, such as "a.bin", or if the tokens need several files, "a-00000.bin" and on. They
// replace all that an earlier call wrote for `path`, once they are complete, and never any other
// file. They are no more readable than their sources.
absl::StatusOr<WrittenTokens> WriteTokenFiles(DataFiles files, const TextFormat& format,
                                              const std::string& path, int64_t tokens_per_file,
                                              TokenizingProgress& progress);

}  // namespace weft::trainer
