// Sums, means, extremes and norms over axes.
#include <algorithm>
#include <vector>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

using Reducer = Tensor (*)(Tensor, ShapeView, bool);

Tensor Reduced(AtenCall& c, Reducer reduce, Tensor x) {
  const Shape axes = c.Axes("dim", x.rank());
  const bool keep_dims = c.Flag("keepdim");
  return axes.empty() ? x : reduce(x, axes, keep_dims);
}

AtenOp ReductionOp(std::string names, Reducer reduce) {
  return {std::move(names), [=](AtenCall& c) {
            return Reduced(c, reduce, c.As(ForArithmetic(c.ResultType().dtype)));
          }};
}

Tensor CountOfTrue(AtenCall& c, Tensor truths) {
  return Reduced(c, Sum, Cast(truths, DType::kI32));
}

Tensor SumOfNumbers(AtenCall& c) {
  const Tensor x = c.As(ForArithmetic(c.ResultType().dtype));
  return Reduced(c, Sum, WhereOrZero(Equal(x, x), x));
}

// The variance, and then the mean.
std::vector<Tensor> Moments(AtenCall& c) {
  const Tensor x = c.Float();
  const Shape axes = c.Axes("dim", x.rank());
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.dim(axis));
  const double correction = c.Number("correction", c.Flag("unbiased", true) ? 1 : 0);
  const Tensor mean = Mean(x, axes, /*keep_dims=*/true);
  const Tensor centred = x - mean;
  const Tensor squares = Sum(centred * centred, axes, c.Flag("keepdim"));
  return {squares / std::max(count - correction, 0.0), Reshape(mean, squares.shape())};
}

Tensor Norm(AtenCall& c, std::string_view order) {
  const Tensor x = c.Float();
  return VectorNorm(x, c.Number(order, 2), c.Axes("dim", x.rank()), c.Flag("keepdim"));
}

Tensor CosineSimilarity(AtenCall& c) {
  const Tensor first = c.Float();
  const Tensor second = c.Float("x2");
  const Shape shape = BroadcastShapes(first.shape(), second.shape()).value_or(Shape());
  const int axis = c.Axis("dim", static_cast<int>(shape.size()), 1);
  const auto unit = [&](Tensor x) {
    x = BroadcastTo(x, shape);
    const Tensor norm = VectorNorm(x, 2, {axis}, /*keep_dims=*/true);
    return x / Maximum(norm, ScalarLike(norm, c.Number("eps", 1e-8)));
  };
  const Tensor first_unit = unit(first);
  return Sum(first_unit * unit(second), {axis});
}

// Scales each slice along `dim` down to a norm of at most `maxnorm`.
Tensor Renormed(AtenCall& c) {
  const Tensor x = c.Float();
  Shape axes = AxisRange(0, x.rank());
  axes.erase(std::remove(axes.begin(), axes.end(), c.Axis("dim", x.rank())), axes.end());
  const Tensor norm = VectorNorm(x, c.Number("p"), axes, /*keep_dims=*/true);
  const double most = c.Number("maxnorm");
  const Tensor shrunk = x * (most / (norm + 1e-7));
  return Where(IsAbove(norm, most), shrunk, x);
}

const AtenOps kReductions({
    ReductionOp("sum", Sum),
    ReductionOp("mean", Mean),
    ReductionOp("amax max.default", Max),
    ReductionOp("amin min.default", Min),
    ReductionOp("logsumexp special_logsumexp", LogSumExp),
    {"aminmax",
     [](AtenCall& c) {
       const Tensor x = c.As(ForArithmetic(c.TypeOf("")));
       return std::vector{Reduced(c, Min, x), Reduced(c, Max, x)};
     }},
    {"nansum", SumOfNumbers},
    {"nanmean",
     [](AtenCall& c) {
       const Tensor sum = SumOfNumbers(c);
       return sum / Cast(CountOfTrue(c, Equal(c.Get(), c.Get())), sum.dtype());
     }},
    {"sum_to_size",
     [](AtenCall& c) {
       const TensorType type = c.ResultType();
       if (type.rank() > c.Get().rank()) return c.Refuse("to more axes");
       return SumTo(c.As(ForArithmetic(type.dtype)), type.shape);
     }},
    {"any count_nonzero", [](AtenCall& c) { return CountOfTrue(c, c.As(DType::kBool)); }},
    {"all", [](AtenCall& c) { return IsEqualTo(CountOfTrue(c, Not(c.As(DType::kBool))), 0); }},
    {"var var_mean", Moments},
    {"std std_mean",
     [](AtenCall& c) {
       std::vector<Tensor> moments = Moments(c);
       moments[0] = Root(moments[0], 2);
       return moments;
     }},
    {"linalg_vector_norm", [](AtenCall& c) { return Norm(c, "ord"); }},
    {"norm", [](AtenCall& c) { return Norm(c, "p"); }},
    {"linalg_norm",
     [](AtenCall& c) {
       const bool is_of_matrix = c.Axes("dim", c.Get().rank()).size() == 2 && c.Has("ord");
       if (!is_of_matrix) return Norm(c, "ord");
       return c.Text("ord", "") == "fro" ? Norm(c, "none")
                                         : c.Refuse("of a matrix, but Frobenius's");
     }},
    {"linalg_matrix_norm.str_ord",
     [](AtenCall& c) {
       if (c.Text("ord", "fro") != "fro") return c.Refuse("other than Frobenius's");
       return VectorNorm(c.Float(), 2, c.Ints("dim", {-2, -1}), c.Flag("keepdim"));
     }},
    {"dist",
     [](AtenCall& c) {
       const Tensor first = c.Float();
       const Tensor difference = first - c.Float("other");
       return VectorNorm(difference, c.Number("p", 2), AxisRange(0, difference.rank()), false);
     }},
    {"renorm", Renormed},
    {"cosine_similarity", CosineSimilarity},
    {"pairwise_distance",
     [](AtenCall& c) {
       const Tensor first = c.Float();
       const Tensor difference = first - c.Float("x2") + c.Number("eps", 1e-6);
       return VectorNorm(difference, c.Number("p", 2), {-1}, c.Flag("keepdim"));
     }},
});

}  // namespace
}  // namespace weft::trainer
