#include "runtime/cpu/kernel.h"

#include <algorithm>

#include "autograd/base/status.h"
#include "hwy/targets.h"
#include "runtime/cpu/bf16.h"
#include "runtime/kernel_table.h"

namespace weft {
namespace {

// Puts a widened kernel below every kernel that is not, for priorities of any likely size.
constexpr int kWideningPenalty = 1 << 16;

KernelTable<KernelDef>& CpuKernels() {
  static auto* const kTable = new KernelTable<KernelDef>;
  return *kTable;
}

bool HasBF16(const Node& node) {
  const auto is_bf16 = [](const Value* value) { return value->dtype() == DType::kBF16; };
  return std::ranges::any_of(node.operands(), is_bf16) ||
         std::ranges::any_of(node.results(), is_bf16);
}

// Adds a kernel with its three conditions merged into `why_not`, which is all that the table asks.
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
  static const int64_t kTargets = hwy::SupportedTargets();
  return {.avx2 = (kTargets & HWY_AVX2) != 0,
          .avx512 = (kTargets & HWY_AVX3) != 0,
          .avx512_bf16 = (kTargets & (HWY_AVX3_ZEN4 | HWY_AVX3_SPR)) != 0};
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
