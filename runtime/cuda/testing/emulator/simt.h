// What a kernel that was compiled for the host calls in the emulator.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

namespace weft::runtime::cuda::emulator {

// Copies a launch's arguments, and returns what each of its threads runs.
using KernelBinder = std::function<void()> (*)(const void* kernel, void** arguments);

void RegisterKernel(const void* kernel, KernelBinder binder, size_t parameter_bytes);

template <typename... Params>
std::function<void()> BindKernel(const void* kernel, void** arguments) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return [entry = reinterpret_cast<void (*)(Params...)>(const_cast<void*>(kernel)),
            ... copies = *static_cast<Params*>(arguments[kIndex])] { entry(copies...); };
  }(std::index_sequence_for<Params...>());
}

// Tells cudaLaunchKernel the parameter types, as the code that nvcc generates does.
template <typename... Params>
void RegisterKernel(void (*kernel)(Params...)) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some parameters are pointers.
  const size_t parameter_bytes = (sizeof(Params) + ... + 0);
  RegisterKernel(reinterpret_cast<const void*>(kernel), BindKernel<Params...>, parameter_bytes);
}

// The rest is for the threads of a running kernel.

void* DynamicSharedMemory();

// Abandons the kernel, and leaves `error` on its device.
[[noreturn]] void Trap(cudaError_t error, const char* why);

void SyncBlock(const char* file, int line);

enum class WarpOp : uint8_t { kSync, kBallot, kShuffle, kShuffleXor, kShuffleDown };

// Waits for the lanes in `mask`. A shuffle returns the `value` of the lane that `selector` and
// `width` name, and a ballot the lanes whose `value` is not zero.
uint64_t MeetWarp(WarpOp op, unsigned mask, uint64_t value = 0, int selector = 0, int width = 32);

}  // namespace weft::runtime::cuda::emulator
