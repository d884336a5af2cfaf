// Vector loops and functions. Like every -inl.h file, this is included once per instruction set,
// so in place of an include guard it has Highway's toggle.
#if defined(WEFT_MATH_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MATH_SIMD_INL_H_
#undef WEFT_MATH_SIMD_INL_H_
#else
#define WEFT_MATH_SIMD_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <limits>

#include "autograd/base/random.h"
#include "hwy/highway.h"
#include "runtime/cpu/math/sizes.h"

// Put this after the parameters of any lambda that handles vectors. It compiles the lambda for the
// current instruction set, and inlines it.
#undef WEFT_SIMD
#define WEFT_SIMD HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats Zeros() { return hn::Zero(kFloats); }
HWY_INLINE Floats Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Floats value, float* to) { hn::StoreU(value, kFloats, to); }

using WordTag = hn::RebindToUnsigned<FloatTag>;
using HalfWordTag = hn::Rebind<uint16_t, FloatTag>;
inline constexpr WordTag kWords;
inline constexpr HalfWordTag kHalfWords;

HWY_INLINE Floats Widen(hn::Vec<HalfWordTag> narrow) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, narrow)));
}

// Words whose upper halves are the nearest bfloat16s, ties to even.
HWY_INLINE hn::Vec<WordTag> RoundedWords(Floats value) {
  const auto bits = hn::BitCast(kWords, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  // Rounding could turn a NaN into infinity or zero.
  return hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(value)), hn::Set(kWords, 0x7fc00000),
                        hn::Add(hn::Add(bits, hn::Set(kWords, 0x7fff)), odd));
}

HWY_INLINE hn::Vec<HalfWordTag> Narrow(Floats value) {
  return hn::TruncateTo(kHalfWords, hn::ShiftRight<16>(RoundedWords(value)));
}

HWY_INLINE Floats Load(const BF16* from) {
  return Widen(hn::LoadU(kHalfWords, reinterpret_cast<const uint16_t*>(from)));
}
HWY_INLINE void Store(Floats value, BF16* to) {
  hn::StoreU(Narrow(value), kHalfWords, reinterpret_cast<uint16_t*>(to));
}

// A vector's worth of an array of float or BF16, from `index` on.
struct WholeChunk {
  template <typename T>
  HWY_INLINE Floats Load(const T* array) const {
    return HWY_NAMESPACE::Load(array + index);
  }
  template <typename T>
  HWY_INLINE Floats LoadOr(Floats /*padding*/, const T* array) const {
    return Load(array);
  }
  template <typename T>
  HWY_INLINE void Store(Floats value, T* array) const {
    HWY_NAMESPACE::Store(value, array + index);
  }

  int64_t index;
};

// The end of an array. Load pads it with zeros.
struct PartialChunk {
  HWY_INLINE Floats Load(const float* array) const {
    return hn::LoadN(kFloats, array + index, size);
  }
  HWY_INLINE Floats Load(const BF16* array) const {
    return Widen(hn::LoadN(kHalfWords, reinterpret_cast<const uint16_t*>(array + index), size));
  }
  template <typename T>
  HWY_INLINE Floats LoadOr(Floats padding, const T* array) const {
    return hn::IfThenElse(hn::FirstN(kFloats, size), Load(array), padding);
  }
  HWY_INLINE void Store(Floats value, float* array) const {
    hn::StoreN(value, kFloats, array + index, size);
  }
  HWY_INLINE void Store(Floats value, BF16* array) const {
    hn::StoreN(Narrow(value), kHalfWords, reinterpret_cast<uint16_t*>(array + index), size);
  }

  int64_t index;
  size_t size;
};

// Covers [begin, end) with calls of body(chunk).
template <typename Body>
HWY_INLINE void ForEachChunk(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes <= end; begin += kLanes) body(WholeChunk{begin});
  if (begin < end) body(PartialChunk{begin, static_cast<size_t>(end - begin)});
}

// Folds [begin, end) into one vector by total = step(total, chunk). It keeps four independent
// totals to hide the latency of a step, and joins them with `merge`.
template <typename Step, typename Merge>
HWY_INLINE Floats Fold(int64_t begin, int64_t end, Floats identity, Step step, Merge merge) {
  Floats a = identity;
  Floats b = identity;
  Floats c = identity;
  Floats d = identity;
  for (; begin + (4 * kLanes) <= end; begin += 4 * kLanes) {
    a = step(a, WholeChunk{begin});
    b = step(b, WholeChunk{begin + kLanes});
    c = step(c, WholeChunk{begin + (2 * kLanes)});
    d = step(d, WholeChunk{begin + (3 * kLanes)});
  }
  ForEachChunk(begin, end, [&](auto chunk) WEFT_SIMD { a = step(a, chunk); });
  return merge(merge(a, b), merge(c, d));
}

// The sum over all lanes of sum = step(sum, chunk). Blocks are summed in float and their sums in
// double, so the error does not grow with `count`.
template <typename Step>
HWY_INLINE double Sum(int64_t count, Step step) {
  constexpr int64_t kBlock = 128 * kLanes;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    const Floats sums = Fold(begin, HWY_MIN(begin + kBlock, count), Zeros(), step,
                             [](Floats a, Floats b) WEFT_SIMD { return hn::Add(a, b); });
    total += hn::ReduceSum(kFloats, sums);
  }
  return total;
}

// Horner's rule; the constant term comes first.
template <typename... Higher>
HWY_INLINE Floats Polynomial(Floats x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return Splat(constant);
  } else {
    return hn::MulAdd(Polynomial(x, higher...), x, Splat(constant));
  }
}

// exp(x) for x <= 88 or NaN, within 3 ulp; 0 below -87.3. Highway's own takes more steps, to reach
// results that are denormal.
HWY_INLINE Floats ExpNoOverflow(Floats x) {
  // x = n ln 2 + r. Adding this rounds to an integer, and leaves n + 127 in the low bits.
  const Floats shift = Splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, Splat(0x1.715476p0F), shift);
  const Floats n = hn::Sub(shifted, shift);
  const Floats r =
      hn::NegMulAdd(n, Splat(0x1.7f7d1cp-20F), hn::NegMulAdd(n, Splat(0x1.62e4p-1F), x));
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  // exp(r) - 1, with the minimax coefficients of Arm's Optimized Routines.
  const Floats r2 = hn::Mul(r, r);
  const Floats higher = hn::MulAdd(Polynomial(r, 0x1.573e2ep-5F, 0x1.0e4020p-7F), r2,
                                   Polynomial(r, 0x1.fffdb6p-2F, 0x1.555e66p-3F));
  const Floats rest = hn::MulAdd(higher, r2, hn::Mul(r, Splat(0x1.ffffecp-1F)));
  const Floats exp =
      HWY_NATIVE_FMA ? hn::MulAdd(rest, power, power) : hn::Mul(hn::Add(rest, Splat(1)), power);
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-87.3F)), exp);
}

// exp(x) for any x; infinity above 88.3.
HWY_INLINE Floats Exp(Floats x) {
  return hn::IfThenElse(hn::Gt(x, Splat(88.3F)), Splat(kInfinity), ExpNoOverflow(x));
}

// The factor that dropout applies to an element, given its random `bits`. It is scalar code that
// the compiler vectorizes, so that random.h remains the only definition of the masks.
class DropoutFactor {
 public:
  explicit DropoutFactor(float rate) : rate_(rate), kept_(rate < 1 ? 1 / (1 - rate) : 0) {}
  HWY_INLINE float operator()(uint32_t bits) const { return DropoutKeeps(bits, rate_) ? kept_ : 0; }

 private:
  float rate_;
  float kept_;
};

}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
