// Interpolation, and the ops that trade channels for pixels.
#include <array>
#include <string_view>
#include <vector>

#include "autograd/ops/convolution.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"

namespace weft::trainer {
namespace {

// The scale of an axis is in a list, or has an argument of its own, or is left to the sizes.
std::optional<double> ScaleOfAxis(AtenCall& c, int axis, int rank) {
  const std::vector<double> factors = c.Numbers("scale_factors");
  if (std::ssize(factors) == rank - 2) return factors[axis - 2];
  constexpr auto kNames = std::to_array<std::string_view>({"scales_w", "scales_h", "scales_d"});
  const std::string_view name = rank == 3 ? "scales" : kNames[rank - 1 - axis];
  return c.Has(name) ? std::optional(c.Number(name)) : std::nullopt;
}

template <Interpolation::Mode kMode, bool kAntialias = false>
Tensor Interpolated(AtenCall& c) {
  c.Ignore({"output_size"});
  Tensor x = c.Float();
  const Shape size = c.ResultType().shape;
  const int rank = x.rank();
  if (rank > 5 || rank != std::ssize(size)) return c.Refuse("on a tensor with other axes");
  for (int axis = rank - 1; axis >= 2; --axis) {
    x = Interpolate(x, axis, size[axis],
                    {kMode, c.Flag("align_corners"), kAntialias, ScaleOfAxis(c, axis, rank)});
  }
  return x;
}

// Views the last axes of `x`, from `first` on, as `factors`, and puts those in another order.
Tensor Shuffled(AtenCall& c, Tensor x, int first, ShapeView factors, Shape order) {
  if (first < 0) return c.Refuse("on a tensor with too few axes");
  for (int64_t& axis : order) axis += first;
  const Tensor cut = Reshape(x, Join(ShapeView(x.shape()).subspan(0, first), factors));
  return Reshape(Transpose(cut, Join(AxisRange(0, first), order)), c.ResultType().shape);
}

using enum Interpolation::Mode;

const AtenOps kResizing({
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", Interpolated<kNearest>},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
     Interpolated<kNearestExact>},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", Interpolated<kLinear>},
    {"upsample_bicubic2d", Interpolated<kCubic>},
    {"_upsample_bilinear2d_aa", Interpolated<kLinear, true>},
    {"_upsample_bicubic2d_aa", Interpolated<kCubic, true>},
    {"pixel_shuffle",
     [](AtenCall& c) {
       const Tensor x = c.Get();
       const int64_t r = c.Int("upscale_factor");
       return Shuffled(c, x, x.rank() - 3, {-1, r, r, x.dim(-2), x.dim(-1)}, {0, 3, 1, 4, 2});
     }},
    {"pixel_unshuffle",
     [](AtenCall& c) {
       const Tensor x = c.Get();
       const int64_t r = std::max<int64_t>(c.Int("downscale_factor"), 1);
       return Shuffled(c, x, x.rank() - 3, {-1, x.dim(-2) / r, r, x.dim(-1) / r, r},
                       {0, 2, 4, 1, 3});
     }},
    {"channel_shuffle native_channel_shuffle",
     [](AtenCall& c) {
       const Tensor x = c.Get();
       const int64_t groups = std::max<int64_t>(c.Int("groups"), 1);
       return Shuffled(c, x, 1, {groups, x.dim(1) / groups, -1}, {1, 0, 2});
     }},
});

}  // namespace
}  // namespace weft::trainer
