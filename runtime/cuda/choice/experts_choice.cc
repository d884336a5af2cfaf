#include "runtime/cuda/choice/experts_choice.h"

#include <algorithm>

namespace weft::runtime::cuda {

std::string_view WhyNotOnTensorCores(DType dtype, int64_t height, int64_t width) {
  if (dtype != DType::kBF16) return "it is in float32";
  return height % 8 == 0 && width % 8 == 0 ? "" : "its rows are not a multiple of 16 bytes";
}

std::string_view WhyGroupedProductIsSlow(const Node& node) {
  const Value* matrices = node.HasAttribute("experts") ? node.result()
                          : node.Is("grouped_matmul")
                              ? node.operand(1)
                              : node.operand(autograd::ExpertOperands::kGate);
  const Shape shape = matrices->LargestShard();
  return WhyNotOnTensorCores(node.operand(0)->dtype(), shape[1], shape[2]);
}

ExpertRounds::ExpertRounds(const Node& node, const autograd::ExpertSizes& sizes)
    : cached(autograd::CacheRows(node) > 0),
      rows(cached ? std::min(autograd::CacheRows(node), sizes.most_rows()) : sizes.capacity()),
      count(rows == 0 ? 1 : CeilDiv(sizes.most_rows(), rows)) {}

}  // namespace weft::runtime::cuda
