#include "runtime/cuda/choice/kernel_choice.h"

#include <string>

#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/cuda/choice/product_choice.h"
#include "runtime/kernel_table.h"

namespace weft::runtime::cuda {
namespace {

struct KernelRule {
  std::string op;
  std::string_view name;  // Of the KernelDef that runs.
  int priority = 0;
  std::string_view (*why_not)(const Node&, const GpuTraits&) = nullptr;
  int64_t (*copied_bytes)(const Node&) = nullptr;
};

std::string_view WhyNotCudnn(const Node& node, const GpuTraits& gpu) {
  const AttentionTraits attention =
      AttentionTraitsOf(node, node.operand(0)->LargestShard(), node.operand(1)->LargestShard());
  const std::string_view unsuited = WhyUnsuitedToCudnn(attention);
  return unsuited.empty() ? WhyBeyondCudnn(attention, gpu) : unsuited;
}

ProductProblem LargestProduct(const Node& node) {
  return ProductProblemOf(
      node, node.operand(0)->LargestShard(), node.operand(1)->LargestShard(),
      node.num_operands() > 2 ? NumElements(node.operand(2)->LargestShard()) : 0);
}

std::string_view WhyNotTensorCores(const Node& node, const GpuTraits& /*gpu*/) {
  return WhyProductIsSlow(LargestProduct(node));
}

int64_t PaddingBytes(const Node& node) { return BytesCopiedForPadding(LargestProduct(node)); }

KernelTable<KernelRule> GpuKernelRules() {
  KernelTable<KernelRule> rules;
  for (const char* op : {"attention", "attention_grad"}) {
    rules.Add({op, "cudnn", 1, WhyNotCudnn});
    rules.Add({op, "tiled"});
  }
  // cuBLASLt takes every product, but only some on its fast kernels.
  for (const char* op : {"matmul", "matmul_add"}) {
    rules.Add({op, "cublaslt", 1, WhyNotTensorCores, PaddingBytes});
    rules.Add({op, "cublaslt"});
  }
  return rules;
}

}  // namespace

KernelChoice ChooseKernel(const Node& node, const GpuTraits& gpu) {
  static const auto* const kRules = new KernelTable<KernelRule>(GpuKernelRules());
  const auto [rule, why_slow] = kRules->Choose(node, gpu);
  if (rule == nullptr) return {kPlainKernel, why_slow};
  return {rule->name, why_slow, rule->copied_bytes == nullptr ? 0 : rule->copied_bytes(node)};
}

}  // namespace weft::runtime::cuda
