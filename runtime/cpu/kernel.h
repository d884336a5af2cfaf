// CPU kernels, and their registry. Users register their own just as the built-in ones do:
//
//   const KernelRegistration kCube({"cube", [](const KernelSetup& setup) {
//     return Kernel([count = setup.result().size()](const KernelCall& call) {
//       for (int64_t i = 0; i < count; ++i) call.result()[i] = std::pow(call.operand(0)[i], 3);
//     });
//   }});
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "autograd/ir/graph.h"
#include "runtime/cpu/math/thread_pool.h"
#include "runtime/plan/binding.h"

namespace weft {

class Channel;

struct KernelSetup : BoundNode {
  int threads;
};

// A result shares memory with an operand only where `OpDef::overwrites` allows, and then both have
// the same address and size.
struct KernelCall {
  ThreadPool& pool;
  absl::Span<void* const> operands;
  absl::Span<void* const> results;
  std::byte* workspace;  // Aligned to 64 bytes, with any contents.
  Channel* channel;      // For a collective: the ranks of `GroupOf`.
  // If not null, `dispatch` and `combine` write here how many bytes they sent or received,
  // whichever is more.
  int64_t* link_bytes = nullptr;

  // An index past the last operand gives null, which suits optional operands. A bool takes one
  // byte.
  template <typename T = float>
  const T* operand(size_t index) const {
    return index < operands.size() ? static_cast<const T*>(operands[index]) : nullptr;
  }
  template <typename T = float>
  T* result(size_t index = 0) const {
    return static_cast<T*>(results[index]);
  }
};

struct Kernel {
  // `body` takes a KernelCall, allocates nothing, and returns a Status or nothing. Except in a
  // collective, it is not called if all the results are empty.
  template <typename Body>
  explicit Kernel(Body body, int64_t workspace = 0) : workspace_bytes(workspace) {
    if constexpr (std::is_void_v<std::invoke_result_t<Body&, const KernelCall&>>) {
      run = [body = std::move(body)](const KernelCall& call) mutable {
        body(call);
        return absl::OkStatus();
      };
    } else {
      run = std::move(body);
    }
  }

  std::function<absl::Status(const KernelCall&)> run;
  int64_t workspace_bytes;
};

// The instruction sets that a kernel may ask for.
struct CpuTraits {
  static CpuTraits OfHost();

  bool avx2 = false;
  bool avx512 = false;
  bool avx512_bf16 = false;
  bool amx = false;  // For bfloat16.
};

struct KernelDef {
  std::string op;
  // Also called while planning, for the workspace, so its cost must not grow with the tensors.
  std::function<Kernel(const KernelSetup&)> prepare;
  // Whether the kernel computes such a node, from its attributes and types. Unset means always.
  std::function<bool(const Node&)> accepts;
  // If false, bf16 nodes run on float32 copies of their operands, and their results are rounded.
  // That is the last resort: any kernel of the op that does handle bf16 comes first.
  bool handles_bf16 = false;
  // Among the kernels that accept a node, the one with the highest priority runs. The built-in ones
  // have priority 0.
  int priority = 0;
  // Why the kernel declines a node's shards (see Value::LargestShard) or a processor, or "" if it
  // does not. The text must outlive the call. The op needs a kernel of lower priority to run what
  // this one declines.
  std::function<std::string_view(const Node&, const CpuTraits&)> why_not;
};

// Adds a kernel for the life of the process. No two kernels of an op may have the same priority.
class KernelRegistration {
 public:
  explicit KernelRegistration(KernelDef kernel);
};

struct CpuKernelChoice {
  const KernelDef* kernel;    // Null if none takes the node.
  std::string_view why_slow;  // Why the op's best kernel declined, or "" if it did not.
};

// The kernel that would run `node` on `cpu`, which need not be this host's.
CpuKernelChoice ChooseCpuKernel(const Node& node, const CpuTraits& cpu);

// The kernel that runs `node` on this host, or null.
const KernelDef* FindKernel(const Node& node);

absl::StatusOr<Kernel> PrepareKernel(const Node& node, int rank, int threads);

}  // namespace weft
