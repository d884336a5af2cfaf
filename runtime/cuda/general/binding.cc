#include "runtime/cuda/general/binding.h"

#include <algorithm>
#include <utility>

#include "runtime/cuda/general/fills.h"
#include "runtime/cuda/general/walk.h"

namespace weft::runtime::cuda {

KernelRegistration RegisterStrided(std::string op,
                                   std::function<Kernel(const BoundNode&)> prepare) {
  const auto accepts = [](const Node& node) {
    const auto fits = [](const Value* value) { return value->rank() <= kMaxAxes; };
    return std::ranges::all_of(node.operands(), fits) && std::ranges::all_of(node.results(), fits);
  };
  return KernelRegistration({std::move(op), std::move(prepare), accepts});
}

Kernel Filling(const ShardType& shard, double value) {
  uint32_t pattern = 0;  // The element, repeated to make four bytes.
  for (int64_t i = 0; i < 4 / shard.element_bytes(); ++i)
    WriteElement(shard.dtype, value, &pattern, i);
  return {[pattern, bytes = shard.size() * shard.element_bytes()](const KernelCall& call) {
    return ToStatus(LaunchFill(call.stream, pattern, bytes, call.result()));
  }};
}

}  // namespace weft::runtime::cuda
