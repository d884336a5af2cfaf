// Checks and times the kernels and collectives on the devices that are present.
#pragma once

#include <ostream>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "trainer/engine/options.h"

namespace weft::trainer {

struct SelfTestOptions {
  DeviceKind device = DeviceKind::kAuto;
  // Tiny sizes, at which the timings mean nothing.
  bool quick = false;
  // A section, or else part of the names of the checks to run. Empty: all of them.
  std::string only;
  absl::Duration case_time_limit = absl::Minutes(5);
};

// Goes on after a failed check, and fails at the end. If `json` is given, it gets the results as
// one object. This forks, so call it before starting a thread or using a GPU.
absl::Status SelfTest(const SelfTestOptions& options, std::ostream& out, std::ostream* json);

}  // namespace weft::trainer
