#include "runtime/cuda/testing/emulator/machine.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace weft::runtime::cuda::emulator {
namespace {

uint32_t NumberFromEnvironment(const char* name, uint32_t fallback) {
  const char* text = std::getenv(name);
  if (text == nullptr) return fallback;
  const char* end = text + std::strlen(text);
  uint32_t number = 0;
  const auto [stop, error] = std::from_chars(text, end, number);
  if (error == std::errc() && stop == end) return number;
  std::fprintf(stderr, "%s must be a whole number, not \"%s\"\n", name, text);
  std::abort();
}

}  // namespace

void Poison(void* address, size_t bytes) {
  auto* at = static_cast<char*>(address);
  size_t filled = std::min(bytes, sizeof(kPoison));
  if (filled > 0) std::memcpy(at, &kPoison, filled);
  for (; filled < bytes; filled *= 2)
    std::memcpy(at + filled, at, std::min(filled, bytes - filled));
}

HostThread& ThisThread() {
  thread_local HostThread thread;
  return thread;
}

Machine::Machine()
    : random(NumberFromEnvironment("WEFT_EMULATOR_SEED", 0)),
      devices(NumberFromEnvironment("WEFT_EMULATED_GPUS", 8)) {
  for (int i = 0; i < std::ssize(devices); ++i) {
    devices[i].legacy_stream = std::make_shared<Stream>(Stream{i, ++lanes, false});
  }
}

Machine& Machine::Get() {
  static auto* const kMachine = new Machine;
  return *kMachine;
}

cudaError_t Machine::Refuse(cudaError_t error, std::string_view why) {
  complaint = why;
  return error;
}

cudaError_t Machine::Refuse(Capture& capture, cudaError_t error, std::string_view why) {
  capture.invalidated = true;
  return Refuse(error, why);
}

cudaError_t Machine::Resolve(cudaStream_t handle, std::shared_ptr<Stream>& stream) {
  if (handle == nullptr || handle == cudaStreamLegacy) {
    stream = current().legacy_stream;
    for (const auto& [unused, other] : streams.live) {
      if (other->device != stream->device || !other->blocking || !other->capture) continue;
      return Refuse(*other->capture, cudaErrorStreamCaptureImplicit,
                    "the legacy stream is used while a blocking stream captures");
    }
    return cudaSuccess;
  }
  stream = streams.Find(handle);
  if (stream == nullptr) return Refuse(cudaErrorInvalidResourceHandle, "no such stream");
  const bool spoilt = stream->capture != nullptr && stream->capture->invalidated;
  return spoilt ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t Machine::CheckNoCapture(std::string_view call) {
  for (const auto& capture : captures) {
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal;
    if (forbids) {
      return Refuse(*capture, cudaErrorStreamCaptureUnsupported,
                    std::string(call) + " is called during a capture");
    }
  }
  return cudaSuccess;
}

void Machine::Submit(Stream& stream, std::function<bool()> try_run) {
  Work work = std::make_shared<std::function<bool()>>(
      [this, device = stream.device, try_run = std::move(try_run)] {
        if (devices[device].sticky_error != cudaSuccess) return true;
        const int callers_device = std::exchange(ThisThread().device, device);
        const bool done = try_run();
        ThisThread().device = callers_device;
        return done;
      });
  if (stream.capture == nullptr) {
    Append(stream, std::move(work));
    return;
  }
  std::vector<GraphNode>& nodes = stream.capture->graph.nodes;
  nodes.push_back({std::move(work), stream.lane, stream.captured_nodes});
  stream.captured_nodes = {static_cast<int>(nodes.size()) - 1};
}

TaskPtr Machine::Append(Stream& stream, Work work, std::vector<TaskPtr> before) {
  const Stream& legacy = *devices[stream.device].legacy_stream;
  before.push_back(stream.last);
  if (stream.blocking) before.push_back(legacy.last);
  if (&stream == &legacy) {
    for (const auto& [unused, other] : streams.live) {
      if (other->device == stream.device && other->blocking) before.push_back(other->last);
    }
  }
  return stream.last = scheduler.Add(std::move(work), stream.lane, before);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): running work may drop the other owners.
cudaError_t Machine::Poll(TaskPtr task, int device) {
  const bool done = task == nullptr || scheduler.RunUntil(*task);
  WEFT_RETURN_IF_CUDA_ERROR(devices[device].sticky_error);
  return done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t Machine::Wait(const TaskPtr& task, int device) {
  // Keep a copy, since another thread may reassign `task` while this one sleeps.
  for (const TaskPtr awaited = task;;) {  // NOLINT(performance-unnecessary-copy-initialization)
    const cudaError_t state = Poll(awaited, device);
    if (state != cudaErrorNotReady) return state;
    // Work may be blocked on anything, such as a flag of the host's, so there is no signal to
    // await.
    mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    mutex.lock();
  }
}

cudaError_t Machine::WaitForDevice(int device) {
  std::vector<TaskPtr> ends = devices[device].orphans;
  ends.push_back(devices[device].legacy_stream->last);
  for (const auto& [unused, stream] : streams.live) {
    if (stream->device == device) ends.push_back(stream->last);
  }
  return Wait(scheduler.Add(nullptr, 0, ends), device);
}

}  // namespace weft::runtime::cuda::emulator
