// SIGINT, SIGTERM and SIGUSR1, which ask a run to save and stop.
#pragma once

#include <string_view>

namespace weft::trainer {

// From now on these signals end the process with exit status 1, since there is nothing to save yet.
// Also, a file that exceeds its size limit becomes an error to report, like a full disk.
void HandleStopSignals();

// From now on they are only recorded. A second SIGINT, a second or more later, still ends the
// process.
void DeferStopSignals();

// The first signal that was recorded, or 0.
int StopSignal();

std::string_view StopSignalName(int signal);

}  // namespace weft::trainer
