// What a kernel that was compiled for the host calls in the emulator.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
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

enum class WarpOp : uint8_t { kSync, kBallot, kShuffle, kShuffleXor, kShuffleDown, kTogether };

// Waits for the lanes in `mask`. A shuffle returns the `value` of the lane that `selector` and
// `width` name, and a ballot the lanes whose `value` is not zero.
uint64_t MeetWarp(WarpOp op, unsigned mask, uint64_t value = 0, int selector = 0, int width = 32);

// Waits for all 32 lanes, and then calls `instruction` once, with the `operands` of each.
using WarpInstruction = void (*)(const std::array<void*, 32>& operands);
void RunTogether(WarpInstruction instruction, void* operands);

// cp.async of 16 bytes, or of zeros if `from` is null. `to` holds poison until this thread waits.
void StartCopy(const void* from, void* to);
void WaitForCopies();
// cp.async.commit_group, and cp.async.wait_group for all groups but the newest `unfinished`.
void CommitCopies();
void WaitForGroups(int unfinished);

// mma.sync and ldmatrix, as runtime/cuda/attention/tensor_tiles/instructions.h describes them.
void MultiplyAdd(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&sums)[4]);
void LoadMatrices(bool transposed, const void* row, uint32_t (&to)[4]);

bool IsInDynamicShared(const void* address, size_t bytes);

}  // namespace weft::runtime::cuda::emulator
