// Maps the row-major index of an element to its place in each of a few strided arrays.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace weft::runtime::cuda {

// Kernels take their axes by value, so there has to be a limit.
inline constexpr int kMaxAxes = 8;

// Divides by multiplying, since a GPU has no instruction for integer division. The method is
// Granlund and Montgomery's, and is exact for every dividend that is not negative.
class Divisor {
 public:
  constexpr Divisor() = default;
  constexpr explicit Divisor(int64_t value)
      : value_(value),
        shift_(std::bit_width(static_cast<uint64_t>(value - 1))),
        magic_(static_cast<uint64_t>((((Wide{1} << shift_) - value) << 64) / value) + 1) {}

  constexpr int64_t value() const { return value_; }
  constexpr int64_t Divide(int64_t dividend) const {
    const auto n = static_cast<uint64_t>(dividend);
    return static_cast<int64_t>((static_cast<uint64_t>((Wide{n} * magic_) >> 64) + n) >> shift_);
  }

 private:
  using Wide = __uint128_t;

  int64_t value_ = 1;
  int shift_ = 0;
  uint64_t magic_ = 1;
};

// Axes that every array steps through evenly are merged, so that most walks divide once or never.
template <int kArrays>
class Walk {
 public:
  using Offsets = std::array<int64_t, kArrays>;

  // `shape` has at most kMaxAxes axes, and each array has a stride for each.
  Walk(std::span<const int64_t> shape, std::array<std::span<const int64_t>, kArrays> strides) {
    for (const int64_t extent : shape) size_ *= extent;
    if (size_ == 0) return;
    for (size_t axis = shape.size(); axis-- > 0;) {
      Offsets steps;
      for (int array = 0; array < kArrays; ++array) steps[array] = strides[array][axis];
      if (shape[axis] > 1) AddOuterAxis(shape[axis], steps);
    }
  }

  constexpr int64_t size() const { return size_; }
  constexpr bool flat() const { return rank_ == 1; }
  constexpr int64_t inner_extent() const { return axes_[0].extent.value(); }
  constexpr int64_t inner_stride(int array) const { return axes_[0].strides[array]; }

  // Whether the innermost axis is contiguous in `array`, and falls into whole groups of `width`
  // elements that all start at multiples of `width`.
  bool HasGroupsOf(int64_t width, int array) const {
    for (int axis = 1; axis < rank_; ++axis) {
      if (axes_[axis].strides[array] % width != 0) return false;
    }
    return inner_stride(array) == 1 && inner_extent() % width == 0;
  }

  // Visits only the first element of each whole group of `width` along the innermost axis.
  Walk InGroupsOf(int64_t width) const {
    Walk groups = *this;
    const int64_t extent = inner_extent() / width;
    groups.size_ = size_ / inner_extent() * extent;
    if (extent > 0) groups.axes_[0].extent = Divisor(extent);
    for (int64_t& stride : groups.axes_[0].strides) stride *= width;
    return groups;
  }

  constexpr Offsets operator[](int64_t index) const {
    Offsets offsets = {};
    // The bound is constant so that the loop unrolls, and the axes stay in constant memory.
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      const bool outermost = axis + 1 == rank_;
      const int64_t outer = outermost ? 0 : axes_[axis].extent.Divide(index);
      const int64_t position = index - (outer * axes_[axis].extent.value());
      for (int array = 0; array < kArrays; ++array) {
        offsets[array] += position * axes_[axis].strides[array];
      }
      if (outermost) break;
      index = outer;
    }
    return offsets;
  }

 private:
  struct Axis {
    Divisor extent;
    Offsets strides = {};
  };

  void AddOuterAxis(int64_t extent, const Offsets& strides) {
    Axis& last = axes_[rank_ - 1];
    bool continues = true;
    for (int array = 0; array < kArrays; ++array) {
      continues = continues && strides[array] == last.strides[array] * last.extent.value();
    }
    if (last.extent.value() == 1) {
      last = {Divisor(extent), strides};
    } else if (continues) {
      last.extent = Divisor(last.extent.value() * extent);
    } else {
      axes_.at(rank_++) = {Divisor(extent), strides};
    }
  }

  std::array<Axis, kMaxAxes> axes_;  // Innermost first.
  int rank_ = 1;
  int64_t size_ = 1;
};

}  // namespace weft::runtime::cuda
