// Gathers and scatters along one axis.
#include "autograd/ops/indexing.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// The corner of `x` that has the extents of `like`, on all axes but `spared`.
Tensor Cropped(Tensor x, Tensor like, int spared = -1) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != spared) x = SlicedView(axis, 0, like.dim(axis)).read(x);
  }
  return x;
}

Tensor GatheredAlong(AtenCall& c) {
  c.Ignore({"sparse_grad"});
  const Tensor x = AtLeastVector(c.Get());
  const int axis = c.Axis("dim", x.rank());
  const Tensor index = c.Indices(AtLeastVector(c.Get("index")), x.dim(axis));
  if (NumElements(index.shape()) == 0) return Filled(c.builder(), c.ResultType(), 0);
  return Reshape(Gather(Cropped(x, index, axis), index, axis), c.ResultType().shape);
}

Tensor ScatteredAlong(AtenCall& c, std::string_view reduce) {
  const Tensor x = AtLeastVector(c.Get());
  const int axis = c.Axis("dim", x.rank());
  Tensor index = c.Indices(AtLeastVector(c.Get("index")), x.dim(axis));
  const bool include_self = c.Flag("include_self", true);
  Tensor updates = c.Has("src") ? AtLeastVector(c.Get("src"))
                                : Reshape(c.As(x.dtype(), "value"), Shape(x.rank(), 1));
  if (NumElements(index.shape()) == 0) return c.Get();
  if (c.Has("src")) updates = Cropped(updates, index);
  // The indices may cover only a corner of x.
  for (int other = 0; other < x.rank(); ++other) {
    const int64_t missing = other == axis ? 0 : x.dim(other) - index.dim(other);
    index = Pad(index, other, 0, missing, PadMode::kConstant, -1);
    if (c.Has("src")) updates = Pad(updates, other, 0, missing);
  }
  return Reshape(Updated(x, updates, index, axis, reduce, include_self), c.ResultType().shape);
}

// Whole slices are updated: `index` is a vector.
Tensor WithSlicesUpdated(AtenCall& c, Tensor slices, std::string_view reduce) {
  const Tensor x = AtLeastVector(c.Get());
  const int axis = c.Axis("dim", x.rank());
  const Tensor index = c.IndicesFromEitherEnd(Flattened(c.Get("index")), x.dim(axis));
  const Shape along =
      Join(Shape(axis, 1), {index.dim(0)}, Shape(std::max(x.rank() - axis - 1, 0), 1));
  if (slices.rank() == 0) slices = Reshape(slices, Shape(x.rank(), 1));
  const Tensor updated = Updated(x, slices, Reshape(FromStart(index, x.dim(axis)), along), axis,
                                 reduce, c.Flag("include_self", true));
  return Reshape(updated, c.ResultType().shape);
}

Tensor CheckedFromStart(AtenCall& c, Tensor indices, int64_t extent) {
  return FromStart(c.IndicesFromEitherEnd(indices, extent), extent);
}

Tensor TakenFlat(AtenCall& c, Tensor indices) {
  const Tensor x = Flattened(c.Get());
  return Take(x, CheckedFromStart(c, indices, x.dim(0)), 0);
}

Tensor TakenAlong(AtenCall& c) {
  const Tensor indices = c.Get("indices");
  if (!c.Has("dim")) return TakenFlat(c, Flattened(indices));
  const int axis = c.Axis("dim", indices.rank());
  return Gather(c.Get(), CheckedFromStart(c, indices, c.Get().dim(axis)), axis);
}

Tensor MaskedScatter(AtenCall& c) {
  const Shape shape = c.ResultType().shape;
  const Tensor mask = BroadcastTo(c.As(DType::kBool, "mask"), shape);
  const Tensor places = CumSum(Cast(Flattened(mask), DType::kI32), 0) - 1;
  return Where(mask, Take(Flattened(c.Get("source")), Reshape(places, shape), 0), c.Get());
}

// The length of every bag, if the offsets are known to be 0, that length, twice that, and so on.
std::optional<int64_t> EvenBagLength(Tensor offsets, int64_t bags, int64_t ids) {
  const std::optional<Literal> known = KnownElements(offsets);
  if (!known || bags == 0 || ids % bags != 0) return std::nullopt;
  const int64_t length = ids / bags;
  for (int64_t i = 0; i < known->size(); ++i) {
    if ((*known)[i] != static_cast<double>(i * length)) return std::nullopt;
  }
  return length;
}

Tensor EmbeddingBag(AtenCall& c) {
  c.Ignore({"sparse", "include_last_offset"});
  const Shape result = c.ResultType().shape;
  if (c.Flag("scale_grad_by_freq") || result.size() != 2)
    return c.Refuse("with scale_grad_by_freq");
  // The ids are reshaped to [groups, length], and `bag` says which bag of its group each belongs
  // to. Bags of equal length are one group each, so that the batch can stay sharded. Otherwise
  // there is a single group.
  const Tensor offsets = c.Get("offsets");
  const int64_t count = NumElements(c.Get("indices").shape());
  const std::optional<int64_t> length = EvenBagLength(offsets, result[0], count);
  const Tensor ids = Reshape(c.Get("indices"), {length ? result[0] : 1, length.value_or(count)});
  Tensor bag = ZerosLike(ids);
  if (!length) {
    const Tensor starts = Scatter(Filled(c.builder(), offsets.type(), 1), offsets, 0, {count});
    bag = Reshape(CumSum(starts, 0) - 1, ids.shape());
  }
  const Tensor table = c.Float();
  if (const int64_t padding = c.Int("padding_idx", -1); padding >= 0)
    bag = Where(IsEqualTo(ids, static_cast<double>(padding)), ScalarLike(bag, -1), bag);

  Tensor rows = Embedding(table, c.Indices(ids, table.dim(0)));
  if (c.Has("per_sample_weights"))
    rows = rows * Reshape(c.Float("per_sample_weights"), Join(ids.shape(), {1}));
  constexpr std::string_view kModes[] = {"sum", "mean", "amax"};
  const Tensor empty = Filled(c.builder(), F32({ids.dim(0), length ? 1 : result[0], result[1]}), 0);
  return Reshape(
      Updated(empty, rows, Unsqueeze(bag, 2), 1,
              kModes[std::clamp<int64_t>(c.Int("mode", 0), 0, 2)], /*include_self=*/false),
      result);
}

Tensor Histogram(AtenCall& c) {
  const Tensor x = Flattened(StopGradient(c.Float()));
  const int64_t bins = c.Int("bins", 100);
  const double least = c.Number("min", 0);
  const double most = c.Number("max", 0);
  if (least >= most) return c.Refuse("without a range");
  const Tensor bin = Cast((x - least) * static_cast<double>(bins) / (most - least), DType::kI32);
  const Tensor is_counted =
      And(LessEqual(ScalarLike(x, least), x), LessEqual(x, ScalarLike(x, most)));
  return Scatter(Cast(is_counted, DType::kI32),
                 Minimum(bin, ScalarLike(bin, static_cast<double>(bins - 1))), 0, {bins});
}

const AtenOps kIndexing({
    {"gather", GatheredAlong},
    {"take", [](AtenCall& c) { return TakenFlat(c, c.Get("index")); }},
    {"take_along_dim", TakenAlong},
    {"index_select",
     [](AtenCall& c) {
       const Tensor x = AtLeastVector(c.Get());
       const int axis = c.Axis("dim", x.rank());
       return Reshape(Take(x, c.Indices(c.Get("index"), x.dim(axis)), axis), c.ResultType().shape);
     }},
    {"embedding_bag _embedding_bag _embedding_bag_forward_only", EmbeddingBag},

    {"scatter scatter_reduce", [](AtenCall& c) { return ScatteredAlong(c, c.Text("reduce", "")); }},
    {"scatter_add", [](AtenCall& c) { return ScatteredAlong(c, "sum"); }},
    {"index_copy index_reduce",
     [](AtenCall& c) { return WithSlicesUpdated(c, c.Get("source"), c.Text("reduce", "")); }},
    {"index_fill",
     [](AtenCall& c) { return WithSlicesUpdated(c, c.As(c.TypeOf(""), "value"), ""); }},
    {"index_add",
     [](AtenCall& c) {
       const Tensor source = c.As(ForArithmetic(c.TypeOf("")), "source");
       return WithSlicesUpdated(c, Scaled(source, c.Number("alpha", 1)), "sum");
     }},
    {"put",
     [](AtenCall& c) {
       const Tensor x = Flattened(c.Get());
       const Tensor index = CheckedFromStart(c, Flattened(c.Get("index")), x.dim(0));
       const Tensor source = Flattened(c.Get("source"));
       return Reshape(Updated(x, source, index, 0, c.Flag("accumulate") ? "sum" : ""),
                      c.ResultType().shape);
     }},
    {"masked_scatter", MaskedScatter},
    {"histc", Histogram},
    {"one_hot",
     [](AtenCall& c) {
       const Tensor classes = Iota(c.builder(), c.Int("num_classes"));
       return Equal(Unsqueeze(c.Indices(c.Get(), classes.dim(0)), -1), classes);
     }},
});

}  // namespace
}  // namespace weft::trainer
