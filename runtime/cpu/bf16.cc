#include "runtime/cpu/bf16.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/cpu/loops.h"
#include "runtime/plan/plan.h"

namespace weft {
namespace {

// The float32 copies of some operands, or of some results.
class WideCopies {
 public:
  // Changes the bf16 `shards` to float32, and takes room for them from `workspace_bytes` on.
  WideCopies(std::vector<ShardType>& shards, int64_t& workspace_bytes) : pointers_(shards.size()) {
    for (size_t i = 0; i < shards.size(); ++i) {
      if (shards[i].dtype != DType::kBF16) continue;
      shards[i].dtype = DType::kF32;
      copies_.push_back({i, workspace_bytes, shards[i].size()});
      workspace_bytes += AlignInArena(shards[i].size() * shards[i].element_bytes());
    }
  }

  absl::Span<void* const> Redirect(absl::Span<void* const> pointers, std::byte* workspace) {
    std::ranges::copy(pointers, pointers_.begin());
    for (const WideCopy& copy : copies_) pointers_[copy.index] = workspace + copy.offset;
    return pointers_;
  }

  void Widen(ThreadPool& pool, absl::Span<void* const> narrow) const {
    for (const WideCopy& copy : copies_) {
      const auto* from = static_cast<const uint16_t*>(narrow[copy.index]);
      auto* to = static_cast<float*>(pointers_[copy.index]);
      pool.ParallelFor(copy.count, kThreadGrain, [&](int64_t begin, int64_t end) {
        std::transform(from + begin, from + end, to + begin, BF16ToFloat);
      });
    }
  }

  void Narrow(ThreadPool& pool, absl::Span<void* const> narrow) const {
    for (const WideCopy& copy : copies_) {
      const auto* from = static_cast<const float*>(pointers_[copy.index]);
      auto* to = static_cast<uint16_t*>(narrow[copy.index]);
      pool.ParallelFor(copy.count, kThreadGrain, [&](int64_t begin, int64_t end) {
        std::transform(from + begin, from + end, to + begin, FloatToBF16);
      });
    }
  }

 private:
  struct WideCopy {
    size_t index;
    int64_t offset;
    int64_t count;
  };

  std::vector<WideCopy> copies_;
  std::vector<void*> pointers_;
};

}  // namespace

Kernel PrepareInFloat32(const std::function<Kernel(const KernelSetup&)>& prepare,
                        KernelSetup setup) {
  int64_t copies_bytes = 0;
  WideCopies operands(setup.operands, copies_bytes);
  WideCopies results(setup.results, copies_bytes);
  const Kernel wide = prepare(setup);
  return Kernel(
      [=](const KernelCall& call) mutable -> absl::Status {
        const KernelCall wide_call = {call.pool, operands.Redirect(call.operands, call.workspace),
                                      results.Redirect(call.results, call.workspace),
                                      call.workspace + copies_bytes, call.channel};
        operands.Widen(call.pool, call.operands);
        WEFT_RETURN_IF_ERROR(wide.run(wide_call));
        results.Narrow(call.pool, call.results);
        return absl::OkStatus();
      },
      copies_bytes + wide.workspace_bytes);
}

}  // namespace weft
