#include "runtime/cuda/nccl/channels.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "autograd/base/status.h"

namespace weft::runtime::cuda {

NcclChannels::~NcclChannels() {
  for (ncclComm_t comm : in_order_) nccl_->comm_destroy(comm);
}

absl::Status NcclChannels::Open(absl::Span<const ChannelPlan> planned, Communicator& host) {
  if (planned.empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(nccl_, LoadNccl());
  // Opening blocks until all members have joined, so all ranks follow one order.
  std::vector<int> order(planned.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::tie(planned[i].id, planned[i].ranks); });
  for (const int channel : order) WEFT_RETURN_IF_ERROR(OpenOne(channel, planned[channel], host));
  return absl::OkStatus();
}

absl::Status NcclChannels::OpenOne(int channel, const ChannelPlan& planned, Communicator& host) {
  WEFT_ASSIGN_OR_RETURN(Channel * members, host.OpenChannel(planned.id, planned.ranks));
  ncclUniqueId id = {};
  if (members->index() == 0) WEFT_RETURN_IF_ERROR(ToStatus(*nccl_, nccl_->get_unique_id(&id)));
  // The exchange also waits for all members with a timeout, which NCCL's own rendezvous lacks.
  std::vector<int64_t> bytes(members->size());
  bytes[0] = sizeof(id);
  WEFT_RETURN_IF_ERROR(
      members->AllGather(members->index() == 0 ? &id : nullptr, &id, bytes, DType::kBool));
  ncclComm_t comm = nullptr;
  WEFT_RETURN_IF_ERROR(
      ToStatus(*nccl_, nccl_->comm_init_rank(&comm, members->size(), id, members->index())));
  in_order_.push_back(comm);
  channels_.try_emplace(channel, *nccl_, comm, members->index());
  return absl::OkStatus();
}

const NcclChannel* NcclChannels::Find(int channel) const {
  const auto found = channels_.find(channel);
  return found == channels_.end() ? nullptr : &found->second;
}

absl::Status NcclChannels::Poll() const {
  for (ncclComm_t comm : in_order_) {
    ncclResult_t late = ncclSuccess;
    WEFT_RETURN_IF_ERROR(ToStatus(*nccl_, nccl_->comm_get_async_error(comm, &late)));
    if (late != ncclInProgress) WEFT_RETURN_IF_ERROR(ToStatus(*nccl_, late));
  }
  return absl::OkStatus();
}

void NcclChannels::Abort() {
  if (in_order_.empty()) return;
  // Abort them as a group. A single abort frees memory, which waits for the other channels'
  // kernels.
  nccl_->group_start();
  for (ncclComm_t comm : in_order_) nccl_->comm_abort(comm);
  nccl_->group_end();
  in_order_.clear();
  channels_.clear();
}

}  // namespace weft::runtime::cuda
