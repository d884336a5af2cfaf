// The calls of a Channel, on device memory and a stream.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "runtime/cuda/nccl/library.h"

namespace weft::runtime::cuda {

absl::Status ToStatus(const Nccl& nccl, ncclResult_t result);

// Whether NCCL gives what the CPU does. It has no logsumexp, and its max and min drop NaNs.
bool NcclCanReduce(DType dtype, Reduction reduction);

// Calls only enqueue. Counts and overlaps are as for a Channel. NCCL chooses the order of a sum,
// and may round bf16 after each term.
class NcclChannel {
 public:
  // This rank is member `index` of `comm`.
  NcclChannel(const Nccl& nccl, ncclComm_t comm, int index)
      : nccl_(nccl), comm_(comm), index_(index) {}

  // These two need `NcclCanReduce`.
  absl::Status AllReduce(cudaStream_t stream, const void* in, void* out, int64_t count, DType dtype,
                         Reduction reduction) const;
  absl::Status ReduceScatter(cudaStream_t stream, const void* in, void* out,
                             absl::Span<const int64_t> counts, DType dtype,
                             Reduction reduction) const;
  absl::Status AllGather(cudaStream_t stream, const void* in, void* out,
                         absl::Span<const int64_t> counts, DType dtype) const;
  absl::Status AllToAll(cudaStream_t stream, const void* in, absl::Span<const int64_t> send_bytes,
                        void* out, absl::Span<const int64_t> receive_bytes) const;

 private:
  // The calls in a group progress together, so none waits for another.
  absl::Status InGroup(absl::FunctionRef<absl::Status()> calls) const;
  absl::Status Check(ncclResult_t result) const { return ToStatus(nccl_, result); }

  const Nccl& nccl_;
  ncclComm_t comm_;
  int index_;
};

}  // namespace weft::runtime::cuda
