#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/loops.h"

namespace weft::runtime {

// A node's first `count` results, as if they lay end to end, so that one parallel region covers
// all.
class TensorList {
 public:
  TensorList(const KernelSetup& setup, int count) {
    for (int i = 0; i < count; ++i) starts_.push_back(starts_.back() + setup.result(i).size());
  }

  void ForEachSpan(
      ThreadPool& pool,
      absl::FunctionRef<void(size_t tensor, int64_t first, int64_t length)> visit) const {
    pool.ParallelFor(starts_.back(), kThreadGrain, [&](int64_t begin, int64_t end) {
      size_t tensor = std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1;
      for (; begin < end; ++tensor) {
        const int64_t length = std::min(end, starts_[tensor + 1]) - begin;
        visit(tensor, begin - starts_[tensor], length);
        begin += length;
      }
    });
  }

 private:
  std::vector<int64_t> starts_ = {0};
};

}  // namespace weft::runtime
