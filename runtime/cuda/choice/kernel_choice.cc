#include "runtime/cuda/choice/kernel_choice.h"

#include <string>

#include "autograd/ops/fusion.h"
#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/cuda/choice/experts_choice.h"
#include "runtime/cuda/choice/fusion_choice.h"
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

AttentionTraits LargestAttention(const Node& node) {
  return AttentionTraitsOf(node, node.operand(0)->LargestShard(), node.operand(1)->LargestShard());
}

std::string_view WhyNotTensorTiles(const Node& node, const GpuTraits& /*gpu*/) {
  return WhyNotOnTensorCores(LargestAttention(node));
}

std::string_view WhyNotCudnn(const Node& node, const GpuTraits& gpu) {
  const AttentionTraits attention = LargestAttention(node);
  const std::string_view unsuited = WhyUnsuitedToCudnn(attention);
  return unsuited.empty() ? WhyBeyondCudnn(attention, gpu) : unsuited;
}

std::string_view WhyNotTensorCores(const Node& node, const GpuTraits& /*gpu*/) {
  return WhyProductIsSlow(LargestProduct(node));
}

int64_t PaddingBytes(const Node& node) { return BytesCopiedForPadding(LargestProduct(node)); }

std::string_view WhyNotAllOnTensorCores(const Node& fusion, const GpuTraits& /*gpu*/) {
  for (const Node* product : autograd::ProductsIn(fusion)) {
    const std::string_view why = WhyProductIsSlow(LargestProduct(fusion, *product));
    if (!why.empty()) return why;
  }
  return "";
}

// The workspace of a `product_fusion` that cuBLASLt cannot run in one call. It holds the products'
// float32 sums.
int64_t StagedBytes(const Node& fusion) {
  const std::vector<const Node*> products = autograd::ProductsIn(fusion);
  const std::optional<Epilogue> epilogue = EpilogueOfRegion(fusion);
  if (epilogue && RunsInOneCall(*epilogue, LargestProduct(fusion, *epilogue->product))) return 0;
  const bool staged = !HoldsOnlyProducts(fusion);
  int64_t bytes = 0;
  for (const Node* product : products) {
    const ProductProblem p = LargestProduct(fusion, *product);
    bytes += BytesCopiedForPadding(p) + (staged ? p.batch * p.m * p.n * SizeOf(DType::kF32) : 0);
  }
  return bytes;
}

std::string_view WhyMatricesAreSlow(const Node& node, const Value& matrices) {
  const Shape shard = matrices.LargestShard();
  return WhyNotOnTensorCores(node.operand(0)->dtype(), shard[1], shard[2]);
}

void AddGroupedProductRules(KernelTable<KernelRule>& rules) {
  const auto add = [&](const char* op, decltype(KernelRule::why_not) why_not_tensor_cores) {
    rules.Add({op, kGroupedTilesKernel, 1, why_not_tensor_cores});
    rules.Add({op, kGroupedTilesKernel});
  };
  add("grouped_matmul", [](const Node& node, const GpuTraits&) {
    return WhyMatricesAreSlow(node, *node.operand(1));
  });
  for (const char* op : {"experts", "experts_input_grad"}) {
    add(op, [](const Node& node, const GpuTraits&) {
      return WhyMatricesAreSlow(node, *node.operand(autograd::ExpertOperands::kGate));
    });
  }
  for (const char* op : {"grouped_matmul_weight_grad", "grouped_matmul_weight_grad_add",
                         "experts_weight_grad", "experts_weight_grad_add"}) {
    add(op, [](const Node& node, const GpuTraits&) {
      return WhyMatricesAreSlow(node, *node.result());
    });
  }
}

KernelTable<KernelRule> GpuKernelRules() {
  KernelTable<KernelRule> rules;
  for (const char* op : {"attention", "attention_grad", "attention_bias_grad", "qkv_attention",
                         "qkv_attention_grad"}) {
    rules.Add({op, kCudnnKernel, 2, WhyNotCudnn});
    rules.Add({op, kTensorTilesKernel, 1, WhyNotTensorTiles});
    rules.Add({op, kFloatTilesKernel});
  }
  // cuBLASLt takes every product, but only some on its fast kernels.
  for (const char* op : {"matmul", "matmul_add"}) {
    rules.Add({op, "cublaslt", 1, WhyNotTensorCores, PaddingBytes});
    rules.Add({op, "cublaslt"});
  }
  const std::string product_fusion(autograd::kProductFusion);
  rules.Add({product_fusion, "cublaslt", 1, WhyNotAllOnTensorCores, StagedBytes});
  rules.Add({product_fusion, "cublaslt", 0, nullptr, StagedBytes});
  AddGroupedProductRules(rules);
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
