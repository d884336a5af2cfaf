// Matrix products, and table lookup.
#include <algorithm>
#include <cmath>
#include <string>

#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

Tensor ProductOf(AtenCall& c, std::string_view first, std::string_view second) {
  const Tensor a = c.Float(first);
  return MatMul(a, c.Float(second));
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
  const Tensor ids = c.Get("indices");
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
    {"mv", [](AtenCall& c) { return ProductOf(c, "", "vec"); }},
    {"dot", [](AtenCall& c) { return ProductOf(c, "", "tensor"); }},
    {"vdot", [](AtenCall& c) { return ProductOf(c, "", "other"); }},
    {"inner",
     [](AtenCall& c) {
       const Tensor a = c.Float();
       const Tensor b = c.Float("other");
       return a.rank() == 0 || b.rank() == 0 ? a * b : Product(a, b, {.transpose_b = true});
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
