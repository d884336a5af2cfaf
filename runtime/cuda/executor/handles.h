// RAII wrappers for the CUDA runtime's handles, and for NVTX ranges.
#pragma once

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <type_traits>

#include "absl/status/statusor.h"
#include "autograd/base/status.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using DeviceBytes = Owned<std::byte*, cudaFree>;
using PinnedBytes = Owned<std::byte*, cudaFreeHost>;
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
using OwnedGraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

inline absl::StatusOr<OwnedEvent> CreateEvent(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  WEFT_RETURN_IF_ERROR(ToStatus(cudaEventCreateWithFlags(&event, flags)));
  return OwnedEvent(event);
}

// Names a scope for Nsight Systems. It costs next to nothing when no profiler is attached.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name) {
    // NVTX would initialise itself on first use, racing with the other ranks' threads.
    static std::once_flag initialised;
    std::call_once(initialised, nvtxInitialize, nullptr);
    nvtxRangePushA(name);
  }
  ~NvtxRange() { nvtxRangePop(); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace weft::runtime::cuda
