// How to reach the hub, from the variables that huggingface_hub reads.
#pragma once

#include <functional>
#include <iostream>
#include <string>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace weft::trainer {

struct HubSettings {
  static HubSettings FromEnvironment();

  std::string endpoint;  // With no slash at its end. It may hold a password: see WithoutSecrets.
  std::string cache;
  std::string token;  // Empty for none.
  bool offline = false;
  // How long the server may be silent.
  absl::Duration lookup_timeout = absl::Seconds(10);
  absl::Duration download_timeout = absl::Seconds(10);
  absl::Duration first_retry_delay = absl::Milliseconds(500);  // Each later one is twice as long.
  std::function<void(absl::Duration)> sleep = absl::SleepFor;

  std::ostream* log = &std::cerr;  // For warnings and progress.
  bool shows_progress = true;
  bool log_is_terminal = false;
};

}  // namespace weft::trainer
