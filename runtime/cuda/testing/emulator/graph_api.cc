// The runtime's calls that capture streams into graphs, and launch those.

#include <utility>

#include "runtime/cuda/testing/emulator/machine.h"

namespace weft::runtime::cuda::emulator {
namespace {

// Whether the origin stream has waited for everything that was captured.
bool IsJoined(const Capture& capture) {
  std::set<int> followed = capture.origin->captured_nodes;
  for (const GraphNode& node : capture.graph.nodes) {
    followed.insert(node.before.begin(), node.before.end());
  }
  return followed.size() == capture.graph.nodes.size();
}

void Close(Machine& machine, const std::shared_ptr<Capture>& capture) {
  capture->ended = true;
  std::erase(machine.captures, capture);
  for (const auto& [unused, stream] : machine.streams.live) {
    if (stream->capture != capture) continue;
    stream->capture = nullptr;
    stream->captured_nodes.clear();
  }
}

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return StreamCall(handle, [&](Machine& machine, Stream& stream) {
    if (&stream == machine.current().legacy_stream.get()) {
      return machine.Refuse(cudaErrorStreamCaptureUnsupported, "the legacy stream cannot capture");
    }
    if (stream.capture) return machine.Refuse(cudaErrorIllegalState, "it is already capturing");
    stream.capture = std::make_shared<Capture>(
        Capture{&stream, mode, std::this_thread::get_id(), {stream.device}});
    machine.captures.push_back(stream.capture);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return DeviceCall([&](Machine& machine) {
    *graph = nullptr;
    const std::shared_ptr<Stream> stream = machine.streams.Find(handle);
    const std::shared_ptr<Capture> capture = stream ? stream->capture : nullptr;
    if (capture == nullptr) return machine.Refuse(cudaErrorIllegalState, "it is not capturing");
    if (capture->origin != stream.get()) {
      return machine.Refuse(*capture, cudaErrorStreamCaptureUnmatched, "it only joined a capture");
    }
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id()) {
      return machine.Refuse(*capture, cudaErrorStreamCaptureWrongThread, "another thread began it");
    }
    const bool joined = IsJoined(*capture);
    Close(machine, capture);
    TaskGraph captured = std::move(capture->graph);
    if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    if (!joined) return machine.Refuse(cudaErrorStreamCaptureUnjoined, "a fork was not joined");
    *graph = machine.graphs.Add(std::move(captured));
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return DeviceCall([&](Machine& machine) {
    std::shared_ptr<Stream> stream;
    const cudaError_t error = machine.Resolve(handle, stream);
    if (error == cudaErrorStreamCaptureInvalidated) {
      *status = cudaStreamCaptureStatusInvalidated;
      return cudaSuccess;
    }
    WEFT_RETURN_IF_CUDA_ERROR(error);
    *status = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t handle,
                                 unsigned long long /*flags*/) {
  return DeviceCall([&](Machine& machine) {
    const std::shared_ptr<TaskGraph> graph = machine.graphs.Find(handle);
    if (graph == nullptr) return machine.Refuse(cudaErrorInvalidValue, "no such graph");
    *executable = machine.executables.Add(*graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t handle) {
  return StreamCall(handle, [&](Machine& machine, Stream& /*stream*/) {
    return machine.executables.Find(executable) ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return StreamCall(handle, [&](Machine& machine, Stream& stream) {
    const std::shared_ptr<TaskGraph> graph = machine.executables.Find(executable);
    if (graph == nullptr || graph->device != stream.device) {
      return machine.Refuse(cudaErrorInvalidValue, "the stream's device has no such graph");
    }
    if (stream.capture != nullptr) {
      return machine.Refuse(*stream.capture, cudaErrorStreamCaptureUnsupported,
                            "a graph is launched into a capture");
    }
    const TaskPtr start = machine.Append(stream, nullptr, {graph->last_launch});
    std::vector<TaskPtr> tasks;
    tasks.reserve(graph->nodes.size());
    for (const GraphNode& node : graph->nodes) {
      std::vector<TaskPtr> before = {start};
      for (const int earlier : node.before) before.push_back(tasks[earlier]);
      tasks.push_back(machine.scheduler.Add(node.work, node.lane, before));
    }
    graph->last_launch = machine.Append(stream, nullptr, std::move(tasks));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return DeviceCall([&](Machine& machine) {
    return machine.graphs.live.erase(graph) == 1 ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return DeviceCall([&](Machine& machine) {
    return machine.executables.live.erase(executable) == 1 ? cudaSuccess : cudaErrorInvalidValue;
  });
}

}  // extern "C"
}  // namespace weft::runtime::cuda::emulator
