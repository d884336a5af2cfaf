// Tells the user how far a long tokenizing has come.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "trainer/data/data_file.h"
#include "trainer/data/text/chunks.h"

namespace weft::trainer {

// Gives `note` a line every `interval`, so a short job prints nothing. Thread-safe.
class TokenizingProgress {
 public:
  using Clock = std::chrono::steady_clock;

  // `files` must outlive this.
  TokenizingProgress(DataFiles files, std::function<void(std::string_view)> note,
                     Clock::duration interval = std::chrono::seconds(3));

  // `file` is an element of `files`.
  void Reached(const DataFile& file, const Chunk& chunk);

 private:
  DataFiles files_;
  std::function<void(std::string_view)> note_;
  std::vector<double> bytes_before_ = {0};  // Of each file, and then of the end.
  std::mutex mutex_;
  Clock::duration interval_;
  Clock::time_point next_note_;
};

}  // namespace weft::trainer
