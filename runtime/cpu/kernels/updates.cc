// Optimizer steps. All the tensors of a list are updated in one parallel region.
#include <algorithm>
#include <array>
#include <cmath>

#include "autograd/ops/element.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/tensor_list.h"
#include "runtime/cpu/math/optimizer.h"

namespace weft::runtime {
namespace {

// A run of elements of one parameter, in each of an update's lists of operands and results.
struct UpdateSpan {
  static constexpr int kMaxLists = 5;

  // Writes the bfloat16 copy of the new weights, for updates that have not done so themselves.
  void NarrowNewWeights() const {
    if (narrow == nullptr) return;
    std::transform(out[0], out[0] + length, narrow, [](float x) { return BF16{FloatToBF16(x)}; });
  }

  int64_t length;
  std::array<const float*, kMaxLists> in = {};  // Weights, gradients, then state.
  std::array<float*, kMaxLists - 1> out = {};   // Weights, then state.
  BF16* narrow = nullptr;
};

class UpdateSpans {
 public:
  explicit UpdateSpans(const KernelSetup& setup)
      : form_(setup.node.op().update_form(setup.node)),
        count_(CountUpdated(setup.node)),
        narrows_(setup.node.attr<bool>("narrow_copies")),
        tensors_(setup, CountUpdated(setup.node)) {}

  // A gradient scale that is NaN skips the update, and then the operands are copied instead.
  void Update(const KernelCall& call, absl::FunctionRef<void(const UpdateSpan&)> update) const {
    const bool skips = std::isnan(*call.operand(1));
    tensors_.ForEachSpan(call.pool, [&](size_t tensor, int64_t first, int64_t length) {
      UpdateSpan span = {length};
      const auto at = [&](int list) { return (list * count_) + tensor; };
      for (int list = 0; list < form_.lists; ++list)
        span.in[list] = call.operand(form_.scalars + at(list)) + first;
      for (int list = 0; list + 1 < form_.lists; ++list)
        span.out[list] = call.result(at(list)) + first;
      if (narrows_) span.narrow = call.result<BF16>(at(form_.lists - 1)) + first;
      skips ? Keep(span) : update(span);
    });
  }

 private:
  void Keep(const UpdateSpan& span) const {
    for (int list = 0; list + 1 < form_.lists; ++list) {
      const float* old = span.in[list == 0 ? 0 : list + 1];
      if (old != span.out[list]) std::copy_n(old, span.length, span.out[list]);
    }
    span.NarrowNewWeights();
  }

  UpdateForm form_;
  size_t count_;
  bool narrows_;
  TensorList tensors_;
};

Kernel PrepareSgd(const KernelSetup& setup) {
  const double weight_decay = setup.node.attr<double>("weight_decay");
  return Kernel([=, spans = UpdateSpans(setup)](const KernelCall& call) {
    const SgdStep step = {.learning_rate = *call.operand(0),
                          .weight_decay = weight_decay,
                          .gradient_scale = *call.operand(1)};
    spans.Update(call, [&](const UpdateSpan& span) {
      Sgd(step, span.length, /*gradient=*/span.in[1], /*weight=*/span.in[0], span.out[0],
          span.narrow);
    });
  });
}

void AmsGrad(const AdamWStep& step, const UpdateSpan& span) {
  const double rate = step.learning_rate / (1 - std::pow(step.beta1, step.step));
  const double variance_bias = 1 - std::pow(step.beta2, step.step);
  const double decay = 1 - step.learning_rate * step.weight_decay;
  const auto& in = span.in;
  for (int64_t i = 0; i < span.length; ++i) {
    const double gradient = in[1][i] * step.gradient_scale;
    const double mean = std::lerp(gradient, double{in[2][i]}, step.beta1);
    const double variance = std::lerp(gradient * gradient, double{in[3][i]}, step.beta2);
    const double largest = Combine(Reduction::kMax, in[4][i], variance);
    const double weight =
        in[0][i] * decay - rate * mean / (std::sqrt(largest / variance_bias) + step.epsilon);
    const std::array updated = {weight, mean, variance, largest};
    for (size_t list = 0; list < updated.size(); ++list)
      span.out[list][i] = static_cast<float>(updated[list]);
  }
  span.NarrowNewWeights();
}

Kernel PrepareAdamW(const KernelSetup& setup) {
  const bool amsgrad = setup.node.attr<bool>("amsgrad");
  const AdamWStep settings = {.beta1 = setup.node.attr<double>("beta1"),
                              .beta2 = setup.node.attr<double>("beta2"),
                              .epsilon = setup.node.attr<double>("eps"),
                              .weight_decay = setup.node.attr<double>("weight_decay")};
  return Kernel([=, spans = UpdateSpans(setup)](const KernelCall& call) {
    AdamWStep step = settings;
    step.learning_rate = *call.operand(0);
    step.gradient_scale = *call.operand(1);
    step.step = *call.operand<int32_t>(2);
    spans.Update(call, [&](const UpdateSpan& span) {
      if (amsgrad) return AmsGrad(step, span);
      const auto& [length, in, out, narrow] = span;
      AdamW(step, length, /*gradient=*/in[1], /*weight=*/in[0], in[2], in[3], out[0], out[1],
            out[2], narrow);
    });
  });
}

const KernelRegistration kSgd({.op = "sgd", .prepare = PrepareSgd, .handles_bf16 = true});
const KernelRegistration kAdamW({.op = "adamw", .prepare = PrepareAdamW, .handles_bf16 = true});

}  // namespace
}  // namespace weft::runtime
