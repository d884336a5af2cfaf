#include "runtime/cuda/testing/nccl_clique.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "autograd/base/types.h"

namespace weft::runtime::cuda::emulator {
namespace {

using Bytes = std::vector<std::byte>;
using Kind = NcclCall::Kind;

template <typename T, typename Combiner>
void FoldAs(const std::byte* terms, Bytes& totals, Combiner combine) {
  for (size_t at = 0; at < totals.size(); at += sizeof(T)) {
    T total;
    T term;
    std::memcpy(&total, &totals[at], sizeof(T));
    std::memcpy(&term, terms + at, sizeof(T));
    total = static_cast<T>(combine(total, term));
    std::memcpy(&totals[at], &total, sizeof(T));
  }
}

// As on a ring: bf16 is rounded after each term, and max and min drop NaNs.
void Fold(const NcclCall& call, Bytes& totals) {
  const auto floats = [op = call.op](float a, float b) {
    if (op == ncclSum) return a + b;
    return op == ncclMax ? std::fmax(a, b) : std::fmin(a, b);
  };
  const auto integers = [op = call.op](int64_t a, int64_t b) {
    if (op == ncclSum) return a + b;
    return op == ncclMax ? std::max(a, b) : std::min(a, b);
  };
  if (call.type == ncclFloat32) FoldAs<float>(call.in, totals, floats);
  if (call.type == ncclInt32) FoldAs<int32_t>(call.in, totals, integers);
  if (call.type == ncclUint8) FoldAs<uint8_t>(call.in, totals, integers);
  if (call.type == ncclBfloat16) {
    FoldAs<uint16_t>(call.in, totals, [&](uint16_t a, uint16_t b) {
      return FloatToBF16(floats(BF16ToFloat(a), BF16ToFloat(b)));
    });
  }
}

void Perform(const std::vector<NcclCall*>& calls) {
  const NcclCall& first = *calls[0];
  const size_t bytes = first.bytes();
  Bytes all;
  if (first.kind == Kind::kAllGather) {
    for (const NcclCall* call : calls) all.insert(all.end(), call->in, call->in + bytes);
  } else if (first.kind == Kind::kBroadcast) {
    all.assign(calls[first.other]->in, calls[first.other]->in + bytes);
  } else {
    all.assign(first.in,
               first.in + bytes * (first.kind == Kind::kReduceScatter ? calls.size() : 1));
    for (size_t rank = 1; rank < calls.size(); ++rank) Fold(*calls[rank], all);
  }
  for (int rank = 0; rank < std::ssize(calls); ++rank) {
    if (first.kind == Kind::kReduceScatter) {
      std::copy_n(all.data() + rank * bytes, bytes, calls[rank]->out);
    } else if (first.kind != Kind::kReduce || rank == first.other) {
      std::ranges::copy(all, calls[rank]->out);
    }
    calls[rank]->done = true;
  }
}

}  // namespace

size_t NcclCall::bytes() const {
  if (type == ncclFloat32 || type == ncclInt32) return 4 * count;
  if (type == ncclBfloat16) return 2 * count;
  return type == ncclUint8 ? count : 0;
}

std::vector<int> Clique::Join(int rank, int device) {
  std::unique_lock lock(mutex_);
  if (devices_[rank] != kAbsent) return {};
  devices_[rank] = device;
  joined_.notify_all();
  joined_.wait(lock, [&] { return std::ranges::count(devices_, kAbsent) == 0; });
  return devices_;
}

void Clique::Start(int rank, std::vector<NcclCall>& calls) {
  const std::scoped_lock lock(mutex_);
  for (NcclCall& call : calls) {
    call.done = false;
    if (call.is_collective()) collectives_[rank].push_back(&call);
    if (call.kind == Kind::kSend) wires_[{rank, call.other}].sends.push_back(&call);
    if (call.kind == Kind::kRecv) wires_[{call.other, rank}].receives.push_back(&call);
  }
  RunCollectives();
  for (auto& [ends, wire] : wires_) RunTransfers(wire);
}

bool Clique::AreDone(const std::vector<NcclCall>& calls) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(calls, &NcclCall::done);
}

void Clique::Withdraw(int rank) {
  const std::scoped_lock lock(mutex_);
  collectives_[rank].clear();
  for (auto& [ends, wire] : wires_) {
    if (ends.first == rank) wire.sends.clear();
    if (ends.second == rank) wire.receives.clear();
  }
}

std::string Clique::error() {
  const std::scoped_lock lock(mutex_);
  return error_;
}

bool Clique::Match(const NcclCall& a, const NcclCall& b) {
  if (a.captured != b.captured) error_ = "one rank captured a call in a graph, and another did not";
  if (a.count != b.count || a.type != b.type)
    error_ = "ranks gave a call different counts or types";
  if (a.is_collective() && (a.kind != b.kind || a.op != b.op || a.other != b.other))
    error_ = "ranks made different collective calls";
  return error_.empty();
}

void Clique::RunCollectives() {
  while (std::ranges::none_of(collectives_, &Queue::empty)) {
    std::vector<NcclCall*> calls;
    for (const Queue& queue : collectives_) {
      calls.push_back(queue.front());
      if (!Match(*calls.front(), *calls.back())) return;
    }
    Perform(calls);
    for (Queue& queue : collectives_) queue.pop_front();
  }
}

void Clique::RunTransfers(Wire& wire) {
  for (; !wire.sends.empty() && !wire.receives.empty();
       wire.sends.pop_front(), wire.receives.pop_front()) {
    NcclCall& send = *wire.sends.front();
    NcclCall& receive = *wire.receives.front();
    if (!Match(send, receive)) return;
    std::copy_n(send.in, send.bytes(), receive.out);
    send.done = receive.done = true;
  }
}

}  // namespace weft::runtime::cuda::emulator
