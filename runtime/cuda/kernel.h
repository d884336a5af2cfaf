// CUDA kernels, and their registry. An op's kernel is host code that enqueues work on a stream.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "runtime/cuda/choice/kernel_choice.h"
#include "runtime/cuda/device/types.h"
#include "runtime/plan/binding.h"

namespace weft::runtime::cuda {

class NcclChannel;

// All addresses are the device's, aligned to 64 bytes, and the same in every call. A result shares
// memory with an operand only where `OpDef::overwrites` allows, and then has the same address and
// size.
struct KernelCall {
  cudaStream_t stream;
  absl::Span<void* const> operands;
  absl::Span<void* const> results;
  std::byte* workspace;                  // With any contents.
  const std::byte* constants;            // A copy of `Kernel::constants`.
  const NcclChannel* channel = nullptr;  // For a collective: the ranks of `GroupOf`.

  // An index past the last operand gives null, which suits optional operands.
  template <typename T = void>
  const T* operand(size_t index) const {
    return index < operands.size() ? static_cast<const T*>(operands[index]) : nullptr;
  }
  template <typename T = void>
  T* result(size_t index = 0) const {
    return static_cast<T*>(results[index]);
  }
};

struct Kernel {
  // Only enqueues, so that the stream may be capturing: it neither allocates nor synchronises, and
  // reads no device memory. Except in a collective, it is not called if all the results are empty.
  std::function<absl::Status(const KernelCall&)> run;
  int64_t workspace_bytes = 0;
  std::vector<std::byte> constants;
  // If set, called once before any run or capture, on the rank's thread with its device current,
  // for what needs the device: library handles, heuristics, checks. It may synchronise, and must
  // leave the operands and results alone.
  std::function<absl::Status(const KernelCall&)> load;
};

struct KernelDef {
  std::string op;
  // Also called while planning, perhaps on a host with no GPU, so it makes no CUDA call.
  std::function<Kernel(const BoundNode&)> prepare;
  // Decides from attributes and types alone. Unset means every node of the op.
  std::function<bool(const Node&)> accepts;
  // Tells an op's kernels apart. The one that ChooseKernel names is the one that runs.
  std::string_view name = kPlainKernel;
};

// Adds a kernel for the life of the process.
class KernelRegistration {
 public:
  explicit KernelRegistration(const KernelDef& kernel);
};

// Whether any kernel accepts the node.
bool HasCudaKernel(const Node& node);

// Plans are made before any GPU is seen, so this chooses for the default GpuTraits. A kernel that
// needs more than the real GPU has must fall back when it is loaded.
absl::StatusOr<Kernel> PrepareKernel(const Node& node, int rank);

inline Element ElementOf(const ShardType& shard) { return static_cast<Element>(shard.dtype); }

absl::Status ToStatus(cudaError_t error);

}  // namespace weft::runtime::cuda
