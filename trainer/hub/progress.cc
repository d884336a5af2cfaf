#include "trainer/hub/progress.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "autograd/base/types.h"

namespace weft::hub {

DownloadProgress::DownloadProgress(const HubSettings& settings, std::string name, int64_t size)
    : settings_(settings),
      name_(std::move(name)),
      size_(size),
      is_shown_(settings.shows_progress && size >= int64_t{4} << 20) {}

DownloadProgress::~DownloadProgress() {
  if (first_bytes_ >= 0 && settings_.log_is_terminal) *settings_.log << '\n';
}

void DownloadProgress::WaitingForAnother() const {
  if (is_shown_)
    *settings_.log << absl::StrCat("waiting for another process to download ", name_, "\n");
}

void DownloadProgress::Reached(int64_t bytes) {
  const Clock::time_point now = Clock::now();
  if (!is_shown_ || (now < next_line_ && bytes < size_)) return;
  std::string line = absl::StrFormat("downloading %s: %.0f%% of %s", name_,
                                     100 * static_cast<double>(bytes) / static_cast<double>(size_),
                                     BytesToString(size_));
  if (first_bytes_ < 0) {
    first_bytes_ = bytes;
    start_ = now;
  } else if (bytes > first_bytes_ && now > start_) {
    const double rate = static_cast<double>(bytes - first_bytes_) /
                        std::chrono::duration<double>(now - start_).count();
    absl::StrAppend(&line, ", ", BytesToString(static_cast<int64_t>(rate)), "/s");
    if (bytes < size_)
      absl::StrAppendFormat(&line, ", %.0f s left", static_cast<double>(size_ - bytes) / rate);
  }
  const bool redraws = settings_.log_is_terminal;
  *settings_.log << (redraws ? absl::StrCat("\r", line, "\x1b[K") : line + "\n") << std::flush;
  next_line_ = now + std::chrono::milliseconds(redraws ? 100 : 10'000);
}

}  // namespace weft::hub
