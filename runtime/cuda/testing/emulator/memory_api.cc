// The runtime's calls that allocate, copy and fill memory.

#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <utility>

#include "runtime/cuda/testing/emulator/machine.h"
#include "runtime/cuda/testing/emulator/streams.h"

namespace weft::runtime::cuda::emulator {
namespace {

constexpr size_t kAlignment = 256;
// Poison after each allocation, so that builds without a sanitizer also notice an overrun.
constexpr size_t kFenceBytes = 256;

struct Allocation {
  size_t bytes;
  int device;
  bool pinned;
};

std::map<char*, Allocation, std::less<>>& Allocations() {
  static auto* const kAllocations = new std::map<char*, Allocation, std::less<>>;
  return *kAllocations;
}

enum class Place { kPageable, kPinned, kDevice, kOutOfBounds };

Place PlaceOf(const void* address, size_t bytes) {
  const auto* first = static_cast<const char*>(address);
  if (first == nullptr) return Place::kOutOfBounds;
  const auto next = Allocations().upper_bound(first);
  if (next == Allocations().begin()) return Place::kPageable;
  const auto& [base, allocation] = *std::prev(next);
  const size_t offset = first - base;
  if (offset >= allocation.bytes + kFenceBytes) return Place::kPageable;
  if (offset > allocation.bytes || bytes > allocation.bytes - offset) return Place::kOutOfBounds;
  return allocation.pinned ? Place::kPinned : Place::kDevice;
}

cudaError_t Allocate(void** address, size_t bytes, bool pinned) {
  return DeviceCall([&](Machine& machine) {
    WEFT_RETURN_IF_CUDA_ERROR(machine.CheckNoCapture("an allocation"));
    *address = nullptr;
    if (bytes == 0) return cudaSuccess;
    size_t& used = machine.current().used_bytes;
    if (bytes > kDeviceBytes - (pinned ? 0 : used) ||
        posix_memalign(address, kAlignment, bytes + kFenceBytes) != 0) {
      return cudaErrorMemoryAllocation;
    }
    auto* base = static_cast<char*>(*address);
    Poison(base, bytes);
    Poison(base + bytes, kFenceBytes);
    ASAN_POISON_MEMORY_REGION(base + bytes, kFenceBytes);
    Allocations()[base] = {bytes, ThisThread().device, pinned};
    if (!pinned) used += bytes;
    return cudaSuccess;
  });
}

cudaError_t Free(void* address, bool pinned) {
  return DeviceCall([&](Machine& machine) {
    WEFT_RETURN_IF_CUDA_ERROR(machine.CheckNoCapture("a release of memory"));
    if (address == nullptr) return cudaSuccess;
    auto* base = static_cast<char*>(address);
    const auto found = Allocations().find(base);
    if (found == Allocations().end() || found->second.pinned != pinned) {
      return machine.Refuse(cudaErrorInvalidValue, "not the start of an allocation of that kind");
    }
    const Allocation allocation = found->second;
    WEFT_RETURN_IF_CUDA_ERROR(machine.WaitForDevice(allocation.device));
    char fence[kFenceBytes];
    Poison(fence, kFenceBytes);
    ASAN_UNPOISON_MEMORY_REGION(base + allocation.bytes, kFenceBytes);
    const bool overrun = std::memcmp(base + allocation.bytes, fence, kFenceBytes) != 0;
    if (!pinned) machine.devices[allocation.device].used_bytes -= allocation.bytes;
    Allocations().erase(base);
    std::free(base);
    if (!overrun) return cudaSuccess;
    return machine.Refuse(cudaErrorIllegalAddress, "something wrote past the end of an allocation");
  });
}

struct Rows {
  size_t width;
  size_t height;

  size_t Span(size_t pitch) const { return (height - 1) * pitch + width; }
  void Copy(void* to, size_t to_pitch, const void* from, size_t from_pitch) const {
    for (size_t row = 0; row < height; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  static_cast<const char*>(from) + row * from_pitch, width);
    }
  }
};

cudaError_t CheckDirection(Machine& machine, Place to, Place from, cudaMemcpyKind kind) {
  if (to == Place::kOutOfBounds || from == Place::kOutOfBounds) {
    return machine.Refuse(cudaErrorInvalidValue, "a copy runs out of its allocation");
  }
  constexpr cudaMemcpyKind kKinds[2][2] = {{cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
                                           {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
  const cudaMemcpyKind actual = kKinds[from == Place::kDevice][to == Place::kDevice];
  if (kind == cudaMemcpyDefault || kind == actual) return cudaSuccess;
  return machine.Refuse(cudaErrorInvalidValue, "a copy's kind does not match its pointers");
}

// Finishes as late as CUDA allows. Even a synchronous copy to a device may return before its data
// has landed, unless that comes from pinned memory.
cudaError_t Copy(void* to, size_t to_pitch, const void* from, size_t from_pitch, Rows rows,
                 cudaMemcpyKind kind, cudaStream_t handle, bool synchronous) {
  return StreamCall(handle, [&](Machine& machine, Stream& stream) {
    if (synchronous) WEFT_RETURN_IF_CUDA_ERROR(machine.CheckNoCapture("a synchronous copy"));
    if (rows.width == 0 || rows.height == 0) return cudaSuccess;
    if (rows.width > to_pitch || rows.width > from_pitch) return cudaErrorInvalidPitchValue;
    const Place target = PlaceOf(to, rows.Span(to_pitch));
    const Place source = PlaceOf(from, rows.Span(from_pitch));
    WEFT_RETURN_IF_CUDA_ERROR(CheckDirection(machine, target, source, kind));
    const auto* to_byte = static_cast<const char*>(to);
    const auto* from_byte = static_cast<const char*>(from);
    if (to_byte < from_byte + rows.width && from_byte < to_byte + rows.width) {
      return machine.Refuse(cudaErrorInvalidValue, "a copy overlaps itself");
    }
    if (stream.capture && (source == Place::kPageable || target == Place::kPageable)) {
      return machine.Refuse(*stream.capture, cudaErrorStreamCaptureUnsupported,
                            "a captured copy uses pageable memory");
    }
    std::vector<char> staged;
    if (source == Place::kPageable) {
      if (synchronous) {
        WEFT_RETURN_IF_CUDA_ERROR(machine.Wait(machine.Append(stream, nullptr), stream.device));
      }
      staged.resize(rows.width * rows.height);
      rows.Copy(staged.data(), rows.width, from, from_pitch);
    }
    machine.Submit(stream, [=, staged = std::move(staged)] {
      if (staged.empty()) rows.Copy(to, to_pitch, from, from_pitch);
      if (!staged.empty()) rows.Copy(to, to_pitch, staged.data(), rows.width);
      return true;
    });
    const bool waits = synchronous && (target != Place::kDevice || source == Place::kPinned);
    return waits ? machine.Wait(stream.last, stream.device) : cudaSuccess;
  });
}

}  // namespace

void Machine::FreeAllOf(int device) {
  std::erase_if(Allocations(), [&](const auto& entry) {
    if (entry.second.device == device) std::free(entry.first);
    return entry.second.device == device;
  });
}

bool IsDeviceMemory(const void* address, size_t bytes) {
  const std::lock_guard lock(Machine::Get().mutex);
  return PlaceOf(address, bytes) == Place::kDevice;
}

extern "C" {

cudaError_t cudaMalloc(void** address, size_t bytes) { return Allocate(address, bytes, false); }
cudaError_t cudaFree(void* address) { return Free(address, false); }
cudaError_t cudaMallocHost(void** address, size_t bytes) { return Allocate(address, bytes, true); }
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return Allocate(address, bytes, true);
}
cudaError_t cudaFreeHost(void* address) { return Free(address, true); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return DeviceCall([&](Machine& machine) {
    *free = kDeviceBytes - machine.current().used_bytes;
    *total = kDeviceBytes;
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return Copy(to, bytes, from, bytes, {bytes, 1}, kind, nullptr, true);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Copy(to, bytes, from, bytes, {bytes, 1}, kind, stream, false);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return Copy(to, to_pitch, from, from_pitch, {width, height}, kind, nullptr, true);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t handle) {
  return StreamCall(handle, [&](Machine& machine, Stream& stream) {
    if (bytes == 0) return cudaSuccess;
    const Place place = PlaceOf(to, bytes);
    if (place == Place::kPageable || place == Place::kOutOfBounds) {
      return machine.Refuse(cudaErrorInvalidValue, "a fill does not lie within an allocation");
    }
    machine.Submit(stream, [=] {
      std::memset(to, value, bytes);
      return true;
    });
    return cudaSuccess;
  });
}
// This does not wait either: it only uses the legacy stream.
cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}

}  // extern "C"
}  // namespace weft::runtime::cuda::emulator
