#include "runtime/cpu/kernel.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/cpu/loops.h"
#include "runtime/cpu/math/instruction_set.h"
#include "runtime/kernel_table.h"
#include "runtime/plan/plan.h"

namespace weft {
namespace {

// Subtracted from the priority of a kernel that runs bf16 nodes on float32 copies, so that it ranks
// below every kernel that handles bf16 itself.
constexpr int kWideningPenalty = 1 << 16;

// The float32 copies of some operands, or of some results.
class WideCopies {
 public:
  // Changes the type of the bf16 `shards` to float32. Their copies go at the end of the workspace,
  // and `workspace_bytes` grows to hold them.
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
      pool.ParallelFor(copy.count, runtime::kThreadGrain, [&](int64_t begin, int64_t end) {
        std::transform(from + begin, from + end, to + begin, BF16ToFloat);
      });
    }
  }

  void Narrow(ThreadPool& pool, absl::Span<void* const> narrow) const {
    for (const WideCopy& copy : copies_) {
      const auto* from = static_cast<const float*>(pointers_[copy.index]);
      auto* to = static_cast<uint16_t*>(narrow[copy.index]);
      pool.ParallelFor(copy.count, runtime::kThreadGrain, [&](int64_t begin, int64_t end) {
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

// Prepares a float32 kernel to run a bf16 node, on float32 copies in the workspace.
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

runtime::KernelTable<KernelDef>& CpuKernels() {
  static auto* const kTable = new runtime::KernelTable<KernelDef>;
  return *kTable;
}

bool HasBF16(const Node& node) {
  const auto is_bf16 = [](const Value* value) { return value->dtype() == DType::kBF16; };
  return std::ranges::any_of(node.operands(), is_bf16) ||
         std::ranges::any_of(node.results(), is_bf16);
}

// The table looks only at `why_not`, so this merges `accepts` and `handles_bf16` into it.
void AddToTable(KernelDef kernel) {
  kernel.why_not = [given = kernel](const Node& node, const CpuTraits& cpu) -> std::string_view {
    if (given.accepts && !given.accepts(node)) return "it has other attributes or types";
    if (!given.handles_bf16 && HasBF16(node)) return "it is in bfloat16";
    return given.why_not ? given.why_not(node, cpu) : "";
  };
  CpuKernels().Add(std::move(kernel));
}

}  // namespace

CpuTraits CpuTraits::OfHost() {
  using enum runtime::InstructionSet;
  const runtime::InstructionSet host = runtime::HostInstructionSet();
  return {.avx2 = host >= kAvx2,
          .avx512 = host >= kAvx512,
          .avx512_bf16 = host >= kAvx512Bf16,
          .amx = host >= kAmx};
}

KernelRegistration::KernelRegistration(KernelDef kernel) {
  AddToTable(kernel);
  if (kernel.handles_bf16) return;
  kernel.prepare = std::bind_front(PrepareInFloat32, kernel.prepare);
  kernel.handles_bf16 = true;
  kernel.priority -= kWideningPenalty;
  AddToTable(std::move(kernel));
}

CpuKernelChoice ChooseCpuKernel(const Node& node, const CpuTraits& cpu) {
  const auto [kernel, why_slow] = CpuKernels().Choose(node, cpu);
  return {kernel, why_slow};
}

const KernelDef* FindKernel(const Node& node) {
  return ChooseCpuKernel(node, CpuTraits::OfHost()).kernel;
}

absl::StatusOr<Kernel> PrepareKernel(const Node& node, int rank, int threads) {
  const KernelDef* kernel = FindKernel(node);
  if (kernel == nullptr) return InvalidArgument(node.Describe(), " has no CPU kernel");
  if (threads < 1) return InvalidArgument("a rank needs at least one thread, not ", threads);
  return kernel->prepare({BoundNode(node, rank), threads});
}

}  // namespace weft
