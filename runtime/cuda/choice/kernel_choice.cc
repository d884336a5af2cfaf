#include "runtime/cuda/choice/kernel_choice.h"

#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/cuda/choice/product_choice.h"

namespace weft::cuda {

KernelChoice ChooseKernel(const Node& node, const GpuTraits& gpu) {
  if (node.Is("attention") || node.Is("attention_grad")) {
    const AttentionTraits attention =
        AttentionTraitsOf(node, node.operand(0)->LargestShard(), node.operand(1)->LargestShard());
    std::string_view why_slow = WhyUnsuitedToCudnn(attention);
    if (why_slow.empty()) why_slow = WhyBeyondCudnn(attention, gpu);
    return {why_slow.empty() ? "cudnn" : "tiled", why_slow};
  }
  if (node.Is("matmul") || node.Is("matmul_add")) {
    return ChooseProductKernel(ProductProblemOf(
        node, node.operand(0)->LargestShard(), node.operand(1)->LargestShard(),
        node.num_operands() > 2 ? NumElements(node.operand(2)->LargestShard()) : 0));
  }
  return {"weft"};
}

}  // namespace weft::cuda
