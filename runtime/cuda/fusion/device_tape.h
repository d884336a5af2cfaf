// A node's tape, as the launches that run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/cuda/fusion/interpreter.h"
#include "runtime/cuda/general/reduce.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {

class DeviceTape {
 public:
  // Makes no CUDA call. `constants` is set to what `Run` expects as the call's constants.
  static absl::StatusOr<DeviceTape> Create(const BoundNode& bound,
                                           std::vector<std::byte>& constants);

  // Whether the node is within the interpreter's limits on axes and on the number of tensors.
  static bool Accepts(const Node& node);

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // `products` has the f32 sums of each of a `product_fusion`'s products.
  absl::Status Run(const KernelCall& call, absl::Span<void* const> products = {}) const;

 private:
  // A sum over rows takes two steps. The tape writes a partial sum for each group of threads to the
  // workspace, and a second kernel adds those in order.
  struct SumOfRows {
    int result;
    Reduce reduce;
    int64_t parts_at;
    int64_t workspace_at;
  };

  // A result that the tape cannot write over this operand directly, as when it rotates columns. If
  // the two do share memory, the result goes to the workspace and is then copied.
  struct Detour {
    int result;
    int operand;
    int64_t at;
    int64_t bytes;
  };

  DeviceTape() = default;

  // Returns the offset in the workspace.
  int64_t Reserve(int64_t bytes);

  TapeLaunch launch_ = {};  // With no addresses.
  int64_t steps_at_ = 0;    // In the constants, which start with the sweeps.
  int64_t accesses_at_ = 0;
  std::vector<SumOfRows> sums_;
  std::vector<Detour> detours_;
  int64_t workspace_bytes_ = 0;
};

// A kernel that only reports `error`, when it is loaded.
Kernel FailingKernel(absl::Status error);

}  // namespace weft::runtime::cuda
