// Sorting, selection by rank, and search. Every sort is stable, so ties go to the first index.
#include <algorithm>
#include <bit>
#include <optional>
#include <string_view>
#include <vector>

#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// The values and the indices that `choose(x, axis)` picks. Without a `dim` or a default for it, the
// operand is flattened.
template <typename Choose>
std::vector<Tensor> Chosen(AtenCall& c, std::optional<int64_t> default_axis, Choose choose) {
  c.Ignore({"keepdim", "stable", "sorted"});
  const Tensor given = c.As(ForArithmetic(c.TypeOf("")));
  const Tensor x = c.Has("dim") || default_axis ? AtLeastVector(given) : Flattened(given);
  const int axis = c.Axis("dim", x.rank(), default_axis.value_or(0));
  const Tensor indices = choose(x, axis);
  const Shape shape = c.ResultType().shape;
  return {Reshape(Gather(x, indices, axis), shape), Reshape(indices, shape)};
}

std::vector<Tensor> SortedAlong(AtenCall& c) {
  return Chosen(c, -1, [&](Tensor x, int axis) { return ArgSort(x, axis, c.Flag("descending")); });
}

// The index of the k-th smallest, counting from 1.
Tensor IndexOfRank(Tensor x, int axis, int64_t k) {
  return Slice(ArgSort(x, axis, /*descending=*/false, k), axis, k - 1, k);
}

// The lower of two middles, or a NaN if there is one.
Tensor IndexOfMedian(Tensor x, int axis) {
  const Tensor index_of_largest = ArgMax(x, axis);
  const Tensor largest = Gather(x, index_of_largest, axis);
  return Where(Equal(largest, largest), IndexOfRank(x, axis, CeilDiv(x.dim(axis), 2)),
               index_of_largest);
}

// How many of `sorted` come before each value, by binary search along the last axis. With `right`,
// equal ones do too.
Tensor InsertionPoints(Tensor sorted, Tensor values, bool right) {
  const int64_t length = sorted.dim(-1);
  const Shape shape = values.shape();
  values = AtLeastVector(values);
  if (sorted.rank() == 1)
    sorted = Reshape(sorted, Join(Shape(std::max(values.rank() - 1, 0), 1), {length}));
  Tensor count = Filled(values.builder(), I32(values.shape()), 0);
  for (uint64_t step = std::bit_floor<uint64_t>(length); step > 0; step /= 2) {
    const Tensor last = count + static_cast<double>(step - 1);
    const Tensor bound = Gather(sorted, last, -1);
    // Negated, so that a NaN goes to the end.
    const Tensor is_before = Not(right ? Less(values, bound) : LessEqual(values, bound));
    count = Where(And(IsBelow(last, static_cast<double>(length)), is_before), last + 1, count);
  }
  return Reshape(count, shape);
}

Tensor Searched(AtenCall& c, std::string_view sequence) {
  c.Ignore({"out_int32"});
  const DType dtype = ForArithmetic(Promoted(c.TypeOf(sequence), c.TypeOf("self")));
  Tensor sorted = c.As(dtype, sequence);
  if (c.Has("sorter")) sorted = Gather(sorted, c.Get("sorter"), -1);
  const bool right = c.Flag("right");
  return InsertionPoints(sorted, c.As(dtype, "self"), c.Text("side", "") == "right" || right);
}

// For each position of the result, the element that is repeated there.
Tensor RepeatedIndices(AtenCall& c, Tensor repeats, int64_t size) {
  c.Ignore({"output_size"});
  return InsertionPoints(CumSum(repeats, 0), Iota(c.builder(), size), /*right=*/true);
}

Tensor Interleaved(AtenCall& c) {
  const Tensor x = c.Has("dim") ? AtLeastVector(c.Get()) : Flattened(c.Get());
  const int axis = c.Axis("dim", x.rank(), 0);
  const Shape result = c.ResultType().shape;
  if (std::ssize(result) != x.rank() || x.rank() == 0) return c.Refuse("with this result");
  if (c.IsTensor("repeats")) {
    const Tensor repeats = BroadcastTo(c.Get("repeats"), {x.dim(axis)});
    return Take(x, RepeatedIndices(c, repeats, result[axis]), axis);
  }
  c.Ignore({"output_size"});
  const Tensor once = Unsqueeze(x, axis + 1);
  return Reshape(BroadcastTo(once, ShapeWith(once, axis + 1, c.Int("repeats"))), result);
}

Tensor IsAmong(AtenCall& c) {
  c.Ignore({"assume_unique"});
  const std::string_view among = c.Has("test_element") ? "test_element" : "test_elements";
  const DType dtype = Promoted(c.TypeOf(""), c.TypeOf(among));
  const Tensor tests = Flattened(c.As(dtype, among));
  const Tensor matches = Sum(Cast(Equal(Unsqueeze(c.As(dtype), -1), tests), DType::kI32), {-1});
  return c.Flag("invert") ? IsEqualTo(matches, 0) : IsAbove(matches, 0);
}

const AtenOps kSorting({
    {"sort", SortedAlong},
    {"msort",
     [](AtenCall& c) { return Chosen(c, 0, [](Tensor x, int axis) { return ArgSort(x, axis); }); }},
    {"argsort", [](AtenCall& c) { return SortedAlong(c)[1]; }},
    {"topk",
     [](AtenCall& c) {
       return Chosen(c, -1, [&](Tensor x, int axis) {
         return ArgSort(x, axis, c.Flag("largest", true), c.Int("k"));
       });
     }},
    {"kthvalue",
     [](AtenCall& c) {
       return Chosen(c, -1, [&](Tensor x, int axis) { return IndexOfRank(x, axis, c.Int("k")); });
     }},
    {"median", [](AtenCall& c) { return Chosen(c, std::nullopt, IndexOfMedian); }},
    {"max.dim", [](AtenCall& c) { return Chosen(c, std::nullopt, ArgMax); }},
    {"min.dim", [](AtenCall& c) { return Chosen(c, std::nullopt, ArgMin); }},
    {"argmax", [](AtenCall& c) { return Chosen(c, std::nullopt, ArgMax)[1]; }},
    {"argmin", [](AtenCall& c) { return Chosen(c, std::nullopt, ArgMin)[1]; }},
    {"randperm", [](AtenCall& c) { return ArgSort(RandomBits(c.builder(), {c.Int("n")}), 0); }},

    {"searchsorted", [](AtenCall& c) { return Searched(c, "sorted_sequence"); }},
    {"bucketize", [](AtenCall& c) { return Searched(c, "boundaries"); }},
    {"isin", IsAmong},
    {"repeat_interleave", Interleaved},
    {"repeat_interleave.Tensor",
     [](AtenCall& c) { return RepeatedIndices(c, c.Get(), NumElements(c.ResultType().shape)); }},
});

}  // namespace
}  // namespace weft::trainer
