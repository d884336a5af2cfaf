// Optimizer steps. All the tensors of a list are updated in one parallel region.
#include <algorithm>
#include <vector>

#include "runtime/cpu/kernel.h"
#include "runtime/cpu/loops.h"
#include "runtime/cpu/math/elementwise.h"
#include "runtime/cpu/math/optimizer.h"

namespace weft {
namespace {

// The first `count` results, as if they lay end to end.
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

Kernel PrepareSumSquares(const KernelSetup& setup) {
  return Kernel([count = setup.operand(0).size()](const KernelCall& call) {
    *call.result() = static_cast<float>(SumOfSquares(call.pool, count, call.operand(0)));
  });
}

Kernel PrepareSgd(const KernelSetup& setup) {
  constexpr int kScalars = 2;
  const int count = setup.node.num_results();
  const double weight_decay = setup.node.attr<double>("weight_decay");
  return Kernel([=, tensors = TensorList(setup, count)](const KernelCall& call) {
    const SgdStep step = {.learning_rate = *call.operand(0),
                          .weight_decay = weight_decay,
                          .gradient_scale = *call.operand(1)};
    tensors.ForEachSpan(call.pool, [&](size_t tensor, int64_t first, int64_t length) {
      const auto in = [&](size_t list) {
        return call.operand(kScalars + (list * count) + tensor) + first;
      };
      Sgd(step, length, /*gradient=*/in(1), /*weight=*/in(0), call.result(tensor) + first);
    });
  });
}

Kernel PrepareAdamW(const KernelSetup& setup) {
  constexpr int kScalars = 3;
  const int count = setup.node.num_results() / 3;
  const AdamWStep settings = {.beta1 = setup.node.attr<double>("beta1"),
                              .beta2 = setup.node.attr<double>("beta2"),
                              .epsilon = setup.node.attr<double>("eps"),
                              .weight_decay = setup.node.attr<double>("weight_decay")};
  return Kernel([=, tensors = TensorList(setup, count)](const KernelCall& call) {
    AdamWStep step = settings;
    step.learning_rate = *call.operand(0);
    step.gradient_scale = *call.operand(1);
    step.step = *call.operand<int32_t>(2);
    tensors.ForEachSpan(call.pool, [&](size_t tensor, int64_t first, int64_t length) {
      const auto in = [&](size_t list) {
        return call.operand(kScalars + (list * count) + tensor) + first;
      };
      const auto out = [&](size_t list) { return call.result((list * count) + tensor) + first; };
      AdamW(step, length, /*gradient=*/in(1), /*weight=*/in(0), in(2), in(3), out(0), out(1),
            out(2));
    });
  });
}

const KernelRegistration kSumSquares({"sum_squares", PrepareSumSquares});
const KernelRegistration kSgd({"sgd", PrepareSgd});
const KernelRegistration kAdamW({"adamw", PrepareAdamW});

}  // namespace
}  // namespace weft
