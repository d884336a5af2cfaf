// Matrix products, and table lookup.
#include <string>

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
  product = Scaled(product, c.Number("alpha", 1));
  const double beta = c.Number("beta", 1);
  return beta == 0 ? product : product + Scaled(c.Float(), beta);
}

Tensor PlusBias(AtenCall& c, Tensor product) {
  return c.Has("bias") ? product + c.Float("bias") : product;
}

Tensor Outer(AtenCall& c, std::string_view first, std::string_view second) {
  const Tensor column = Unsqueeze(c.As(ForArithmetic(c.ResultType().dtype), first), 1);
  return column * c.As(column.dtype(), second);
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
