// x[i, :, j] with tensors as subscripts, which NumPy calls advanced indexing.
//
// The subscripts are broadcast to one shape, and the axes that they index are merged into one, so
// that a single gather or scatter does the work. A subscript may only count 0, 1, 2, ... along a
// leading axis of that shape, as arange(batch) does in x[arange(batch), j]. Its axis is then left
// out of the merge, and so can stay sharded.
#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "autograd/ops/functions.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// One for each of the first axes, and absent for an axis that is taken whole.
using Subscripts = std::vector<Tensor>;

// Whether `subscript`, broadcast to `shape`, is known to hold each element's position along `axis`.
bool CountsAlong(Tensor subscript, ShapeView shape, size_t axis) {
  const std::optional<Literal> known = KnownElements(subscript);
  if (!known) return false;
  const Shape extents = Join(Shape(shape.size() - subscript.rank(), 1), subscript.shape());
  Shape steps(shape.size(), 0);
  steps[axis] = 1;
  bool counts = extents[axis] == shape[axis];
  ForEachStrided(extents, steps, [&](int64_t i, int64_t position) {
    counts &= (*known)[i] == static_cast<double>(position);
  });
  return counts;
}

// Sees x as [before..., counted..., merged, after...].
class Subscripted {
 public:
  // Absent after an error.
  static std::optional<Subscripted> Of(AtenCall& c, Tensor x, const Subscripts& subscripts) {
    Subscripted it;
    Shape indexed;
    for (int axis = 0; axis < std::ssize(subscripts); ++axis) {
      if (!subscripts[axis]) continue;
      const absl::StatusOr<Shape> both = BroadcastShapes(it.listed_, subscripts[axis].shape());
      if (!both.ok() || axis >= x.rank() || subscripts[axis].dtype() != DType::kI32)
        c.Refuse("with these indices");
      it.listed_ = both.value_or(Shape());
      indexed.push_back(axis);
    }
    if (indexed.empty()) c.Refuse("without an index");
    if (!c.builder().status().ok()) return std::nullopt;
    it.Arrange(x, subscripts, indexed);
    if (it.merged_ > std::numeric_limits<int32_t>::max()) c.Refuse("into over 2^31 places");
    return c.builder().status().ok() ? std::optional(it) : std::nullopt;
  }

  Shape picked_shape() const { return Join(before_, listed_, after_); }

  Tensor Read() const {
    if (TakesAllInOrder()) return Reshape(table_, picked_shape());
    if (counted_ == 0) return Take(table_, BroadcastTo(places_, listed_), Axis());
    return Reshape(Gather(table_, Indices(), Axis()), picked_shape());
  }

  Tensor Write(Tensor values, bool accumulate) const {
    const Tensor indices = Indices();
    const Tensor updates = Reshape(BroadcastTo(values, picked_shape()),
                                   ShapeWith(table_, Axis(), indices.dim(Axis())));
    const Tensor written = Updated(table_, updates, indices, Axis(), accumulate ? "sum" : "");
    return PermutedView(order_).write(Tensor(), Reshape(written, permuted_));
  }

 private:
  void Arrange(Tensor x, const Subscripts& subscripts, Shape indexed) {
    // Subscripts that are not adjacent put their axes first.
    const bool adjacent = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
    order_ = AxisRange(0, adjacent ? indexed.front() : 0);
    for (const int64_t axis : order_) before_.push_back(x.dim(axis));
    for (; counted_ < listed_.size(); ++counted_) {
      const auto* counter = std::ranges::find_if(indexed, [&](int64_t axis) {
        return x.dim(axis) == listed_[counted_] && CountsAlong(subscripts[axis], listed_, counted_);
      });
      if (counter == indexed.end()) break;
      order_.push_back(*counter);
      indexed.erase(counter);
    }
    for (const int64_t axis : indexed) {
      order_.push_back(axis);
      Merge(subscripts[axis], x.dim(axis));
    }
    if (!places_) places_ = Filled(x.builder(), I32({}), 0);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(order_, axis) > 0) continue;
      order_.push_back(axis);
      after_.push_back(x.dim(axis));
    }
    const Tensor permuted = Permuted(x, order_);
    permuted_ = permuted.shape();
    table_ = Reshape(permuted, Join(Join(before_, Counted()), {merged_}, after_));
  }

  void Merge(Tensor subscript, int64_t extent) {
    const Tensor index = FromStart(subscript, extent);
    if (places_) {
      const Tensor is_in_range =
          And(And(IsAbove(places_, -1), IsBelow(places_, static_cast<double>(merged_))),
              And(IsAbove(index, -1), IsBelow(index, static_cast<double>(extent))));
      places_ =
          Where(is_in_range, places_ * static_cast<double>(extent) + index, ScalarLike(index, -1));
    } else {
      places_ = index;
    }
    merged_ *= extent;
  }

  ShapeView Counted() const { return ShapeView(listed_).first(counted_); }
  int Axis() const { return static_cast<int>(before_.size() + counted_); }

  int64_t PlacesPerRow() const { return NumElements(ShapeView(listed_).subspan(counted_)); }

  // As in mask[arange(batch)[:, None, None], arange(keys)], which only adds an axis.
  bool TakesAllInOrder() const {
    const ShapeView shape = places_.shape();
    const ShapeView row = shape.last(std::min(shape.size(), listed_.size() - counted_));
    return PlacesPerRow() == merged_ && NumElements(row) == merged_ &&
           NumElements(shape) == merged_ && CountsAlong(Flattened(places_), {merged_}, 0);
  }

  // `places_`, with as many axes as `table_`.
  Tensor Indices() const {
    const int64_t count = PlacesPerRow();
    return Reshape(BroadcastTo(places_, listed_), Join(Join(Shape(before_.size(), 1), Counted()),
                                                       {count}, Shape(after_.size(), 1)));
  }

  Shape before_, listed_, after_;  // The extents of the result. `listed_` is the subscripts' shape.
  size_t counted_ = 0;             // How many of its first axes a subscript only counts along.
  int64_t merged_ = 1;
  Shape order_;     // Of the axes of x in `table_`.
  Shape permuted_;  // Their extents.
  Tensor table_;
  Tensor places_;  // In the merged axis.
};

bool IsMask(Tensor subscript) { return subscript && subscript.dtype() == DType::kBool; }

// As the program gives them. A subscript of bytes is a mask too.
Subscripts GivenSubscripts(AtenCall& c) {
  Subscripts subscripts = c.List("indices");
  int axis = 0;
  for (size_t i = 0; i < subscripts.size(); ++i) {
    Tensor& subscript = subscripts[i];
    if (c.MetaOf("indices", i).scalar_type == ScalarType::kUint8)
      subscript = Converted(subscript, DType::kBool);
    if (subscript && !IsMask(subscript)) c.IndicesFromEitherEnd(subscript, c.Get().dim(axis));
    axis += IsMask(subscript) ? subscript.rank() : 1;
  }
  return subscripts;
}

// Replaces each mask by the coordinates of its true elements. The program does not record how many
// those are, but the other subscripts or the values usually imply it. If not, this takes the most
// that there can be. The spare coordinates are out of range, and so write nothing.
Subscripts WithoutMasks(const Subscripts& given, std::optional<int64_t> count) {
  int64_t most = std::numeric_limits<int64_t>::max();
  for (const Tensor subscript : given) {
    if (IsMask(subscript)) {
      most = std::min(most, NumElements(subscript.shape()));
    } else if (subscript && subscript.rank() > 0 && subscript.dim(-1) != 1) {
      count = subscript.dim(-1);
    }
  }
  Subscripts subscripts;
  for (const Tensor subscript : given) {
    if (!IsMask(subscript)) {
      subscripts.push_back(subscript);
      continue;
    }
    for (const Tensor along : CoordinatesOfTrue(subscript, count.value_or(most)))
      subscripts.push_back(along);
  }
  return subscripts;
}

Tensor PutAtSubscripts(AtenCall& c) {
  c.Ignore({"unsafe"});
  const Tensor x = c.Get();
  const bool accumulate = c.Flag("accumulate");
  Tensor values = c.As(x.dtype(), "values");
  while (values.rank() > 0 && values.dim(0) == 1)
    values = Reshape(values, ShapeView(values.shape()).subspan(1));

  Subscripts subscripts = GivenSubscripts(c);
  while (!subscripts.empty() && !subscripts.back()) subscripts.pop_back();
  if (std::ranges::any_of(subscripts, IsMask)) {
    int after = x.rank();
    for (const Tensor subscript : subscripts) after -= IsMask(subscript) ? subscript.rank() : 1;
    if (after < 0) return c.Refuse("with too many indices");
    const bool has_count = values.rank() > after && values.dim(-after - 1) != 1;
    if (values.rank() <= after && std::ranges::count_if(subscripts, &Tensor::operator bool) == 1) {
      // x[mask] = value is elementwise.
      const Tensor mask =
          Reshape(subscripts.back(), Join(subscripts.back().shape(), Shape(after, 1)));
      if (!accumulate) return Where(mask, values, x);
      return Where(mask, x.dtype() == DType::kBool ? BitOr(x, values) : x + values, x);
    }
    subscripts =
        WithoutMasks(subscripts, has_count ? std::optional(values.dim(-after - 1)) : std::nullopt);
  }
  const std::optional<Subscripted> subscripted = Subscripted::Of(c, x, subscripts);
  return subscripted ? subscripted->Write(values, accumulate) : x;
}

Tensor ReadAtSubscripts(AtenCall& c) {
  const Subscripts subscripts = GivenSubscripts(c);
  if (std::ranges::any_of(subscripts, IsMask))
    return c.Refuse("with a boolean mask, whose count depends on the data");
  const std::optional<Subscripted> subscripted = Subscripted::Of(c, c.Get(), subscripts);
  return subscripted ? subscripted->Read() : c.Get();
}

const AtenOps kSubscripts({
    {"index _unsafe_index", ReadAtSubscripts},
    {"index_put _unsafe_index_put _index_put_impl", PutAtSubscripts},
});

}  // namespace
}  // namespace weft::trainer
