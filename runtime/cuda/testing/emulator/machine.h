// The state behind the emulated CUDA runtime. One lock guards all of it, and running kernels too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "runtime/cuda/testing/emulator/scheduler.h"

#define WEFT_RETURN_IF_CUDA_ERROR(call)                                             \
  do {                                                                              \
    if (const cudaError_t failure = (call); failure != cudaSuccess) return failure; \
  } while (false)

namespace weft::runtime::cuda::emulator {

// An H100's.
inline constexpr size_t kDeviceBytes = size_t{80} << 30;
inline constexpr int kMaxThreadsPerBlock = 1024;
inline constexpr int kMaxBlock[] = {1024, 1024, 64};
inline constexpr int kMaxGrid[] = {0x7fffffff, 65535, 65535};
inline constexpr int kDefaultSharedBytes = 48 << 10;
inline constexpr int kOptInSharedBytes = 227 << 10;

// What unwritten memory holds: NaN as a float or a bfloat16, and far out of range as an index.
inline constexpr uint64_t kPoison = 0x7fc17fc17fc17fc1;
void Poison(void* address, size_t bytes);

struct Event {
  int device;
  bool timed;
  TaskPtr recorded;
  // Set instead while its last record lies in a capture.
  std::shared_ptr<struct Capture> capture;
  std::set<int> captured_nodes;
};

struct GraphNode {
  Work work;
  int64_t lane;
  std::set<int> before;
};

struct TaskGraph {
  int device;
  std::vector<GraphNode> nodes;
  TaskPtr last_launch;
};

struct Stream {
  int device;
  int64_t lane;
  bool blocking;  // Ordered against the device's legacy stream.
  TaskPtr last;
  std::shared_ptr<struct Capture> capture;
  std::set<int> captured_nodes;  // What the next captured node follows.
};

struct Capture {
  const Stream* origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  TaskGraph graph;
  bool invalidated = false;
  bool ended = false;
};

struct Device {
  std::shared_ptr<Stream> legacy_stream;
  std::vector<TaskPtr> orphans;  // The last tasks of destroyed streams.
  std::map<const void*, int> dynamic_shared_limits;
  size_t used_bytes = 0;
  cudaError_t sticky_error = cudaSuccess;
};

struct Site {
  const char* file = "";
  int line = 0;

  bool operator==(const Site& other) const {
    return line == other.line && (file == other.file || std::strcmp(file, other.file) == 0);
  }
  std::string ToString() const { return std::string(file) + ":" + std::to_string(line); }
};

struct Hooks {
  // Each records that the barrier or wait was reached, and returns whether a test has asked to skip
  // it.
  bool ReachBarrier(Site site);
  bool ReachEventWait(int device);

  std::vector<std::string> barrier_sites;
  std::string skipped_barrier;
  std::map<int, int64_t> event_waits;  // By device, with the total at -1.
  std::map<int, int64_t> dropped_waits;
  std::map<int, int64_t> device_synchronizations;
};

// The live objects of one kind, by the opaque pointers that stand for them.
template <typename Handle, typename Object>
struct Handles {
  Handle Add(Object object) {
    auto owned = std::make_shared<Object>(std::move(object));
    return live.emplace(reinterpret_cast<Handle>(owned.get()), owned).first->first;
  }
  std::shared_ptr<Object> Find(Handle handle) const {
    const auto found = live.find(handle);
    return found == live.end() ? nullptr : found->second;
  }

  std::map<Handle, std::shared_ptr<Object>> live;
};

struct HostThread {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
};
HostThread& ThisThread();

struct Machine {
  Machine();
  static Machine& Get();

  Device& current() { return devices[ThisThread().device]; }
  cudaError_t Refuse(cudaError_t error, std::string_view why);
  // Also spoils the capture.
  cudaError_t Refuse(Capture& capture, cudaError_t error, std::string_view why);

  // Finds a stream that may be used now.
  cudaError_t Resolve(cudaStream_t handle, std::shared_ptr<Stream>& stream);
  // Refuses `call` if a capture on this or another thread forbids calls that may synchronise.
  cudaError_t CheckNoCapture(std::string_view call);

  // Queues or captures work, which is skipped once its device has failed.
  void Submit(Stream& stream, std::function<bool()> try_run);
  // Queues a task behind all that the stream must follow, and `before`.
  TaskPtr Append(Stream& stream, Work work, std::vector<TaskPtr> before = {});
  // Both run queued work of all devices. Wait gives up the lock while that is blocked.
  cudaError_t Poll(TaskPtr task, int device);
  cudaError_t Wait(const TaskPtr& task, int device);
  cudaError_t WaitForDevice(int device);
  void FreeAllOf(int device);

  // Recursive because queued work may ask about memory and devices.
  std::recursive_mutex mutex;
  std::mt19937_64 random;
  Scheduler scheduler{random};
  Hooks hooks;
  std::string complaint;
  int64_t lanes = 0;
  std::vector<Device> devices;
  std::vector<std::shared_ptr<Capture>> captures;
  Handles<cudaStream_t, Stream> streams;
  Handles<cudaEvent_t, Event> events;
  Handles<cudaGraph_t, TaskGraph> graphs;
  Handles<cudaGraphExec_t, TaskGraph> executables;
};

// Runs the body of a call that works even on a failed device, and keeps its error for
// cudaGetLastError.
template <typename Body>
cudaError_t HostCall(Body body) {
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  const cudaError_t error = machine.devices.empty() ? cudaErrorNoDevice : body(machine);
  if (error != cudaSuccess && error != cudaErrorNotReady) ThisThread().last_error = error;
  return error;
}

// The same for a call that needs the current device to be sound.
template <typename Body>
cudaError_t DeviceCall(Body body) {
  return HostCall([&](Machine& machine) -> cudaError_t {
    WEFT_RETURN_IF_CUDA_ERROR(machine.current().sticky_error);
    return body(machine);
  });
}

// The same for a call on a stream, which `body` takes after the machine.
template <typename Body>
cudaError_t StreamCall(cudaStream_t handle, Body body) {
  return DeviceCall([&](Machine& machine) -> cudaError_t {
    std::shared_ptr<Stream> stream;
    WEFT_RETURN_IF_CUDA_ERROR(machine.Resolve(handle, stream));
    return body(machine, *stream);
  });
}

// Runs a kernel's grid: one block at a time, and each thread until it has to wait for others. The
// caller holds the machine's lock. Returns the error that stopped the kernel, if any.
cudaError_t RunGrid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& body);

}  // namespace weft::runtime::cuda::emulator
