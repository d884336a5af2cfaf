// Diagonals, sliding windows, and views with any strides.
#include <algorithm>
#include <functional>
#include <limits>
#include <string_view>
#include <utility>

#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// The view `second` of the view `first`.
View Chained(const View& first, const View& second) {
  View both = {[=](Tensor base) { return second.read(first.read(base)); }};
  if (first.write && second.write) {
    both.write = [=](Tensor base, Tensor written) {
      return first.write(base, second.write(first.read(base), written));
    };
  }
  return both;
}

// With its two axes last and merged, a diagonal is a slice.
View DiagonalOf(AtenCall& c, Tensor x, int64_t offset, int64_t row_axis, int64_t column_axis) {
  const int64_t rows = x.dim(row_axis);
  const int64_t columns = x.dim(column_axis);
  const Shape both = {WrapAxis(row_axis, x.rank()), WrapAxis(column_axis, x.rank())};
  if (both[0] == both[1]) c.Refuse("of one axis");
  if (!c.builder().status().ok()) return WholeView();
  Shape order;
  Shape merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(both, axis) > 0) continue;
    order.push_back(axis);
    merged.push_back(x.dim(axis));
  }
  offset = std::clamp(offset, -rows, columns);
  const int64_t count =
      offset < 0 ? std::min(rows + offset, columns) : std::min(rows, columns - offset);
  const int64_t first = count == 0 ? 0 : std::max(offset, -offset * columns);
  const int64_t end = std::min(first + (count * (columns + 1)), rows * columns);
  return Chained(
      Chained(PermutedView(Join(order, both)), ReshapedView(Join(merged, {rows * columns}))),
      SlicedView(static_cast<int>(merged.size()), first, end, columns + 1));
}

View GivenDiagonal(AtenCall& c, Tensor x, int64_t first_axis) {
  return DiagonalOf(c, x, c.Int("offset", 0), c.Int("dim1", first_axis),
                    c.Int("dim2", first_axis + 1));
}

// offset + the dot product of each index of `shape` with `strides`.
Tensor StridedPositions(Builder& builder, ShapeView shape, ShapeView strides, int64_t offset) {
  const auto rank = static_cast<int>(shape.size());
  Tensor positions = Filled(builder, I32({}), static_cast<double>(offset));
  for (int axis = 0; axis < rank; ++axis) {
    positions = positions +
                IotaAlong(builder, shape[axis], axis, rank) * static_cast<double>(strides[axis]);
  }
  return positions;
}

AtenResults Unfolded(AtenCall& c) {
  const int rank = std::max(c.Get().rank(), 1);
  const int axis = c.Axis("dimension", rank);
  const int64_t size = c.Int("size");
  const int64_t step = c.Int("step");
  const int64_t length = AtLeastVector(c.Get()).dim(axis);
  if (size < 0 || size > length || step < 1) return c.Refuse("with this window");
  return View{[=, shape = c.ResultType().shape](Tensor base) {
    const Tensor positions =
        StridedPositions(base.builder(), {((length - size) / step) + 1, size}, {step, 1}, 0);
    const Tensor windows = Take(AtLeastVector(base), positions, axis);
    return Reshape(Permuted(windows, MovingAxis(rank + 1, axis + 1, rank)), shape);
  }};
}

// The strides count elements of the storage, so the operand must fill its part of that densely.
View StridedView(AtenCall& c) {
  const TensorMeta& meta = c.MetaOf();
  const Shape shape = c.Ints("size");
  Shape strides = c.Ints("stride");
  const int64_t offset = c.Int("storage_offset", meta.offset) - meta.offset;
  Shape order = AxisRange(0, std::ssize(meta.sizes));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return meta.strides[axis]; });
  int64_t elements = 1;
  for (size_t i = order.size(); i-- > 0; elements *= meta.sizes[order[i]]) {
    if (meta.sizes[order[i]] > 1 && meta.strides[order[i]] != elements)
      c.Refuse("of a tensor with gaps or repeats in its storage");
  }
  if (strides.size() != shape.size() || std::ranges::any_of(Join(shape, strides), [](int64_t n) {
        return n < 0 || n > std::numeric_limits<int32_t>::max();
      })) {
    c.Refuse("with these strides");
  }
  if (!c.builder().status().ok()) return WholeView();

  // The last position that the axes from `first` on reach.
  const auto reach = [&](size_t first) {
    auto last = static_cast<double>(offset);
    for (size_t axis = first; axis < shape.size(); ++axis)
      last += static_cast<double>((shape[axis] - 1) * strides[axis]);
    return last;
  };
  const bool is_empty = std::ranges::count(shape, 0) > 0;
  if (!is_empty && (offset < 0 || reach(0) >= static_cast<double>(elements)))
    c.Refuse("that reaches outside its operand");
  // If each slice along the first axis reads only its own row of the storage, that axis can stay
  // sharded.
  const bool by_rows = !shape.empty() && !is_empty && shape[0] * strides[0] == elements &&
                       reach(1) < static_cast<double>(strides[0]);
  const Shape rows = by_rows ? Shape{shape[0], strides[0]} : Shape{1, elements};
  const auto positions = [=](Tensor like) {
    const size_t first = by_rows ? 1 : 0;
    return StridedPositions(like.builder(), ShapeView(shape).subspan(first),
                            ShapeView(strides).subspan(first), offset);
  };
  const View picked = {[=](Tensor base) { return Reshape(Take(base, positions(base), 1), shape); },
                       [=](Tensor base, Tensor written) {
                         const Tensor indices = Unsqueeze(Flattened(positions(base)), 0);
                         return ScatterSet(base, Reshape(written, {rows[0], indices.dim(1)}),
                                           indices, 1);
                       }};
  return Chained(Chained(PermutedView(order), ReshapedView(rows)), picked);
}

// For im2col and col2im: the pixel under each element of each window, as [window's elements,
// windows], or -1 in the padding.
Tensor PixelsOfWindows(AtenCall& c, int64_t height, int64_t width) {
  const auto along = [&](int axis, int64_t extent) {
    const auto setting = [&](std::string_view name) {
      const Shape pair = c.Ints(name, {1});
      return std::clamp<int64_t>(pair[axis % pair.size()], 0, std::numeric_limits<int32_t>::max());
    };
    const int64_t window = setting("kernel_size");
    const int64_t stride = std::max<int64_t>(setting("stride"), 1);
    const int64_t reach = ((window - 1) * setting("dilation")) + 1;
    Shape shape(4, 1);
    Shape strides(4, 0);
    shape[axis] = window;
    strides[axis] = setting("dilation");
    shape[axis + 2] = ((extent + (2 * setting("padding")) - reach) / stride) + 1;
    strides[axis + 2] = stride;
    const Tensor at = StridedPositions(c.builder(), shape, strides, -setting("padding"));
    return std::pair(at, And(IsAbove(at, -1), IsBelow(at, static_cast<double>(extent))));
  };
  const auto [row, has_row] = along(0, height);
  const auto [column, has_column] = along(1, width);
  return Flattened(Where(And(has_row, has_column), row * static_cast<double>(width) + column,
                         ScalarLike(row, -1)));
}

Tensor ImageToColumns(AtenCall& c) {
  const Tensor x = c.Get();
  if (x.rank() < 3) return c.Refuse("on fewer than three axes");
  const Tensor pixels = PixelsOfWindows(c, x.dim(-2), x.dim(-1));
  const Shape planes = Join(ShapeView(x.shape()).first(x.rank() - 2), {x.dim(-2) * x.dim(-1)});
  return Reshape(Take(Reshape(x, planes), pixels, -1), c.ResultType().shape);
}

Tensor ColumnsToImage(AtenCall& c) {
  c.Ignore({"output_size"});
  const Shape image = c.ResultType().shape;
  if (image.size() < 3) return c.Refuse("on fewer than two axes");
  const ShapeView planes = ShapeView(image).first(image.size() - 2);
  const Tensor pixels = PixelsOfWindows(c, image[planes.size()], image.back());
  const Tensor sums = Scatter(Reshape(c.Float(), Join(planes, {pixels.dim(0)})),
                              Reshape(pixels, Join(Shape(planes.size(), 1), {pixels.dim(0)})), -1,
                              Join(planes, {image[planes.size()] * image.back()}));
  return Reshape(sums, image);
}

const AtenOps kStrided({
    {"diagonal", [](AtenCall& c) { return GivenDiagonal(c, c.Get(), 0); }},
    {"linalg_diagonal", [](AtenCall& c) { return GivenDiagonal(c, c.Get(), -2); }},
    {"diagonal_scatter",
     [](AtenCall& c) {
       return GivenDiagonal(c, c.Get(), 0).write(c.Get(), c.As(c.TypeOf(""), "src"));
     }},
    {"diag_embed",
     [](AtenCall& c) {
       const Tensor zeros = Filled(c.builder(), c.ResultType(), 0);
       return GivenDiagonal(c, zeros, -2).write(zeros, c.Get());
     }},
    {"diag",
     [](AtenCall& c) {
       const Tensor x = c.Get();
       const Tensor matrix = x.rank() == 2 ? x : Filled(c.builder(), c.ResultType(), 0);
       const View diagonal = DiagonalOf(c, matrix, c.Int("diagonal", 0), 0, 1);
       return x.rank() == 2 ? diagonal.read(x) : diagonal.write(matrix, x);
     }},
    {"diagflat",
     [](AtenCall& c) {
       const Tensor zeros = Filled(c.builder(), c.ResultType(), 0);
       return GivenDiagonal(c, zeros, 0).write(zeros, Flattened(c.Get()));
     }},
    {"trace", [](AtenCall& c) { return Sum(DiagonalOf(c, c.Get(), 0, 0, 1).read(c.Get())); }},
    {"unfold", Unfolded},
    {"as_strided", StridedView},
    {"as_strided_scatter",
     [](AtenCall& c) { return StridedView(c).write(c.Get(), c.As(c.TypeOf(""), "src")); }},
    {"im2col", ImageToColumns},
    {"col2im", ColumnsToImage},
});

}  // namespace
}  // namespace weft::trainer
