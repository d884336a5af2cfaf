// The runtime's calls that launch kernels.

#include "runtime/cuda/testing/emulator/machine.h"
#include "runtime/cuda/testing/emulator/simt.h"
#include "runtime/cuda/testing/emulator/streams.h"

namespace weft::runtime::cuda::emulator {
namespace {

constexpr size_t kMaxParameterBytes = 32764;

struct KernelEntry {
  KernelBinder binder;
  size_t parameter_bytes;
};

std::map<const void*, KernelEntry>& Kernels() {
  static auto* const kKernels = new std::map<const void*, KernelEntry>;
  return *kKernels;
}

// Static shared memory counts as none here. nvcc holds it to its own limit.
int& DynamicSharedLimit(Machine& machine, const void* kernel) {
  return machine.current()
      .dynamic_shared_limits.try_emplace(kernel, kDefaultSharedBytes)
      .first->second;
}

bool Fits(dim3 size, const int (&limits)[3]) {
  const auto within = [](int64_t extent, int limit) { return extent >= 1 && extent <= limit; };
  return within(size.x, limits[0]) && within(size.y, limits[1]) && within(size.z, limits[2]);
}

}  // namespace

void RegisterKernel(const void* kernel, KernelBinder binder, size_t parameter_bytes) {
  const std::lock_guard lock(Machine::Get().mutex);
  Kernels()[kernel] = {binder, parameter_bytes};
}

extern "C" {

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return DeviceCall([&](Machine& machine) {
    if (!Kernels().contains(kernel)) return cudaErrorInvalidDeviceFunction;
    *attributes = {};
    attributes->maxThreadsPerBlock = kMaxThreadsPerBlock;
    attributes->maxDynamicSharedSizeBytes = DynamicSharedLimit(machine, kernel);
    return cudaSuccess;
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return DeviceCall([&](Machine& machine) {
    if (!Kernels().contains(kernel)) return cudaErrorInvalidDeviceFunction;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
      return machine.Refuse(cudaErrorInvalidValue, "the attribute is not emulated");
    }
    if (value < 0 || value > kOptInSharedBytes) {
      return machine.Refuse(cudaErrorInvalidValue, "no block can have that much shared memory");
    }
    DynamicSharedLimit(machine, kernel) = value;
    return cudaSuccess;
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return DeviceCall([&](Machine& machine) {
    const auto found = Kernels().find(kernel);
    if (found == Kernels().end()) return cudaErrorInvalidDeviceFunction;
    if (!Fits(grid, kMaxGrid) || !Fits(block, kMaxBlock) ||
        block.x * block.y * block.z > kMaxThreadsPerBlock) {
      return machine.Refuse(cudaErrorInvalidConfiguration, "a grid or block is empty or too large");
    }
    if (shared_bytes > static_cast<size_t>(DynamicSharedLimit(machine, kernel))) {
      return machine.Refuse(cudaErrorInvalidValue,
                            "the kernel has not opted in to that much memory");
    }
    if (found->second.parameter_bytes > kMaxParameterBytes) {
      return machine.Refuse(cudaErrorInvalidValue, "the kernel's parameters are too large");
    }
    return Enqueue(stream, [=, &machine, body = found->second.binder(kernel, arguments)] {
      machine.current().sticky_error = RunGrid(grid, block, shared_bytes, body);
      return true;
    });
  });
}

}  // extern "C"
}  // namespace weft::runtime::cuda::emulator
