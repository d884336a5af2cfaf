// The kernel of a `fusion` is its tape (runtime/fusion/tape.h). Single elementwise ops,
// activations, norms and rotary embeddings have no CPU code of their own either: they run as tapes
// of their decompositions.
#include "runtime/cpu/kernels/fusion.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "autograd/ops/fusion.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/matmul.h"
#include "runtime/cpu/math/tape_runner.h"
#include "runtime/fusion/lower.h"
#include "runtime/fusion/primitives.h"

namespace weft::runtime {
namespace {

constexpr auto kDecomposedOntoTapes = std::to_array<std::string_view>(
    {"gelu", "gelu_grad", "swiglu", "swiglu_grad", "rotary", "softmax", "rms_norm", "rms_norm_grad",
     "rms_norm_grad_add", "rms_norm_weight_grad", "layer_norm", "layer_norm_grad",
     "layer_norm_grad_add", "layer_norm_weight_grad", "batch_norm_squares", "batch_norm_apply",
     "batch_norm_products", "batch_norm_grad", "merge_attention"});

Kernel PrepareTape(const KernelSetup& setup) {
  const absl::StatusOr<Tape> tape = LowerToTape(setup);
  if (!tape.ok()) return Kernel([error = tape.status()](const KernelCall&) { return error; });
  const TapeRunner runner(*tape);
  return Kernel(
      [runner](const KernelCall& call) {
        runner.Run(call.pool, {call.operands, call.results}, call.workspace);
      },
      runner.WorkspaceBytes(setup.threads));
}

// A tape reduces only along rows, so a softmax over any other axis must be decomposed instead.
bool SuitsTape(const Node& node) { return !node.HasAttribute("axis") || node.op().row_form(node); }

bool RegisterTapes() {
  std::vector<std::string> ops = ElementwisePrimitives();
  ops.insert(ops.end(), kDecomposedOntoTapes.begin(), kDecomposedOntoTapes.end());
  ops.emplace_back(autograd::kFusion);
  for (const std::string& op : ops)
    const KernelRegistration kernel(
        {.op = op, .prepare = PrepareTape, .accepts = SuitsTape, .handles_bf16 = true});
  return true;
}

[[maybe_unused]] const bool kTapesRegistered = RegisterTapes();

bool HasBuiltInKernel(const Node& node) {
  const KernelDef* kernel = FindKernel(node);
  return kernel != nullptr && kernel->priority <= 0;
}

bool FusesOnCpu(const Node& node) {
  return (FindPrimitive(node) != Primitive::kNone ||
          std::ranges::count(kDecomposedOntoTapes, node.op().name) > 0) &&
         HasBuiltInKernel(node);
}

bool FusesProductsOnCpu(absl::Span<const Node* const> nodes) {
  const Node* first =
      *std::ranges::find_if(nodes, [](const Node* node) { return node->op().product; });
  return std::ranges::all_of(nodes, [&](const Node* node) {
    const std::string& plain = node->op().adds_to.empty() ? node->op().name : node->op().adds_to;
    return !node->op().product ||
           (plain == "matmul" && HasBuiltInKernel(*node) && RunAlike(*node, *first));
  });
}

}  // namespace

autograd::FusionTarget CpuFusionTarget() {
  // Rows this wide still leave a tape's values in the L2 cache.
  return {.fuses = FusesOnCpu, .max_row_width = 1 << 16, .fuses_products = FusesProductsOnCpu};
}

}  // namespace weft::runtime
