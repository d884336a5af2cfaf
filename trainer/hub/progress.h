// Shows a download's progress: one line that is redrawn on a terminal, or a few plain lines
// elsewhere.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "trainer/hub/settings.h"

namespace weft::hub {

// Prints nothing for small files.
class DownloadProgress {
 public:
  DownloadProgress(const HubSettings& settings, std::string name, int64_t size);
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;
  ~DownloadProgress();

  void WaitingForAnother() const;
  void Reached(int64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  const HubSettings& settings_;
  std::string name_;
  int64_t size_;
  bool is_shown_;
  int64_t first_bytes_ = -1;  // At the first report.
  Clock::time_point start_;
  Clock::time_point next_line_;
};

}  // namespace weft::hub
