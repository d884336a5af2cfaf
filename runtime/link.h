// Emulates a slow or jittery network, to measure overlap and to expose races.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace weft {

class Communicator;

struct LinkEmulation {
  // All of a rank's transfers share this rate. 0 means no limit.
  double bytes_per_s = 0;
  // Each transfer and offloading copy is delayed by a random time up to this, at its start and its
  // end.
  absl::Duration jitter;
};

// Thread-safe. Waiting uses no CPU.
class EmulatedLink {
 public:
  EmulatedLink(const LinkEmulation& emulation, int rank)
      : emulation_(emulation), draws_(int64_t{rank} << 32) {}

  void Jitter();
  // Sleeps until `bytes` would have crossed the link, queued behind earlier transfers. It fails as
  // a collective would: after the communicator's timeout, or once that is aborted.
  absl::Status Carry(int64_t bytes, Communicator& communicator);

 private:
  LinkEmulation emulation_;
  std::mutex mutex_;
  uint64_t draws_;
  std::chrono::steady_clock::time_point free_at_;
};

}  // namespace weft
