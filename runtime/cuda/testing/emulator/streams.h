// What the stand-ins for CUDA's libraries need of the emulator.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>

namespace weft::runtime::cuda::emulator {

// Adds work to a stream of the current device, or to the graph that it is capturing, and then every
// launch of the graph runs the same object. `try_run` returns false while it is blocked, and is
// tried again later. It is called on any host thread that waits for any device, but never during
// another, and must not wait itself.
cudaError_t Enqueue(cudaStream_t handle, std::function<bool()> try_run);

// The calling thread's device.
int CurrentDevice();

// Whether the bytes lie within one live cudaMalloc, of any device.
bool IsDeviceMemory(const void* address, size_t bytes);

}  // namespace weft::runtime::cuda::emulator
