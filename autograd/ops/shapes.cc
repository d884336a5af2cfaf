#include "autograd/ops/shapes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "autograd/base/status.h"

namespace weft {

absl::StatusOr<int> CheckAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    return InvalidArgument("there is no axis ", axis, " among ", rank);
  return WrapAxis(axis, rank);
}

absl::StatusOr<Shape> BroadcastShapes(ShapeView a, ShapeView b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape shape(a.begin(), a.end());
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = shape[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (b[i] != 1 && b[i] != extent) {
      return InvalidArgument(ShapeToString(a), " and ", ShapeToString(b), " do not broadcast");
    }
  }
  return shape;
}

Shape BroadcastStrides(ShapeView from, size_t rank) {
  Shape strides = RowMajorStrides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), rank - from.size(), 0);
  return strides;
}

Shape Join(ShapeView a, ShapeView b, ShapeView c) {
  Shape joined;
  for (const ShapeView part : {a, b, c}) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

Shape AxisRange(int64_t begin, int64_t end) {
  Shape axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

void ForEachStrided(ShapeView shape, ShapeView strides,
                    absl::FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t count = NumElements(shape);
  Shape index(shape.size(), 0);
  for (int64_t element = 0, strided = 0; element < count; ++element) {
    visit(element, strided);
    for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0) {
      strided += strides[axis];
      if (++index[axis] < shape[axis]) break;
      strided -= shape[axis] * strides[axis];
    }
  }
}

void ForEachGlobalIndex(const Window& window, ShapeView global_shape,
                        absl::FunctionRef<void(int64_t, int64_t)> visit) {
  ForEachSharedRun(window, Window::Whole(global_shape),
                   [&](int64_t local, int64_t global, int64_t length) {
                     for (int64_t i = 0; i < length; ++i) visit(local + i, global + i);
                   });
}

Shape KeptShape(const Node& reduction, ShapeView operand) {
  Shape kept(operand.begin(), operand.end());
  for (const int64_t axis : reduction.attr<Shape>("axes")) {
    kept[WrapAxis(axis, static_cast<int>(kept.size()))] = 1;
  }
  return kept;
}

SliceRange SliceRangeOf(const Node& node) {
  const int axis = WrapAxis(node.attr<int64_t>("axis"), node.operand(0)->rank());
  const int64_t extent = node.operand(0)->shape()[axis];
  const auto bound = [&](std::string_view name) {
    const int64_t given = node.attr<int64_t>(name);
    return std::clamp<int64_t>(given < 0 ? given + extent : given, 0, extent);
  };
  const int64_t begin = bound("begin");
  const int64_t length = bound("end") - begin;
  const int64_t step = std::min(node.attr<int64_t>("step"), std::max<int64_t>(length, 1));
  return {axis, begin, length > 0 ? 1 + ((length - 1) / step) : 0, step};
}

ProductShape ProductShapeOf(const Node& matmul, ShapeView a, ShapeView b) {
  const int64_t batch = matmul.attr<int64_t>("batch");
  const int64_t contract = matmul.attr<int64_t>("contract");
  const auto group = [](ShapeView axes) { return Shape(axes.begin(), axes.end()); };
  const auto free_axes = [&](ShapeView shape, bool contracted_first) {
    return group(
        shape.subspan(batch + (contracted_first ? contract : 0), shape.size() - batch - contract));
  };
  const bool transpose_a = matmul.attr<bool>("transpose_a");
  return {.batch = group(a.first(batch)),
          .m = free_axes(a, transpose_a),
          .k = group(transpose_a ? a.subspan(batch, contract) : a.last(contract)),
          .n = free_axes(b, !matmul.attr<bool>("transpose_b"))};
}

}  // namespace weft
