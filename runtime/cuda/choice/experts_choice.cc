#include "runtime/cuda/choice/experts_choice.h"

#include <algorithm>

namespace weft::runtime::cuda {

std::string_view WhyNotOnTensorCores(DType dtype, int64_t height, int64_t width) {
  if (dtype != DType::kBF16) return "it is in float32";
  return height % 8 == 0 && width % 8 == 0 ? "" : "its rows are not a multiple of 16 bytes";
}

ExpertRounds::ExpertRounds(const Node& node, const autograd::ExpertSizes& sizes)
    : cached(autograd::CacheRows(node) > 0),
      rows(cached ? std::min(autograd::CacheRows(node), sizes.most_rows()) : sizes.capacity()),
      count(rows == 0 ? 1 : CeilDiv(sizes.most_rows(), rows)) {}

}  // namespace weft::runtime::cuda
