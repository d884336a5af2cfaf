// Reads an image or a volume at coordinates that are data, as grid_sample does.
#include <vector>

#include "autograd/ops/functions.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// The numbers are ATen's.
enum class GridFilter : uint8_t { kLinear, kNearest, kCubic };
enum class GridEdge : uint8_t { kZeros, kBorder, kReflection };

// A pixel's index, which is negative outside the image, and its weight.
struct GridTap {
  Tensor index;
  Tensor weight;
};

// One axis of the image.
struct GridAxis {
  // From a coordinate in [-1, 1] to one in pixels.
  Tensor InPixels(Tensor x) const {
    return align_corners ? (x + 1) * ((size - 1) / 2) : (x + 1) * (size / 2) - 0.5;
  }

  Tensor WithinEdges(Tensor x) const {
    if (edge == GridEdge::kZeros) return x;
    const double low = align_corners ? 0 : -0.5;
    const double span = align_corners ? size - 1 : size;
    if (edge == GridEdge::kReflection && span > 0) {
      const Tensor phase = FloorRemainder(x - low, ScalarLike(x, 2 * span));
      x = Where(IsBelow(phase, span), phase, 2 * span - phase) + low;
    }
    x = WhereOrZero(IsAbove(x, 0), x);
    return Where(IsBelow(x, size - 1), x, ScalarLike(x, size - 1));
  }

  GridTap TapAt(Tensor pixel, Tensor weight) const {
    const Tensor is_inside = And(IsAbove(pixel, -1), IsBelow(pixel, size));
    return {Cast(Where(is_inside, pixel, ScalarLike(pixel, -1)), DType::kI32), weight};
  }

  std::vector<GridTap> Taps(Tensor coordinate, GridFilter filter) const {
    Tensor x = InPixels(coordinate);
    // The cubic filter applies the edge to each tap instead.
    if (filter != GridFilter::kCubic) x = WithinEdges(x);
    if (filter == GridFilter::kNearest) return {TapAt(Round(x), ScalarLike(x, 1))};
    const Tensor below = Floor(x);
    const Tensor t = x - below;
    if (filter == GridFilter::kLinear) return {TapAt(below, 1 - t), TapAt(below + 1, t)};
    constexpr double kA = -0.75;  // Of Keys's kernel.
    std::vector<GridTap> taps;
    for (const double step : {-1, 0, 1, 2}) {
      const Tensor d = step <= 0 ? t - step : step - t;
      const Tensor weight = step == 0 || step == 1 ? (d * (kA + 2) - (kA + 3)) * d * d + 1
                                                   : (((d - 5) * d + 8) * d - 4) * kA;
      taps.push_back(TapAt(WithinEdges(below + step), weight));
    }
    return taps;
  }

  double size;
  GridEdge edge;
  bool align_corners;
};

Tensor SampledAtGrid(AtenCall& c) {
  const Tensor x = c.Float();
  const Tensor given = c.Float("grid");
  const int axes = x.rank() - 2;
  const int64_t filter = c.Int("interpolation_mode");
  const int64_t edge = c.Int("padding_mode");
  if (axes < 2 || axes > 3 || given.dim(-1) != axes || filter < 0 || filter > 2 || edge < 0 ||
      edge > 2)
    return c.Refuse("with these modes and shapes");
  const int64_t points = NumElements(ShapeView(given.shape()).subspan(1)) / axes;
  const Tensor grid = Reshape(given, {x.dim(0), 1, points, axes});

  // A tap for each combination of the axes' taps. The grid lists the last axis first.
  std::vector<GridTap> taps = {{Filled(c.builder(), I32({}), 0), ScalarLike(x, 1)}};
  for (int axis = 0; axis < axes; ++axis) {
    const GridAxis along = {static_cast<double>(x.dim(2 + axis)), static_cast<GridEdge>(edge),
                            c.Flag("align_corners")};
    std::vector<GridTap> more;
    for (const GridTap& tap :
         along.Taps(Select(grid, 3, axes - 1 - axis), static_cast<GridFilter>(filter))) {
      for (const GridTap& outer : taps) {
        const Tensor index = outer.index * along.size + tap.index;
        more.push_back({Where(IsBelow(tap.index, 0), tap.index, index), outer.weight * tap.weight});
      }
    }
    taps = std::move(more);
  }
  const Tensor pixels =
      Reshape(x, {x.dim(0), x.dim(1), NumElements(ShapeView(x.shape()).subspan(2))});
  Tensor sum = ScalarLike(x, 0);
  for (const GridTap& tap : taps) sum = sum + Gather(pixels, tap.index, 2) * tap.weight;
  return Reshape(sum, c.ResultType().shape);
}

// The coordinates of each pixel's centre, moved by the matrices `theta`.
Tensor AffineGrid(AtenCall& c) {
  const Tensor theta = c.Float();
  const Shape result = c.ResultType().shape;
  const int axes = static_cast<int>(result.size()) - 2;
  if (axes < 1 || theta.rank() != 3) return c.Refuse("with these shapes");
  const auto column = [&](int64_t i) {
    return Reshape(Select(theta, 2, i), Join({theta.dim(0)}, Shape(axes, 1), {axes}));
  };
  Tensor grid = column(axes);
  for (int axis = 1; axis <= axes; ++axis) {
    const auto size = static_cast<double>(result[axis]);
    const double span = c.Flag("align_corners") && size > 1 ? size - 1 : size;
    const Tensor steps = Cast(IotaAlong(c.builder(), result[axis], axis, axes + 2), DType::kF32);
    const Tensor centres = (steps * 2 - (size - 1)) / span;
    grid = grid + centres * column(axes - axis);
  }
  return grid;
}

const AtenOps kSampling({
    {"grid_sampler grid_sampler_2d grid_sampler_3d", SampledAtGrid},
    {"affine_grid_generator", AffineGrid},
});

}  // namespace
}  // namespace weft::trainer
