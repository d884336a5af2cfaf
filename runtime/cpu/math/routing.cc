#include "runtime/cpu/math/routing.h"

#include <algorithm>
#include <numeric>

#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime::inline math {

int64_t Routing::WorkspaceBytes(const RoutingShape& shape) {
  const int64_t numbers = (2 * shape.choices()) + shape.experts.size() + 1;
  return RoundUp(numbers * SizeOf(DType::kI32), kWorkspaceAlignment);
}

Routing::Routing(const RoutingShape& shape, const int32_t* choices, void* workspace)
    : experts_(shape.experts.size()),
      choices_(static_cast<int32_t*>(workspace)),
      tokens_(choices_ + shape.choices()),
      starts_(tokens_ + shape.choices()) {
  const auto from_the_last = [&](auto visit) {
    for (int64_t token = shape.tokens - 1, choice = shape.choices() - 1; token >= 0; --token) {
      for (; choice >= token * shape.picks; --choice) {
        const int64_t expert = choices[choice] - shape.experts.begin;
        if (expert >= 0 && expert < experts_) visit(expert, token, choice);
      }
    }
  };
  // A counting sort. Each expert's rows are filled backwards from their end, so that its counter
  // finishes at its first row.
  std::fill_n(starts_, experts_ + 1, 0);
  from_the_last([&](int64_t expert, int64_t, int64_t) { ++starts_[expert]; });
  std::partial_sum(starts_, starts_ + experts_ + 1, starts_);
  from_the_last([&](int64_t expert, int64_t token, int64_t choice) {
    const int32_t row = --starts_[expert];
    choices_[row] = static_cast<int32_t>(choice);
    tokens_[row] = static_cast<int32_t>(token);
  });
}

}  // namespace weft::runtime::inline math
