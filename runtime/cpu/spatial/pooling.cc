#include "runtime/cpu/spatial/pooling.h"

#include <algorithm>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/spatial/pooling.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<FloatTag> kPositions;

// The operand's rows that one row of the result is made from.
class WindowOfRow {
 public:
  WindowOfRow(const PoolWalk& walk, int64_t row) : axes_(walk.axes) {
    int64_t positions = 1;
    for (int axis = autograd::kPositionAxes - 1; axis >= 0; --axis) {
      const int64_t count = std::ssize(axes_[axis].windows);
      spans_[axis] = axes_[axis].windows[row % count];
      position_ += row % count * positions;
      positions *= count;
      row /= count;
    }
    first_row_ = row * axes_[0].extent * axes_[1].extent * axes_[2].extent;
  }

  // Of the result's row, within its image.
  int32_t position() const { return static_cast<int32_t>(position_); }

  // Calls visit(row, its position within the image), in order.
  template <typename Visit>
  HWY_INLINE void ForEach(Visit visit) const {
    const auto at = [&](int axis, int64_t k) { return spans_[axis].first + k * axes_[axis].step; };
    for (int64_t i = 0; i < spans_[0].count; ++i) {
      for (int64_t j = 0; j < spans_[1].count; ++j) {
        const int64_t line = (at(0, i) * axes_[1].extent + at(1, j)) * axes_[2].extent;
        for (int64_t k = 0; k < spans_[2].count; ++k)
          visit(first_row_ + line + at(2, k), static_cast<int32_t>(line + at(2, k)));
      }
    }
  }

 private:
  const std::array<autograd::PoolAxis, autograd::kPositionAxes>& axes_;
  std::array<autograd::PoolAxis::Span, autograd::kPositionAxes> spans_;
  int64_t position_ = 0;
  int64_t first_row_;
};

// Positions are loaded and stored as the floats that have their bits.
void FindMaxima(const PoolWalk& walk, Range rows, ConstFloatPointer input, FloatPointer output,
                int32_t* positions) {
  const int64_t channels = walk.channels;
  input.Visit([&](const auto* x) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const WindowOfRow window(walk, row);
      ForEachChunk(0, channels, [&](auto chunk) WEFT_SIMD {
        Floats best = Splat(-kInfinity);
        auto found = hn::Set(kPositions, -1);
        auto is_first = hn::FirstN(kFloats, kLanes);
        window.ForEach([&](int64_t from, int32_t position) WEFT_SIMD {
          const Floats value = chunk.Load(x + from * channels);
          const auto wins = hn::Or(is_first, hn::Or(hn::Gt(value, best), hn::IsNaN(value)));
          best = hn::IfThenElse(wins, value, best);
          found = hn::IfThenElse(hn::RebindMask(kPositions, wins), hn::Set(kPositions, position),
                                 found);
          is_first = hn::FirstN(kFloats, 0);
        });
        chunk.Store(best, output.Like(x) + row * channels);
        chunk.Store(hn::BitCast(kFloats, found),
                    reinterpret_cast<float*>(positions) + row * channels);
      });
    }
  });
}

void SumWhereChosen(const PoolWalk& walk, Range rows, ConstFloatPointer input,
                    const int32_t* positions, FloatPointer output) {
  const int64_t channels = walk.channels;
  input.Visit([&](const auto* dy) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const WindowOfRow window(walk, row);
      const auto own = hn::Set(kPositions, window.position());
      ForEachChunk(0, channels, [&](auto chunk) WEFT_SIMD {
        Floats sum = Zeros();
        window.ForEach([&](int64_t from, int32_t /*position*/) WEFT_SIMD {
          const Floats chosen =
              chunk.Load(reinterpret_cast<const float*>(positions) + from * channels);
          const auto is_own = hn::RebindMask(kFloats, hn::Eq(hn::BitCast(kPositions, chosen), own));
          sum = hn::Add(sum, hn::IfThenElseZero(is_own, chunk.Load(dy + from * channels)));
        });
        chunk.Store(sum, output.Like(dy) + row * channels);
      });
    }
  });
}

void SumTaps(const autograd::Resampling& matrix, Range rows, ConstFloatPointer input,
             FloatPointer output) {
  const int64_t inner = matrix.inner;
  input.Visit([&](const auto* x) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto* line = x + row / matrix.size() * matrix.extent * inner;
      const Tap* begin = matrix.taps.data() + matrix.starts[row % matrix.size()];
      const Tap* end = matrix.taps.data() + matrix.starts[row % matrix.size() + 1];
      ForEachChunk(0, inner, [&](auto chunk) WEFT_SIMD {
        Floats sum = Zeros();
        for (const Tap* tap = begin; tap != end; ++tap) {
          sum = hn::MulAdd(Splat(static_cast<float>(tap->weight)),
                           chunk.Load(line + tap->from * inner), sum);
        }
        chunk.Store(sum, output.Like(x) + row * inner);
      });
    }
  });
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(FindMaxima);
HWY_EXPORT(SumWhereChosen);
HWY_EXPORT(SumTaps);

void MaxPoolRows(const PoolWalk& walk, Range rows, ConstFloatPointer x, FloatPointer maxima,
                 int32_t* positions) {
  HWY_DYNAMIC_DISPATCH(FindMaxima)(walk, rows, x, maxima, positions);
}

void MaxPoolGradRows(const PoolWalk& walk, Range rows, ConstFloatPointer dy,
                     const int32_t* positions, FloatPointer dx) {
  HWY_DYNAMIC_DISPATCH(SumWhereChosen)(walk, rows, dy, positions, dx);
}

void ResampleRows(const autograd::Resampling& matrix, Range rows, ConstFloatPointer x,
                  FloatPointer y) {
  HWY_DYNAMIC_DISPATCH(SumTaps)(matrix, rows, x, y);
}

}  // namespace weft::runtime
#endif
