#include "runtime/cpu/math/rotary.h"

#include <cstdint>

#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/rotary.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

void RotateTokens(Range tokens, RotaryShape shape, const float* x, const float* cos,
                  const float* sin, bool inverse, float* y) {
  const int64_t half = shape.head_dim / 2;
  const Floats direction = Splat(inverse ? -1 : 1);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const int64_t angles = token % shape.length * half;
    for (int64_t head = 0; head < shape.heads; ++head) {
      const int64_t low = ((token * shape.heads) + head) * shape.head_dim;
      const int64_t high = low + half;
      ForEachChunk(0, half, [&](auto chunk) WEFT_SIMD {
        const Floats c = chunk.Load(cos + angles);
        const Floats s = hn::Mul(chunk.Load(sin + angles), direction);
        const Floats a = chunk.Load(x + low);
        const Floats b = chunk.Load(x + high);
        chunk.Store(hn::NegMulAdd(b, s, hn::Mul(a, c)), y + low);
        chunk.Store(hn::MulAdd(a, s, hn::Mul(b, c)), y + high);
      });
    }
  }
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(RotateTokens);

void Rotary(ThreadPool& pool, const RotaryShape& shape, const float* x, const float* cos,
            const float* sin, bool inverse, float* y) {
  const int64_t grain = RowGrain(shape.heads * shape.head_dim);
  pool.ParallelFor(shape.batch * shape.length, grain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(RotateTokens)({begin, end}, shape, x, cos, sin, inverse, y);
  });
}

}  // namespace weft::runtime
#endif
