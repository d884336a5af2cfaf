// The runtime's calls about streams and events.

#include <utility>

#include "runtime/cuda/testing/emulator/machine.h"
#include "runtime/cuda/testing/emulator/streams.h"

namespace weft::runtime::cuda::emulator {
namespace {

cudaError_t AwaitStream(cudaStream_t handle, bool block) {
  return StreamCall(handle, [&](Machine& machine, Stream& stream) {
    if (stream.capture != nullptr) {
      return machine.Refuse(*stream.capture, cudaErrorStreamCaptureUnsupported,
                            "the host waits for a capturing stream");
    }
    WEFT_RETURN_IF_CUDA_ERROR(machine.CheckNoCapture("a wait for a stream"));
    // The legacy stream also stands for the blocking ones.
    if (&stream == machine.current().legacy_stream.get()) machine.Append(stream, nullptr);
    return block ? machine.Wait(stream.last, stream.device)
                 : machine.Poll(stream.last, stream.device);
  });
}

cudaError_t FindEvent(Machine& machine, cudaEvent_t handle, std::shared_ptr<Event>& event) {
  event = machine.events.Find(handle);
  return event ? cudaSuccess : machine.Refuse(cudaErrorInvalidResourceHandle, "no such event");
}

cudaError_t RefuseCapturedEvent(Machine& machine, const Event& event) {
  return machine.Refuse(*event.capture, cudaErrorCapturedEvent,
                        "an event that was recorded in a capture is used outside it");
}

cudaError_t AwaitEvent(cudaEvent_t handle, bool block) {
  return DeviceCall([&](Machine& machine) {
    std::shared_ptr<Event> event;
    WEFT_RETURN_IF_CUDA_ERROR(FindEvent(machine, handle, event));
    if (event->capture != nullptr) return RefuseCapturedEvent(machine, *event);
    WEFT_RETURN_IF_CUDA_ERROR(machine.CheckNoCapture("a wait for an event"));
    return block ? machine.Wait(event->recorded, event->device)
                 : machine.Poll(event->recorded, event->device);
  });
}

// Adds the stream to the capture that the event was recorded in.
cudaError_t WaitInCapture(Machine& machine, Stream& stream, const Event& event, bool ordered) {
  Capture& capture = *event.capture;
  if (capture.ended) return RefuseCapturedEvent(machine, event);
  if (&stream == machine.current().legacy_stream.get()) {
    return machine.Refuse(capture, cudaErrorStreamCaptureImplicit,
                          "the legacy stream cannot join a capture");
  }
  if (stream.capture != nullptr && stream.capture != event.capture) {
    return machine.Refuse(*stream.capture, cudaErrorStreamCaptureMerge,
                          "a stream waits for an event of another capture");
  }
  stream.capture = event.capture;
  if (ordered)
    stream.captured_nodes.insert(event.captured_nodes.begin(), event.captured_nodes.end());
  return cudaSuccess;
}

}  // namespace

int CurrentDevice() { return ThisThread().device; }

cudaError_t Enqueue(cudaStream_t handle, std::function<bool()> try_run) {
  return StreamCall(handle, [&](Machine& machine, Stream& stream) {
    if (stream.device != ThisThread().device) {
      return machine.Refuse(cudaErrorInvalidResourceHandle, "the stream is another device's");
    }
    machine.Submit(stream, std::move(try_run));
    return cudaSuccess;
  });
}

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return DeviceCall([&](Machine& machine) {
    if (flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
    *stream =
        machine.streams.Add({ThisThread().device, ++machine.lanes, flags == cudaStreamDefault});
    return cudaSuccess;
  });
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}
// A priority promises no order.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return DeviceCall([&](Machine& machine) {
    const std::shared_ptr<Stream> stream = machine.streams.Find(handle);
    if (stream == nullptr) return machine.Refuse(cudaErrorInvalidResourceHandle, "no such stream");
    if (stream->capture != nullptr) {
      return machine.Refuse(*stream->capture, cudaErrorStreamCaptureUnsupported,
                            "a capturing stream is destroyed");
    }
    std::vector<TaskPtr>& orphans = machine.devices[stream->device].orphans;
    std::erase_if(orphans, [](const TaskPtr& task) { return task->done; });
    if (stream->last != nullptr) orphans.push_back(stream->last);
    machine.streams.live.erase(handle);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return AwaitStream(stream, true); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return AwaitStream(stream, false); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags) {
  return StreamCall(stream_handle, [&](Machine& machine, Stream& stream) {
    std::shared_ptr<Event> event;
    WEFT_RETURN_IF_CUDA_ERROR(FindEvent(machine, handle, event));
    if (flags != cudaEventWaitDefault) {
      return machine.Refuse(cudaErrorNotSupported, "external waits are not emulated");
    }
    const bool ordered = !machine.hooks.ReachEventWait(stream.device);
    if (event->capture != nullptr) return WaitInCapture(machine, stream, *event, ordered);
    if (event->recorded == nullptr) return cudaSuccess;
    if (stream.capture != nullptr) {
      return machine.Refuse(*stream.capture, cudaErrorStreamCaptureIsolation,
                            "a capturing stream waits for an event from outside the capture");
    }
    if (ordered) machine.Append(stream, nullptr, {event->recorded});
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return DeviceCall([&](Machine& machine) {
    if (flags > (cudaEventBlockingSync | cudaEventDisableTiming)) return cudaErrorInvalidValue;
    *event = machine.events.Add({ThisThread().device, (flags & cudaEventDisableTiming) == 0});
    return cudaSuccess;
  });
}
cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return DeviceCall([&](Machine& machine) {
    return machine.events.live.erase(event) == 1 ? cudaSuccess : cudaErrorInvalidResourceHandle;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  return StreamCall(stream_handle, [&](Machine& machine, Stream& stream) {
    std::shared_ptr<Event> event;
    WEFT_RETURN_IF_CUDA_ERROR(FindEvent(machine, handle, event));
    if (event->device != stream.device) {
      return machine.Refuse(cudaErrorInvalidResourceHandle, "the event is another device's");
    }
    event->capture = stream.capture;
    event->captured_nodes = stream.captured_nodes;
    event->recorded = stream.capture ? nullptr : machine.Append(stream, nullptr);
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return AwaitEvent(event, true); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return AwaitEvent(event, false); }

// Runs nothing, so it fails for a caller that has not waited.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return DeviceCall([&](Machine& machine) {
    std::shared_ptr<Event> first;
    std::shared_ptr<Event> last;
    WEFT_RETURN_IF_CUDA_ERROR(FindEvent(machine, start, first));
    WEFT_RETURN_IF_CUDA_ERROR(FindEvent(machine, end, last));
    for (const Event* event : {first.get(), last.get()}) {
      if (event->capture != nullptr) return RefuseCapturedEvent(machine, *event);
      if (!event->timed || event->recorded == nullptr || event->device != first->device) {
        return machine.Refuse(cudaErrorInvalidResourceHandle,
                              "timing needs two recorded, timed events of one device");
      }
    }
    if (!first->recorded->done || !last->recorded->done) return cudaErrorNotReady;
    *ms = static_cast<float>(last->recorded->done_at_ms - first->recorded->done_at_ms);
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace weft::runtime::cuda::emulator
