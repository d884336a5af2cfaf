// Matrix products, and table lookup.
#include <algorithm>
#include <cmath>
#include <string>

#include "autograd/ops/functions.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// Weft multiplies only matrices of floats, which would round integers above 2^24.
Tensor IntegerMatMul(Tensor a, Tensor b) {
  if (b.rank() == 1) return Sum(a * b, {-1});
  return Sum(Unsqueeze(a, -1) * (a.rank() == 1 ? b : Unsqueeze(b, -3)), {-2});
}

Tensor ProductOf(AtenCall& c, std::string_view first, std::string_view second) {
  const Tensor a = c.As(ForArithmetic(c.ResultType().dtype), first);
  const Tensor b = c.As(a.dtype(), second);
  return IsFloat(a.dtype()) ? MatMul(a, b) : c.Within32Bits(IntegerMatMul(a, b));
}

// Rows x[rows, k], sorted by group, times their groups' matrices [groups, k, n], as for a mixture
// of experts. The groups' sizes depend on the data, so each is cut into blocks of one size, which
// take one batched product. Twice as many blocks as groups always suffice.
Tensor GroupedProduct(AtenCall& c, std::string_view second) {
  c.Ignore({"out_dtype"});
  const Tensor x = c.Float();
  const Tensor matrices = c.Float(second);
  if (x.rank() != 2 || matrices.rank() != 3 || x.dim(0) == 0 || matrices.dim(0) == 0)
    return c.Refuse("on other than rows and a stack of matrices");
  const int64_t groups = matrices.dim(0);
  const int64_t blocks = 2 * groups;
  const int64_t length = CeilDiv(x.dim(0), groups);
  const auto group_of_each = [&](int64_t count, Tensor ends) {
    return Sum(Cast(LessEqual(ends, IotaAlong(c.builder(), count, 0, 2)), DType::kI32), {1});
  };
  const Tensor ends = c.Get("offs");
  const Tensor starts = Pad(ends, 0, 1, -1);
  const Tensor in_block = ScalarLike(ends, static_cast<double>(length));
  const Tensor block_ends = CumSum(TruncDivide(ends - starts + in_block - 1, in_block), 0);
  const Tensor shifts = Pad(block_ends, 0, 1, -1) * in_block - starts;
  const Tensor group = group_of_each(x.dim(0), ends);
  const Tensor shifted = Take(shifts, group, 0) + Iota(c.builder(), x.dim(0));
  // Rows past the last group give zeros.
  const Tensor places =
      Where(IsBelow(group, static_cast<double>(groups)), shifted, ScalarLike(shifted, -1));

  const Tensor padded = Scatter(x, Unsqueeze(places, 1), 0, {blocks * length, x.dim(1)});
  const Tensor y = MatMul(Reshape(padded, {blocks, length, x.dim(1)}),
                          Take(matrices, group_of_each(blocks, block_ends), 0));
  return Take(Reshape(y, {blocks * length, y.dim(2)}), places, 0);
}

// beta * self + alpha * product. If beta is 0, even a NaN in `self` is ignored.
Tensor PlusSelf(AtenCall& c, Tensor product) {
  const auto factor = [&](std::string_view name) {
    return c.ResultType().dtype == DType::kI32 ? std::trunc(c.Number(name, 1)) : c.Number(name, 1);
  };
  product = Scaled(product, factor("alpha"));
  const double beta = factor("beta");
  return beta == 0 ? product : product + Scaled(c.As(product.dtype()), beta);
}

Tensor PlusBias(AtenCall& c, Tensor product) {
  return c.Has("bias") ? product + c.Float("bias") : product;
}

Tensor Outer(AtenCall& c, std::string_view first, std::string_view second) {
  const Tensor column = Unsqueeze(c.As(ForArithmetic(c.ResultType().dtype), first), 1);
  return column * c.As(column.dtype(), second);
}

Tensor CrossProduct(AtenCall& c, int64_t axis) {
  const Tensor a = c.As(c.ResultType().dtype);
  const Tensor b = c.As(a.dtype(), "other");
  const Tensor forward = a * Roll(b, axis, -1);
  return Roll(forward - Roll(a, axis, -1) * b, axis, -1);
}

// What `bilinear` decomposes into: a sum of the products of three tensors, each with new axes.
Tensor Trilinear(AtenCall& c) {
  c.Ignore({"unroll_dim"});
  Tensor product;
  for (const char* number : {"1", "2", "3"}) {
    Tensor factor = c.Float(std::string("i") + number);
    for (const int64_t axis : c.Ints(std::string("expand") + number))
      factor = Unsqueeze(factor, axis);
    product = product ? product * factor : factor;
  }
  return Sum(product, c.Ints("sumdim"));
}

Tensor Lookup(AtenCall& c) {
  c.Ignore({"sparse"});
  if (c.Flag("scale_grad_by_freq")) return c.Refuse("with scale_grad_by_freq");
  const Tensor ids = c.Indices(c.Get("indices"), c.Get().dim(0));
  const Tensor rows = Embedding(c.Float(), ids);
  const int64_t padding = c.Int("padding_idx", -1);
  if (padding < 0) return rows;
  return Where(Unsqueeze(IsEqualTo(ids, static_cast<double>(padding)), -1), StopGradient(rows),
               rows);
}

const AtenOps kProducts({
    {"linear",
     [](AtenCall& c) {
       return PlusBias(c, Product(c.Float(), c.Float("weight"), {.transpose_b = true}));
     }},
    {"matmul linalg_matmul", [](AtenCall& c) { return ProductOf(c, "", "other"); }},
    {"mm bmm", [](AtenCall& c) { return ProductOf(c, "", "mat2"); }},
    {"_grouped_mm", [](AtenCall& c) { return GroupedProduct(c, "mat2"); }},
    {"transformers::grouped_mm_fallback", [](AtenCall& c) { return GroupedProduct(c, "weight"); }},
    {"mv", [](AtenCall& c) { return ProductOf(c, "", "vec"); }},
    {"dot", [](AtenCall& c) { return ProductOf(c, "", "tensor"); }},
    {"vdot", [](AtenCall& c) { return ProductOf(c, "", "other"); }},
    {"inner",
     [](AtenCall& c) {
       const Tensor a = c.As(ForArithmetic(c.ResultType().dtype));
       const Tensor b = c.As(a.dtype(), "other");
       if (a.rank() == 0 || b.rank() == 0) return a * b;
       if (IsFloat(a.dtype())) return Product(a, b, {.transpose_b = true});
       const Tensor columns = Transpose(Reshape(b, {-1, b.dim(-1)}), {1, 0});
       return Reshape(c.Within32Bits(IntegerMatMul(a, columns)), c.ResultType().shape);
     }},
    {"linalg_vecdot",
     [](AtenCall& c) {
       const Tensor x = c.Float();
       return Sum(x * c.Float("y"), {c.Int("dim", -1)});
     }},
    {"linalg_cross", [](AtenCall& c) { return CrossProduct(c, c.Int("dim", -1)); }},
    {"cross",
     [](AtenCall& c) {
       const Shape shape = c.Get().shape();
       return CrossProduct(c, c.Int("dim", std::ranges::find(shape, 3) - shape.begin()));
     }},
    {"_trilinear", Trilinear},
    {"addmm", [](AtenCall& c) { return PlusSelf(c, ProductOf(c, "mat1", "mat2")); }},
    {"addmv", [](AtenCall& c) { return PlusSelf(c, ProductOf(c, "mat", "vec")); }},
    {"baddbmm", [](AtenCall& c) { return PlusSelf(c, ProductOf(c, "batch1", "batch2")); }},
    {"addbmm", [](AtenCall& c) { return PlusSelf(c, Sum(ProductOf(c, "batch1", "batch2"), {0})); }},
    {"outer ger", [](AtenCall& c) { return Outer(c, "", "vec2"); }},
    {"addr", [](AtenCall& c) { return PlusSelf(c, Outer(c, "vec1", "vec2")); }},
    {"bilinear",
     [](AtenCall& c) {
       const Tensor halves = Product(c.Float("input2"), c.Float("weight"), {.transpose_b = true});
       return PlusBias(c, Sum(halves * Unsqueeze(c.Float(), -2), {-1}));
     }},
    {"embedding", Lookup},
});

}  // namespace
}  // namespace weft::trainer
