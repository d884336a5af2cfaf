// The matrix product, with any number of axes in each of its four groups.
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

ProductShape GlobalShape(const Node& node) {
  return ProductShapeOf(node, node.operand(0)->shape(), node.operand(1)->shape());
}

ResultTypes InferProduct(const Node& node) {
  const Value& a = *node.operand(0);
  const Value& b = *node.operand(1);
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  const int64_t batch = node.attr<int64_t>("batch");
  const int64_t contract = node.attr<int64_t>("contract");
  if (batch < 0 || contract < 0 || batch > std::min(a.rank(), b.rank()) - contract) {
    return InvalidArgument("each operand needs ", batch, " batch and ", contract,
                           " contracted axes");
  }
  const ProductShape s = GlobalShape(node);
  const Shape expected =
      node.attr<bool>("transpose_b") ? Join(s.batch, s.n, s.k) : Join(s.batch, s.k, s.n);
  const DType b_dtype = node.attr<bool>("narrow_b") ? DType::kBF16 : a.dtype();
  WEFT_RETURN_IF_ERROR(ExpectType(node, 1, {b_dtype, expected}));
  return Types{{ResultDType(node), Join(s.batch, s.m, s.n)}};
}

// Of each of a batch of matrices.
std::vector<double> Transposed(const std::vector<double>& matrices, int64_t rows, int64_t columns) {
  std::vector<double> transposed(matrices.size());
  if (matrices.empty()) return transposed;
  ForEachStrided({std::ssize(matrices) / (rows * columns), columns, rows},
                 {rows * columns, 1, columns},
                 [&](int64_t to, int64_t from) { transposed[to] = matrices[from]; });
  return transposed;
}

void ProductReference(ReferenceCall& call) {
  const Literal& a = call.operand(0);
  const Literal& b = call.operand(1);
  const ProductShape shape = ProductShapeOf(call.node, a.shape(), b.shape());
  const int64_t m = NumElements(shape.m);
  const int64_t k = NumElements(shape.k);
  const int64_t n = NumElements(shape.n);
  const bool transpose_a = call.node.attr<bool>("transpose_a");
  const std::vector<double> right =
      call.node.attr<bool>("transpose_b") ? Transposed(b.data, n, k) : b.data;
  for (int64_t row = 0; row < NumElements(shape.batch) * m; ++row) {
    const int64_t batch = row / m;
    for (int64_t p = 0; p < k; ++p) {
      const double left = a[transpose_a ? (batch * k + p) * m + row % m : row * k + p];
      for (int64_t j = 0; j < n; ++j)
        call.result()[row * n + j] += left * right[(batch * k + p) * n + j];
    }
  }
}

void ProductGradient(GradientCall& call) {
  const ProductShape shape = GlobalShape(call.node());
  const int64_t batch = std::ssize(shape.batch);
  const int64_t m = std::ssize(shape.m);
  const int64_t n = std::ssize(shape.n);
  const bool transpose_a = call.node().attr<bool>("transpose_a");
  const bool transpose_b = call.node().attr<bool>("transpose_b");
  const Tensor a = call.operand(0);
  const Tensor b = Cast(call.operand(1), a.dtype());
  const Tensor dy = Cast(call.incoming(), a.dtype());
  call.Give(0, [&] {
    return transpose_a ? Product(b, dy, {batch, n, transpose_b, true})
                       : Product(dy, b, {batch, n, false, !transpose_b});
  });
  call.Give(1, [&] {
    return Cast(transpose_b ? Product(dy, a, {batch, m, true, transpose_a})
                            : Product(a, dy, {batch, m, !transpose_a, false}),
                call.operand(1).dtype());
  });
}

const OpWithAddend kMatMul(
    {
        .name = "matmul",
        .min_operands = 2,
        .attributes = {{"batch", 0},
                       {"contract", 1},
                       {"transpose_a", false},
                       {"transpose_b", false},
                       WideResult(),
                       // b is bf16 even if `a` is f32, as a frozen weight may be.
                       {"narrow_b", false},
                       // A GPU may round float32 factors to TF32's ten bits of mantissa.
                       {"tf32", false},
                       // The result's rows are stored padded to a multiple of this many elements.
                       {"row_multiple", 1}},
        .infer = InferProduct,
        .reference = ProductReference,
        .gradient = ProductGradient,
        .flops =
            [](const Node& node, Shapes in, Shapes out) {
              return 2.0 * static_cast<double>(NumElements(out[0])) *
                     static_cast<double>(NumElements(ProductShapeOf(node, in[0], in[1]).k));
            },
        .narrowing = Narrowing::kAlways,
        .product = true,
    },
    /*bias_rank=*/[](const Node& node) { return static_cast<int>(GlobalShape(node).n.size()); });

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor Product(Tensor a, Tensor b, const ProductSpec& spec) {
  return a.builder().Op("matmul", {a, b},
                        {{"batch", spec.batch},
                         {"contract", spec.contract},
                         {"transpose_a", spec.transpose_a},
                         {"transpose_b", spec.transpose_b}});
}

Tensor MatMul(Tensor a, Tensor b, bool transpose_a, bool transpose_b) {
  // A vector has no transpose, and a lone matrix on the right needs no broadcast.
  if (b.rank() <= 2 && (!transpose_a || a.rank() <= 2)) {
    return Product(a, b, {0, 1, transpose_a, transpose_b});
  }
  if (a.rank() == 1) return Select(MatMul(Unsqueeze(a, 0), b, false, transpose_b), -2, 0);
  if (b.rank() == 1) return Select(MatMul(a, Unsqueeze(b, 1), transpose_a, false), -1, 0);
  if (a.rank() == 0 || b.rank() == 0) return Product(a, b, {});
  const ShapeView a_shape = a.shape();
  const ShapeView b_shape = b.shape();
  const absl::StatusOr<Shape> batch =
      BroadcastShapes(a_shape.first(a.rank() - 2), b_shape.first(b.rank() - 2));
  if (!batch.ok()) return a.builder().Fail(WithContext(batch.status(), "matmul's batch axes"));
  const Tensor full_a = BroadcastTo(a, Join(*batch, a_shape.last(2)));
  const Tensor full_b = BroadcastTo(b, Join(*batch, b_shape.last(2)));
  return Product(full_a, full_b, {std::ssize(*batch), 1, transpose_a, transpose_b});
}

}  // namespace weft
