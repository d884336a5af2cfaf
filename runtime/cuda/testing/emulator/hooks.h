// Lets tests steer the emulator, and take synchronisation away to show that they would notice.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::runtime::cuda::emulator {

// Decides the order of streams, blocks and threads. It starts as WEFT_EMULATOR_SEED, or else 0.
void SetSeed(uint64_t seed);

// The "file:line" of each __syncthreads reached since `ResetHooks`, in order of first use.
std::vector<std::string> BarrierSites();
// Makes the __syncthreads at one site do nothing. The end of a site, "norm.cu:40", is enough.
void SkipBarrier(std::string_view site);

// Calls of cudaStreamWaitEvent since `ResetHooks`, on the device or else on all of them.
int64_t EventWaits(int device = -1);
// Makes the call with that number, counted in the same way from 0, do nothing.
void DropEventWait(int64_t index, int device = -1);

// Calls of cudaDeviceSynchronize on a device since `ResetHooks`.
int64_t DeviceSynchronizations(int device);

// Restarts the counts, and skips and drops nothing.
void ResetHooks();

// Why the emulator last refused a call or stopped a kernel, in more detail than an error code.
std::string LastComplaint();

}  // namespace weft::runtime::cuda::emulator
