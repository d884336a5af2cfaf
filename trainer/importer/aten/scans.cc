// Running sums, products and extremes, and differences.
#include <string>
#include <utility>
#include <vector>

#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// `apply` takes the operand, in the result's type, and the axis.
AtenOp AlongAxisOp(std::string names, Tensor (*apply)(Tensor, int64_t)) {
  return {std::move(names), [=](AtenCall& c) {
            c.Ignore({"keepdim"});
            const Tensor given = c.As(c.ResultType().dtype);
            const Tensor x = Converted(c.Has("dim") ? AtLeastVector(given) : Flattened(given),
                                       ForArithmetic(given.dtype()));
            return Reshape(apply(x, c.Axis("dim", x.rank(), 0)), c.ResultType().shape);
          }};
}

// The values, and their indices. Of equal values, the latest is the extreme.
std::vector<Tensor> RunningExtremes(AtenCall& c, Tensor (*extreme)(Tensor, Tensor)) {
  const Tensor x = AtLeastVector(c.As(ForArithmetic(c.TypeOf(""))));
  const int axis = c.Axis("dim", x.rank());
  const Tensor is_record = Either(Equal(x, Scan(x, axis, extreme)), Not(Equal(x, x)));
  const Tensor indices = Scan(WhereOrZero(is_record, IotaAlong(x, axis)), axis, Maximum);
  const Shape shape = c.ResultType().shape;
  return {Reshape(Gather(x, indices, axis), shape), Reshape(indices, shape)};
}

Tensor Differences(AtenCall& c) {
  const DType dtype = c.ResultType().dtype;
  Tensor x = c.As(dtype);
  const int axis = c.Axis("dim", x.rank(), -1);
  const int64_t order = c.Int("n", 1);
  c.Ignore({"prepend", "append"});
  if (order == 0) return x;
  if (order > 1000) return c.Refuse("of an order above 1000");
  if (c.Has("prepend")) x = Concat({c.As(dtype, "prepend"), x}, axis);
  if (c.Has("append")) x = Concat({x, c.As(dtype, "append")}, axis);
  for (int64_t i = 0; i < order && x.dim(axis) > 0; ++i) {
    const Tensor later = Slice(x, axis, 1, x.dim(axis));
    const Tensor earlier = Slice(x, axis, 0, x.dim(axis) - 1);
    x = dtype == DType::kBool ? Not(Equal(later, earlier)) : later - earlier;
  }
  return x;
}

const AtenOps kScans({
    AlongAxisOp("cumsum", [](Tensor x, int64_t axis) { return CumSum(x, axis); }),
    AlongAxisOp("cumprod",
                [](Tensor x, int64_t axis) {
                  return Scan(x, axis, [](Tensor a, Tensor b) { return a * b; });
                }),
    AlongAxisOp("logcumsumexp", [](Tensor x, int64_t axis) { return Scan(x, axis, LogAddExp); }),
    AlongAxisOp("prod", Prod),
    {"cummax", [](AtenCall& c) { return RunningExtremes(c, Maximum); }},
    {"cummin", [](AtenCall& c) { return RunningExtremes(c, Minimum); }},
    {"diff", Differences},
});

}  // namespace
}  // namespace weft::trainer
