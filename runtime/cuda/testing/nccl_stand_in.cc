// NCCL for the emulator, among the threads of one process. It refuses what NCCL's manual forbids.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "glog/logging.h"
#include "runtime/cuda/nccl/library.h"
#include "runtime/cuda/testing/emulator/faults.h"
#include "runtime/cuda/testing/emulator/streams.h"
#include "runtime/cuda/testing/nccl_clique.h"

namespace weft::runtime::cuda::emulator {
namespace {

using Kind = NcclCall::Kind;

struct Member {
  std::shared_ptr<Clique> clique;
  int rank;
  std::vector<int> devices;  // By rank.
  std::atomic<bool> aborted = false;
};

// The calls of one group, which start and end together as one kernel.
struct GroupLaunch {
  bool TryRun() {
    if (member->aborted) {
      member->clique->Withdraw(member->rank);
      return true;
    }
    if (!std::exchange(started, true)) member->clique->Start(member->rank, calls);
    started = !member->clique->AreDone(calls);
    return !started;
  }

  std::shared_ptr<Member> member;
  std::vector<NcclCall> calls;
  bool started = false;
};

}  // namespace
}  // namespace weft::runtime::cuda::emulator

struct ncclComm {
  std::shared_ptr<weft::runtime::cuda::emulator::Member> member;
  std::vector<std::weak_ptr<const void>> captured;
};

namespace weft::runtime::cuda::emulator {
namespace {

struct Id {
  int64_t process;
  int64_t serial;
};

struct World {
  std::mutex mutex;
  int64_t ids = 0;
  int64_t members = 0;
  std::map<int64_t, std::shared_ptr<Clique>> cliques;
  // For each pair of devices, the cliques in which the first has launched work and the second has
  // not yet.
  std::map<std::pair<int, int>, std::deque<const Clique*>> ahead;
};

World& TheWorld() {
  static auto* const kWorld = new World;
  return *kWorld;
}

struct OpenGroup {
  int depth = 0;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<NcclCall> calls;
};

thread_local OpenGroup group;
thread_local std::string last_error;

ncclResult_t Refuse(std::string why) {
  last_error = std::move(why);
  return ncclInvalidUsage;
}

ncclResult_t GetUniqueId(ncclUniqueId* unique) {
  const std::scoped_lock lock(TheWorld().mutex);
  const Id id = {getpid(), ++TheWorld().ids};
  std::memcpy(unique->internal, &id, sizeof(id));
  return ncclSuccess;
}

ncclResult_t CommInitRank(ncclComm_t* comm, int size, ncclUniqueId unique, int rank) {
  Id id = {};
  std::memcpy(&id, unique.internal, sizeof(id));
  if (id.process != getpid()) return Refuse("the stand-in takes only ids from its own process");
  World& world = TheWorld();
  std::unique_lock lock(world.mutex);
  const auto clique =
      world.cliques.try_emplace(id.serial, std::make_shared<Clique>(size)).first->second;
  lock.unlock();
  if (size != clique->size() || rank < 0 || rank >= size) return Refuse("a wrong size or rank");
  const std::vector<int> devices = clique->Join(rank, CurrentDevice());
  if (std::ssize(std::set(devices.begin(), devices.end())) != size)
    return Refuse("each rank needs a number and a device of its own");
  lock.lock();
  world.cliques.erase(id.serial);
  ++world.members;
  *comm = new ncclComm{std::make_shared<Member>(clique, rank, devices)};
  return ncclSuccess;
}

ncclResult_t CommAbort(ncclComm_t comm) {
  comm->member->aborted = true;
  comm->member->clique->Withdraw(comm->member->rank);
  delete comm;
  const std::scoped_lock lock(TheWorld().mutex);
  if (--TheWorld().members == 0) TheWorld().ahead.clear();
  return ncclSuccess;
}

ncclResult_t CommDestroy(ncclComm_t comm) {
  CHECK(std::ranges::all_of(comm->captured, &std::weak_ptr<const void>::expired))
      << "NCCL would wait for ever: a graph that captured this communicator still exists";
  return CommAbort(comm);
}

ncclResult_t CommGetAsyncError(ncclComm_t comm, ncclResult_t* result) {
  std::string error = comm->member->clique->error();
  *result = error.empty() ? ncclSuccess : Refuse(std::move(error));
  return ncclSuccess;
}

// Any two devices must launch the work that they share in the same order, across communicators.
bool KeepsLaunchOrder(const Member& member, const std::vector<NcclCall>& calls) {
  const std::scoped_lock lock(TheWorld().mutex);
  const int own = member.devices[member.rank];
  for (int peer = 0; peer < member.clique->size(); ++peer) {
    const auto involves = [&](const NcclCall& call) {
      return call.is_collective() || call.other == peer;
    };
    if (peer == member.rank || std::ranges::none_of(calls, involves)) continue;
    auto& theirs = TheWorld().ahead[{member.devices[peer], own}];
    if (theirs.empty()) {
      TheWorld().ahead[{own, member.devices[peer]}].push_back(member.clique.get());
      continue;
    }
    if (theirs.front() != member.clique.get()) return false;
    theirs.pop_front();
  }
  return true;
}

ncclResult_t GroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t GroupEnd() {
  if (group.depth == 0) return Refuse("no group is open");
  if (--group.depth > 0 || group.calls.empty()) return ncclSuccess;
  auto [depth, comm, stream, calls] = std::exchange(group, {});
  if (!KeepsLaunchOrder(*comm->member, calls))
    return Refuse("ranks use their communicators in different orders");
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(stream, &capture) != cudaSuccess) return ncclUnhandledCudaError;
  for (NcclCall& call : calls) call.captured = capture != cudaStreamCaptureStatusNone;
  const auto launch = std::make_shared<GroupLaunch>(comm->member, std::move(calls));
  if (capture != cudaStreamCaptureStatusNone) comm->captured.push_back(launch);
  return Enqueue(stream, [launch] { return launch->TryRun(); }) == cudaSuccess
             ? ncclSuccess
             : ncclUnhandledCudaError;
}

// The buffers are this many times the count. They may overlap only as NCCL defines "in place".
ncclResult_t Add(NcclCall call, size_t ins, size_t outs, ncclComm_t comm, cudaStream_t stream) {
  const Member& member = *comm->member;
  const size_t bytes = call.bytes();
  if (bytes == 0) return Refuse("the stand-in takes no empty calls, and only four types");
  if (call.op != ncclSum && call.op != ncclMax && call.op != ncclMin)
    return Refuse("the stand-in lacks this op");
  if (call.other < 0 || call.other >= member.clique->size()) return Refuse("no such root or peer");
  if (CurrentDevice() != member.devices[member.rank]) return Refuse("another device is current");
  if ((ins > 0 && !IsDeviceMemory(call.in, ins * bytes)) ||
      (outs > 0 && !IsDeviceMemory(call.out, outs * bytes)))
    return Refuse("a buffer is not within device memory");
  const size_t own_part = member.rank * bytes;
  const bool overlap =
      ins > 0 && outs > 0 && call.in < call.out + outs * bytes && call.out < call.in + ins * bytes;
  if (overlap && call.in + (ins > 1 ? own_part : 0) != call.out + (outs > 1 ? own_part : 0))
    return Refuse("the buffers overlap, but not in place");
  if (!group.calls.empty() && (group.comm != comm || group.stream != stream))
    return Refuse("the stand-in takes only one communicator and stream in a group");
  GroupStart();
  group.comm = comm;
  group.stream = stream;
  group.calls.push_back(call);
  return GroupEnd();
}

NcclCall CallOf(Kind kind, const void* in, void* out, size_t count, ncclDataType_t type,
                ncclRedOp_t op = ncclSum, int other = 0) {
  return {kind, static_cast<const std::byte*>(in), static_cast<std::byte*>(out), count, type, op,
          other};
}

size_t SizeOf(ncclComm_t comm) { return comm->member->devices.size(); }
size_t OnlyAt(int root, ncclComm_t comm) { return comm->member->rank == root ? 1 : 0; }

constexpr Nccl kStandIn = {
    .get_unique_id = GetUniqueId,
    .comm_init_rank = CommInitRank,
    .comm_destroy = CommDestroy,
    .comm_abort = CommAbort,
    .comm_get_async_error = CommGetAsyncError,
    .get_error_string =
        [](ncclResult_t result) {
          return result == ncclInvalidUsage ? "invalid usage" : "unhandled cuda error";
        },
    .get_last_error = [](ncclComm_t) { return last_error.c_str(); },
    .group_start = GroupStart,
    .group_end = GroupEnd,
    .all_reduce =
        [](const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
           ncclComm_t comm, cudaStream_t stream) {
          return Add(CallOf(Kind::kAllReduce, in, out, count, type, op), 1, 1, comm, stream);
        },
    .reduce_scatter =
        [](const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
           ncclComm_t comm, cudaStream_t stream) {
          return Add(CallOf(Kind::kReduceScatter, in, out, count, type, op), SizeOf(comm), 1, comm,
                     stream);
        },
    .all_gather =
        [](const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
           cudaStream_t stream) {
          return Add(CallOf(Kind::kAllGather, in, out, count, type), 1, SizeOf(comm), comm, stream);
        },
    .reduce =
        [](const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
           ncclComm_t comm, cudaStream_t stream) {
          return Add(CallOf(Kind::kReduce, in, out, count, type, op, root), 1, OnlyAt(root, comm),
                     comm, stream);
        },
    .broadcast =
        [](const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
           cudaStream_t stream) {
          return Add(CallOf(Kind::kBroadcast, in, out, count, type, ncclSum, root),
                     OnlyAt(root, comm), 1, comm, stream);
        },
    .send =
        [](const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
           cudaStream_t stream) {
          return Add(CallOf(Kind::kSend, in, nullptr, count, type, ncclSum, peer), 1, 0, comm,
                     stream);
        },
    .recv =
        [](void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
           cudaStream_t stream) {
          return Add(CallOf(Kind::kRecv, nullptr, out, count, type, ncclSum, peer), 0, 1, comm,
                     stream);
        },
};

}  // namespace
}  // namespace weft::runtime::cuda::emulator

absl::StatusOr<const weft::runtime::cuda::Nccl*> weft::runtime::cuda::LoadNccl() {
  if (emulator::HasFault("no_nccl")) return absl::UnavailableError("cannot load NCCL");
  return &emulator::kStandIn;
}
