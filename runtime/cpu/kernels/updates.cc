// Optimizer steps. All the tensors of a list are updated in one parallel region.
#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/tensor_list.h"
#include "runtime/cpu/math/elementwise.h"
#include "runtime/cpu/math/optimizer.h"

namespace weft::runtime {
namespace {

Kernel PrepareSumSquares(const KernelSetup& setup) {
  return Kernel([count = setup.operand(0).size()](const KernelCall& call) {
    *call.result() = static_cast<float>(SumOfSquares(call.pool, count, call.operand(0)));
  });
}

// If the gradient scale is NaN, which skips the update, copies the operands to the results.
bool Skips(const KernelCall& call, const TensorList& tensors, size_t scalars, size_t count) {
  if (!std::isnan(*call.operand(1))) return false;
  tensors.ForEachSpan(call.pool, [&](size_t tensor, int64_t first, int64_t length) {
    for (size_t result = tensor; result < call.results.size(); result += count) {
      const float* old = call.operand(scalars + result + (result < count ? 0 : count));
      if (old != call.result(result)) std::copy_n(old + first, length, call.result(result) + first);
    }
  });
  return true;
}

Kernel PrepareSgd(const KernelSetup& setup) {
  constexpr int kScalars = 2;
  const int count = setup.node.num_results();
  const double weight_decay = setup.node.attr<double>("weight_decay");
  return Kernel([=, tensors = TensorList(setup, count)](const KernelCall& call) {
    if (Skips(call, tensors, kScalars, count)) return;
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

// `in` and `out` give the spans of the node's lists of operands and results.
void AmsGrad(const AdamWStep& step, int64_t length, absl::FunctionRef<const float*(size_t)> in,
             absl::FunctionRef<float*(size_t)> out) {
  const double rate = step.learning_rate / (1 - std::pow(step.beta1, step.step));
  const double variance_bias = 1 - std::pow(step.beta2, step.step);
  const double decay = 1 - step.learning_rate * step.weight_decay;
  const std::array read = {in(0), in(1), in(2), in(3), in(4)};
  const std::array write = {out(0), out(1), out(2), out(3)};
  for (int64_t i = 0; i < length; ++i) {
    const double gradient = read[1][i] * step.gradient_scale;
    const double mean = std::lerp(gradient, double{read[2][i]}, step.beta1);
    const double variance = std::lerp(gradient * gradient, double{read[3][i]}, step.beta2);
    const double largest = Combine(Reduction::kMax, read[4][i], variance);
    const double weight =
        read[0][i] * decay - rate * mean / (std::sqrt(largest / variance_bias) + step.epsilon);
    const std::array updated = {weight, mean, variance, largest};
    for (size_t list = 0; list < write.size(); ++list)
      write[list][i] = static_cast<float>(updated[list]);
  }
}

Kernel PrepareAdamW(const KernelSetup& setup) {
  constexpr int kScalars = 3;
  const bool amsgrad = setup.node.attr<bool>("amsgrad");
  const int count = setup.node.num_results() / (amsgrad ? 4 : 3);
  const AdamWStep settings = {.beta1 = setup.node.attr<double>("beta1"),
                              .beta2 = setup.node.attr<double>("beta2"),
                              .epsilon = setup.node.attr<double>("eps"),
                              .weight_decay = setup.node.attr<double>("weight_decay")};
  return Kernel([=, tensors = TensorList(setup, count)](const KernelCall& call) {
    if (Skips(call, tensors, kScalars, count)) return;
    AdamWStep step = settings;
    step.learning_rate = *call.operand(0);
    step.gradient_scale = *call.operand(1);
    step.step = *call.operand<int32_t>(2);
    tensors.ForEachSpan(call.pool, [&](size_t tensor, int64_t first, int64_t length) {
      const auto in = [&](size_t list) {
        return call.operand(kScalars + (list * count) + tensor) + first;
      };
      const auto out = [&](size_t list) { return call.result((list * count) + tensor) + first; };
      if (amsgrad) return AmsGrad(step, length, in, out);
      AdamW(step, length, /*gradient=*/in(1), /*weight=*/in(0), in(2), in(3), out(0), out(1),
            out(2));
    });
  });
}

const KernelRegistration kSumSquares({"sum_squares", PrepareSumSquares});
const KernelRegistration kSgd({"sgd", PrepareSgd});
const KernelRegistration kAdamW({"adamw", PrepareAdamW});

}  // namespace
}  // namespace weft::runtime
