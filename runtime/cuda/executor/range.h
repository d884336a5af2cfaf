#pragma once

#include <nvtx3/nvToolsExt.h>

#include <mutex>

namespace weft::cuda {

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

}  // namespace weft::cuda
