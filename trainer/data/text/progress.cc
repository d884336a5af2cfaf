#include "trainer/data/text/progress.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "trainer/io/file.h"

namespace weft::trainer {

TokenizingProgress::TokenizingProgress(DataFiles files, std::function<void(std::string_view)> note,
                                       Clock::duration interval)
    : files_(files),
      note_(std::move(note)),
      interval_(interval),
      next_note_(Clock::now() + interval) {
  for (const DataFile& each : files) {
    // Whoever reads the file reports that it cannot be opened.
    const absl::StatusOr<InputFile> file = InputFile::Open(each.path);
    bytes_before_.push_back(bytes_before_.back() +
                            static_cast<double>(file.ok() ? file->size() : 0));
  }
}

void TokenizingProgress::Reached(const DataFile& file, const Chunk& chunk) {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < next_note_) return;
  next_note_ = Clock::now() + interval_;
  // The lines come further apart as time passes, so that hours of work do not fill a log.
  interval_ = std::min<Clock::duration>(interval_ + (interval_ / 4), std::chrono::minutes(1));
  const size_t index = &file - files_.data();
  const double done = std::lerp(bytes_before_[index], bytes_before_[index + 1], chunk.progress);
  note_(absl::StrFormat("tokenizing: %.0f%%, at %s %d of %s", 100 * done / bytes_before_.back(),
                        file.unit(), chunk.first_line, file.path));
}

}  // namespace weft::trainer
