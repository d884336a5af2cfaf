// The taps of each kind of interpolation. Pixel i covers the interval from i to i + 1.
#include <algorithm>
#include <cmath>

#include "autograd/ops/convolution.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

class Interpolator {
 public:
  using enum Interpolation::Mode;

  Interpolator(int64_t extent, int64_t size, const Interpolation& how)
      : extent_(extent), how_(how), radius_(how.mode == kCubic ? 2 : 1) {
    const auto ratio = [](int64_t a, int64_t b) {
      return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
    };
    step_ = how.scale > 0 ? 1 / *how.scale : ratio(extent, size);
    if (how.align_corners) step_ = ratio(extent - 1, size - 1);
    // PyTorch copies an axis whose size stays, whatever the scale.
    if (size == extent && how.mode != kCubic && !how.antialias) step_ = 1;
  }

  // Keeps the positions that are read within the range of an integer.
  bool IsSane(int64_t size) const { return step_ * static_cast<double>(size) <= 0x1p24; }

  void AddTaps(int64_t to, std::vector<Tap>& taps) const {
    if (how_.mode == kNearest || how_.mode == kNearestExact) return AddNearest(to, taps);
    return how_.antialias ? AddWidened(to, taps) : AddNeighbours(to, taps);
  }

 private:
  int64_t Clamped(int64_t from) const { return std::clamp<int64_t>(from, 0, extent_ - 1); }

  // A neighbour's weight: a triangle, or Keys' cubic with the slope that PyTorch gives it.
  double Filter(double offset) const {
    const double d = std::abs(offset);
    if (d >= radius_) return 0;
    if (radius_ == 1) return 1 - d;
    const double a = how_.antialias ? -0.5 : -0.75;
    return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
  }

  // In float32, since its rounding decides which pixel PyTorch takes at an edge.
  void AddNearest(int64_t to, std::vector<Tap>& taps) const {
    const float at = static_cast<float>(to) + (how_.mode == kNearestExact ? 0.5F : 0);
    taps.push_back({to, Clamped(static_cast<int64_t>(at * static_cast<float>(step_)))});
  }

  // Pixels beyond an edge repeat the last one.
  void AddNeighbours(int64_t to, std::vector<Tap>& taps) const {
    const auto index = static_cast<double>(to);
    const double at = how_.align_corners ? index * step_ : (index + 0.5) * step_ - 0.5;
    const auto below = static_cast<int64_t>(std::floor(at));
    for (int64_t from = below - radius_ + 1; from <= below + radius_; ++from)
      taps.push_back({to, Clamped(from), Filter(at - static_cast<double>(from))});
  }

  // Pixels beyond an edge are left out, and the others' weights are scaled to sum to 1.
  void AddWidened(int64_t to, std::vector<Tap>& taps) const {
    const double width = std::max(step_, 1.0);
    const double centre = (static_cast<double>(to) + 0.5) * step_;
    const auto edge = [&](double side) {
      return std::clamp<int64_t>(std::llround(centre + side * radius_ * width), 0, extent_);
    };
    const size_t first = taps.size();
    double total = 0;
    for (int64_t from = edge(-1); from < edge(1); ++from) {
      taps.push_back({to, from, Filter((static_cast<double>(from) + 0.5 - centre) / width)});
      total += taps.back().weight;
    }
    for (size_t i = first; i < taps.size() && total != 0; ++i) taps[i].weight /= total;
  }

  int64_t extent_;
  Interpolation how_;
  int radius_;
  double step_;  // Between the results' centres, in pixels of the source.
};

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor Interpolate(Tensor x, int64_t axis, int64_t size, const Interpolation& how) {
  const int64_t extent = x.dim(axis);
  const autograd::Interpolator interpolator(extent, size, how);
  if (extent < 1 || size < 1 || size > (1 << 22) || !interpolator.IsSane(size))
    return x.builder().Fail(InvalidArgument("cannot interpolate ", extent, " pixels to ", size));
  std::vector<Tap> taps;
  for (int64_t to = 0; to < size; ++to) interpolator.AddTaps(to, taps);
  return Resample(x, axis, size, std::move(taps));
}

}  // namespace weft
