// The runtime's calls about devices and errors.

#include <cstdio>
#include <utility>

#include "runtime/cuda/testing/emulator/machine.h"

namespace weft::runtime::cuda::emulator {
namespace {

cudaError_t CheckDevice(Machine& machine, int device) {
  if (device >= 0 && device < std::ssize(machine.devices)) return cudaSuccess;
  return machine.Refuse(cudaErrorInvalidDevice, "no such device");
}

constexpr std::pair<cudaError_t, const char*> kErrorStrings[] = {
    {cudaSuccess, "no error"},
    {cudaErrorInvalidValue, "invalid argument"},
    {cudaErrorMemoryAllocation, "out of memory"},
    {cudaErrorInvalidConfiguration, "invalid configuration argument"},
    {cudaErrorInvalidPitchValue, "invalid pitch argument"},
    {cudaErrorInvalidMemcpyDirection, "invalid copy direction"},
    {cudaErrorInvalidDeviceFunction, "invalid device function"},
    {cudaErrorNoDevice, "no CUDA-capable device is detected"},
    {cudaErrorInvalidDevice, "invalid device ordinal"},
    {cudaErrorInvalidResourceHandle, "invalid resource handle"},
    {cudaErrorIllegalState, "not possible in the present state"},
    {cudaErrorNotReady, "device not ready"},
    {cudaErrorIllegalAddress, "illegal memory access"},
    {cudaErrorMisalignedAddress, "misaligned address"},
    {cudaErrorLaunchFailure, "a kernel failed"},
    {cudaErrorNotSupported, "operation not supported"},
    {cudaErrorStreamCaptureUnsupported, "not permitted during a capture"},
    {cudaErrorStreamCaptureInvalidated, "an earlier error spoilt the capture"},
    {cudaErrorStreamCaptureMerge, "two captures would merge"},
    {cudaErrorStreamCaptureUnmatched, "the capture began in another stream"},
    {cudaErrorStreamCaptureUnjoined, "the capture has unjoined work"},
    {cudaErrorStreamCaptureIsolation, "a capture would depend on uncaptured work"},
    {cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture"},
    {cudaErrorCapturedEvent, "the event was last recorded in a capture"},
    {cudaErrorStreamCaptureWrongThread, "the capture began on another thread"},
};

}  // namespace

extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  for (const auto& [known, text] : kErrorStrings) {
    if (known == error) return text;
  }
  return "unrecognized error code";
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = DeviceCall([](Machine&) { return ThisThread().last_error; });
  ThisThread().last_error = cudaSuccess;
  return error;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(Machine::Get().devices.size());
  return HostCall([](Machine&) { return cudaSuccess; });
}

cudaError_t cudaGetDevice(int* device) {
  *device = ThisThread().device;
  return HostCall([](Machine&) { return cudaSuccess; });
}

cudaError_t cudaSetDevice(int device) {
  return HostCall([&](Machine& machine) {
    WEFT_RETURN_IF_CUDA_ERROR(CheckDevice(machine, device));
    ThisThread().device = device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return HostCall([&](Machine& machine) {
    WEFT_RETURN_IF_CUDA_ERROR(CheckDevice(machine, device));
    cudaDeviceProp& out = *properties = {};
    std::snprintf(out.name, sizeof(out.name), "Emulated H100");
    out.uuid.bytes[0] = static_cast<char>(device + 1);
    out.pciBusID = device;
    out.major = 9;
    out.totalGlobalMem = kDeviceBytes;
    out.multiProcessorCount = 132;
    out.warpSize = 32;
    out.l2CacheSize = 50 << 20;
    out.regsPerBlock = out.regsPerMultiprocessor = 64 << 10;
    out.maxThreadsPerBlock = kMaxThreadsPerBlock;
    out.maxThreadsPerMultiProcessor = 2048;
    out.sharedMemPerBlock = kDefaultSharedBytes;
    out.sharedMemPerBlockOptin = kOptInSharedBytes;
    out.sharedMemPerMultiprocessor = 228 << 10;
    out.unifiedAddressing = out.concurrentKernels = out.streamPrioritiesSupported = 1;
    std::memcpy(out.maxThreadsDim, kMaxBlock, sizeof(kMaxBlock));
    std::memcpy(out.maxGridSize, kMaxGrid, sizeof(kMaxGrid));
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp all;
  WEFT_RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties(&all, device));
  const std::pair<cudaDeviceAttr, size_t> known[] = {
      {cudaDevAttrComputeCapabilityMajor, all.major},
      {cudaDevAttrComputeCapabilityMinor, all.minor},
      {cudaDevAttrMultiProcessorCount, all.multiProcessorCount},
      {cudaDevAttrWarpSize, all.warpSize},
      {cudaDevAttrL2CacheSize, all.l2CacheSize},
      {cudaDevAttrMaxThreadsPerBlock, all.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, all.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, all.sharedMemPerBlockOptin},
  };
  return HostCall([&](Machine& machine) {
    for (const auto& [name, number] : known) {
      if (name != attribute) continue;
      *value = static_cast<int>(number);
      return cudaSuccess;
    }
    return machine.Refuse(cudaErrorInvalidValue, "the attribute is not emulated");
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return DeviceCall([](Machine&) { return cudaSuccess; });
}

cudaError_t cudaDeviceSynchronize() {
  return DeviceCall([](Machine& machine) {
    for (const auto& capture : machine.captures) {
      if (capture->graph.device != ThisThread().device) continue;
      return machine.Refuse(*capture, cudaErrorStreamCaptureUnsupported,
                            "a device is synchronised while one of its streams captures");
    }
    ++machine.hooks.device_synchronizations[ThisThread().device];
    return machine.WaitForDevice(ThisThread().device);
  });
}

cudaError_t cudaDeviceReset() {
  return HostCall([](Machine& machine) {
    const int device = ThisThread().device;
    // Queued work of a failed device is skipped, which empties its streams.
    machine.current().sticky_error = cudaErrorLaunchFailure;
    machine.WaitForDevice(device);
    const auto on_device = [&](const auto& entry) { return entry.second->device == device; };
    std::erase_if(machine.streams.live, on_device);
    std::erase_if(machine.events.live, on_device);
    std::erase_if(machine.executables.live, on_device);
    std::erase_if(machine.captures, [&](const auto& open) { return open->graph.device == device; });
    machine.FreeAllOf(device);
    machine.current() = {std::make_shared<Stream>(Stream{device, ++machine.lanes, false})};
    ThisThread().last_error = cudaSuccess;
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace weft::runtime::cuda::emulator
