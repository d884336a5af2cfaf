// Ops that make a tensor, or fill, copy or convert one.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

Tensor FilledWith(AtenCall& c, std::string_view name) {
  const TensorType type = c.ResultType();
  if (c.IsTensor(name)) return BroadcastTo(c.As(type.dtype, name), type.shape);
  return Filled(c.builder(), type, c.Number(name));
}

Tensor Range(AtenCall& c, double start, double step) {
  const TensorType type = c.ResultType();
  const bool is_whole = start == std::trunc(start) && step == std::trunc(step);
  const Tensor steps = Converted(Iota(c.builder(), NumElements(type.shape)),
                                 is_whole ? ForArithmetic(type.dtype) : DType::kF32);
  return start == 0 ? Scaled(steps, step) : Scaled(steps, step) + start;
}

// Each element's column minus its row, in the last two axes of `shape`.
Tensor DiagonalNumbers(AtenCall& c, ShapeView shape) {
  if (shape.size() < 2) return c.Refuse("on fewer than two axes");
  const Tensor rows = IotaAlong(c.builder(), shape[shape.size() - 2], 0, 2);
  return Iota(c.builder(), shape.back()) - rows;
}

Tensor Triangle(AtenCall& c, bool is_lower) {
  const Tensor x = c.Get();
  const Tensor diagonals = DiagonalNumbers(c, x.shape());
  const Tensor edge = Filled(c.builder(), I32({}), c.Number("diagonal", 0));
  return WhereOrZero(is_lower ? LessEqual(diagonals, edge) : LessEqual(edge, diagonals), x);
}

// In [0, 1), new at each step.
Tensor Uniform(AtenCall& c) {
  const Tensor bits = Cast(RandomBits(c.builder(), c.ResultType().shape), DType::kF32);
  const Tensor fraction = bits * 0x1p-32 + 0.5;
  return Minimum(fraction, ScalarLike(fraction, 1 - 0x1p-24));  // The cast may round up.
}

// By the Box-Muller transform.
Tensor StandardNormal(AtenCall& c) {
  const Tensor radius = Sqrt(Log(1 - Uniform(c)) * -2);
  return radius * Cos(Uniform(c) * (2 * std::numbers::pi));
}

AtenResults Conversion(AtenCall& c) {
  c.Ignore({"other"});
  const bool copies = c.Flag("copy") || c.MetaOf().scalar_type != c.ResultMeta().scalar_type ||
                      c.MetaOf().strides != c.ResultMeta().strides;
  if (!copies) return BaseItself();
  return c.Get();
}

const AtenOps kCreation({
    {"zeros zeros_like new_zeros zero empty empty_like new_empty",
     [](AtenCall& c) { return Filled(c.builder(), c.ResultType(), 0); }},
    {"empty_strided new_empty_strided empty_permuted",
     [](AtenCall& c) {
       c.Ignore({"stride", "physical_layout"});
       return Filled(c.builder(), c.ResultType(), 0);
     }},
    {"ones ones_like new_ones", [](AtenCall& c) { return Filled(c.builder(), c.ResultType(), 1); }},
    {"full full_like new_full", [](AtenCall& c) { return FilledWith(c, "fill_value"); }},
    {"fill", [](AtenCall& c) { return FilledWith(c, "value"); }},
    {"copy",
     [](AtenCall& c) {
       // PyTorch lets the source have extra leading axes of extent 1.
       const TensorType type = c.ResultType();
       const Tensor source = c.As(type.dtype, "src");
       const size_t rank = std::min(source.rank(), type.rank());
       return BroadcastTo(Reshape(source, ShapeView(source.shape()).last(rank)), type.shape);
     }},
    {"scalar_tensor", [](AtenCall& c) { return FilledWith(c, ""); }},
    {"arange",
     [](AtenCall& c) {
       c.Ignore({"end"});
       return Range(c, c.Number("start", 0), c.Number("step", 1));
     }},
    {"linspace",
     [](AtenCall& c) {
       const double span = c.Number("end") - c.Number("start");
       return Range(c, c.Number("start"), span / std::max(c.Number("steps") - 1, 1.0));
     }},
    {"logspace",
     [](AtenCall& c) {
       const Tensor steps = Cast(Iota(c.builder(), c.Int("steps")), DType::kF32);
       const double step =
           (c.Number("end") - c.Number("start")) / std::max(c.Number("steps") - 1, 1.0);
       const Tensor exponents = steps * step + c.Number("start");
       return Pow(ScalarLike(steps, c.Number("base", 10)), exponents);
     }},
    {"eye",
     [](AtenCall& c) {
       c.Ignore({"m"});
       return IsEqualTo(DiagonalNumbers(c, c.ResultType().shape), 0);
     }},
    {"fill_diagonal",
     [](AtenCall& c) {
       const Tensor x = c.Get();
       if (x.rank() != 2 || c.Flag("wrap")) return c.Refuse("with wrap, or on other than a matrix");
       return Where(IsEqualTo(DiagonalNumbers(c, x.shape()), 0), c.As(x.dtype(), "fill_value"), x);
     }},
    {"tril", [](AtenCall& c) { return Triangle(c, /*is_lower=*/true); }},
    {"triu", [](AtenCall& c) { return Triangle(c, /*is_lower=*/false); }},

    {"rand rand_like", Uniform},
    {"randn randn_like", StandardNormal},
    {"uniform",
     [](AtenCall& c) {
       return Uniform(c) * (c.Number("to", 1) - c.Number("from", 0)) + c.Number("from", 0);
     }},
    {"normal normal_functional",
     [](AtenCall& c) {
       Tensor x = StandardNormal(c);
       if (c.Has("std")) x = x * c.Float("std");
       return c.Has("mean") ? x + c.Float("mean") : x;
     }},
    {"randint randint_like",
     [](AtenCall& c) {
       const double low = c.Number("low", 0);
       return Cast(Uniform(c) * (c.Number("high") - low), DType::kI32) + low;
     }},
    {"bernoulli",
     [](AtenCall& c) {
       const Tensor draws = Uniform(c);
       if (c.Has("p")) return Less(draws, c.Float("p"));
       return c.overload().empty() ? Less(draws, c.Float()) : IsBelow(draws, 0.5);
     }},

    // The importer casts each result to its recorded type.
    {"clone _to_copy lift_fresh_copy alias_copy", [](AtenCall& c) { return c.Get(); }},
    {"to type_as contiguous", Conversion},
    {"_assert_tensor_metadata _assert_async _assert_scalar sym_constrain_range "
     "sym_constrain_range_for_size",
     [](AtenCall& c) {
       c.Ignore({"stride", "assert_msg", "min", "max"});
       return std::vector<Tensor>();
     }},
});

}  // namespace
}  // namespace weft::trainer
