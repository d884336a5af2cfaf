// The Newton-Schulz iteration of Muon, with the constants of torch.optim.Muon.
//
// A matrix X is divided by its Frobenius norm, which brings its singular values below 1. Each step
// then takes X to aX + (bG + cGG)X, where G = XX'. That leaves the singular vectors as they are,
// and takes each singular value s to as + bs^3 + cs^5.
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

constexpr int kNewtonSchulzSteps = 5;
constexpr double kLinearTerm = 3.4445;
constexpr double kCubicTerm = -4.7750;
constexpr double kQuinticTerm = 2.0315;
constexpr double kLeastNorm = 1e-7;

ResultTypes InferOrthogonalize(const Node& node) {
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  const ShapeView shape = node.operand(0)->shape();
  const int64_t batch = node.attr<int64_t>("batch");
  const int64_t rows = node.attr<int64_t>(kMatrixRows);
  if (batch < 0 || batch > std::ssize(shape) || rows < 1 ||
      NumElements(shape.subspan(batch)) % rows != 0) {
    return InvalidArgument("the axes after the first ", batch, " hold no matrix of ", rows,
                           " rows");
  }
  return SameAsFirst(node);
}

// Products read the type of `x`. Their sums and all other arithmetic are float32.
Tensor NewtonSchulz(Tensor x) {
  const DType dtype = x.dtype();
  const auto wide = [](Tensor y) { return Cast(y, DType::kF32); };
  const auto product = [&](Tensor a, Tensor b, bool transpose_a, bool transpose_b,
                           bool wide_result) {
    return x.builder().Op("matmul", {a, b},
                          {{"batch", int64_t{x.rank() - 2}},
                           {"transpose_a", transpose_a},
                           {"transpose_b", transpose_b},
                           {std::string(kWideResult), wide_result && dtype != DType::kF32}});
  };
  // Rows first, so that even one matrix gives many threads work.
  const Tensor norm = Sqrt(Sum(Sum(wide(x) * wide(x), {-1}, true), {-2}, true));
  x = Cast(wide(x) / Maximum(norm, ScalarLike(norm, kLeastNorm)), dtype);
  // A tall matrix is treated as its transpose, whose Gram matrix is smaller.
  const bool tall = x.dim(-2) > x.dim(-1);
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    const Tensor gram = product(x, x, tall, !tall, false);
    const Tensor squared = product(gram, gram, false, false, true);
    const Tensor factor = Cast(squared * kQuinticTerm + wide(gram) * kCubicTerm, dtype);
    const Tensor change = product(tall ? x : factor, tall ? factor : x, false, false, true);
    x = Cast(change + wide(x) * kLinearTerm, dtype);
  }
  return x;
}

const OpRegistration kOrthogonalize({
    .name = "orthogonalize",
    .min_operands = 1,
    .attributes = {{"batch", 0}, Required<int64_t>(std::string(kMatrixRows))},
    .infer = InferOrthogonalize,
    .decompose =
        [](Builder&, const Node& node, Operands x) {
          const ShapeView shape = x[0].shape();
          const int64_t batch = node.attr<int64_t>("batch");
          const int64_t rows = node.attr<int64_t>(kMatrixRows);
          const Shape matrices =
              Join(shape.first(batch), {rows, NumElements(shape.subspan(batch)) / rows});
          return Tensors{Reshape(NewtonSchulz(Reshape(x[0], matrices)), shape)};
        },
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor Orthogonalize(Tensor x, int64_t batch, int64_t rows) {
  return x.builder().Op("orthogonalize", {x}, {{"batch", batch}, {std::string(kMatrixRows), rows}});
}

}  // namespace weft
