// The life of one rank's NCCL communicators: one for each channel of its plan.
#pragma once

#include <map>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "runtime/comm/communicator.h"
#include "runtime/cuda/nccl/channel.h"
#include "runtime/plan/plan.h"

namespace weft::runtime::cuda {

// Every call needs the rank's device to be current. NCCL waits for the graphs that captured a
// communicator, so destroy those before this is aborted or destroyed.
class NcclChannels {
 public:
  NcclChannels() = default;
  ~NcclChannels();
  NcclChannels(const NcclChannels&) = delete;
  NcclChannels& operator=(const NcclChannels&) = delete;

  // Collective. Loads NCCL, unless there are no channels.
  absl::Status Open(absl::Span<const ChannelPlan> planned, Communicator& host);

  // Null unless that channel of the plan is open.
  const NcclChannel* Find(int channel) const;
  // Errors that came after their calls had returned, such as a network's.
  absl::Status Poll() const;
  // Ends the pending calls, whatever the peers do, and closes all the channels.
  void Abort();

 private:
  absl::Status OpenOne(int channel, const ChannelPlan& planned, Communicator& host);

  const Nccl* nccl_ = nullptr;
  std::map<int, NcclChannel> channels_;
  std::vector<ncclComm_t> in_order_;  // As they were opened.
};

}  // namespace weft::runtime::cuda
