#include "runtime/cpu/math/activation.h"

#include <cstdint>
#include <numbers>

#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/activation.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats Sigmoid(Floats x) {
  return hn::Div(Splat(1), hn::Add(Splat(1), Exp(hn::Neg(x))));
}

// GELU is x * Cdf(x). In this form (1 + tanh u) / 2 = sigmoid(2u), where 2u = x (a + b x^2).
struct TanhForm {
  static constexpr float kA = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr float kB = 0.044715F * kA;

  static HWY_INLINE Floats Cdf(Floats x) {
    return Sigmoid(hn::Mul(x, Polynomial(hn::Mul(x, x), kA, kB)));
  }
  static HWY_INLINE Floats Density(Floats x, Floats cdf) {
    return hn::Mul(hn::NegMulAdd(cdf, cdf, cdf), Polynomial(hn::Mul(x, x), kA, 3 * kB));
  }
};

struct ErfForm {
  static HWY_INLINE Floats Cdf(Floats x) {
    // erfc(z) by the Chebyshev fit of Numerical Recipes, whose relative error is under 1.2e-7.
    const Floats z = hn::Mul(hn::Abs(x), Splat(1 / std::numbers::sqrt2_v<float>));
    const Floats t = hn::Div(Splat(1), Polynomial(z, 1.0F, 0.5F));
    const Floats fit =
        Polynomial(t, -1.26551223F, 1.00002368F, 0.37409196F, 0.09678418F, -0.18628806F,
                   0.27886807F, -1.13520398F, 1.48851587F, -0.82215223F, 0.17087277F);
    const Floats tail = hn::Mul(hn::Mul(t, Splat(0.5F)), ExpNoOverflow(hn::NegMulAdd(z, z, fit)));
    return hn::IfThenElse(hn::Lt(x, Zeros()), tail, hn::Sub(Splat(1), tail));
  }
  static HWY_INLINE Floats Density(Floats x, Floats /*cdf*/) {
    constexpr float kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    return hn::Mul(Splat(kPeak), ExpNoOverflow(hn::Mul(hn::Mul(x, x), Splat(-0.5F))));
  }
};

template <typename Body>
HWY_INLINE void WithForm(GeluForm form, Body body) {
  form == GeluForm::kTanh ? body(TanhForm()) : body(ErfForm());
}

void GeluSpan(Range span, GeluForm form, const float* x, float* y) {
  WithForm(form, [&](auto gelu) WEFT_SIMD {
    ForEachChunk(span.begin, span.end, [&](auto chunk) WEFT_SIMD {
      const Floats value = chunk.Load(x);
      chunk.Store(hn::Mul(value, gelu.Cdf(value)), y);
    });
  });
}

void GeluGradSpan(Range span, GeluForm form, const float* dy, const float* x, float* dx) {
  WithForm(form, [&](auto gelu) WEFT_SIMD {
    ForEachChunk(span.begin, span.end, [&](auto chunk) WEFT_SIMD {
      const Floats value = chunk.Load(x);
      const Floats cdf = gelu.Cdf(value);
      chunk.Store(hn::Mul(chunk.Load(dy), hn::MulAdd(value, gelu.Density(value, cdf), cdf)), dx);
    });
  });
}

void SwiGluSpan(Range span, const float* gate, const float* up, float* y) {
  ForEachChunk(span.begin, span.end, [&](auto chunk) WEFT_SIMD {
    const Floats g = chunk.Load(gate);
    const Floats silu = hn::Div(g, hn::Add(Splat(1), Exp(hn::Neg(g))));
    chunk.Store(hn::Mul(silu, chunk.Load(up)), y);
  });
}

void SwiGluGradSpan(Range span, const float* dy, const float* gate, const float* up, float* d_gate,
                    float* d_up) {
  ForEachChunk(span.begin, span.end, [&](auto chunk) WEFT_SIMD {
    const Floats g = chunk.Load(gate);
    const Floats d = chunk.Load(dy);
    const Floats sigmoid = Sigmoid(g);
    const Floats silu = hn::Mul(g, sigmoid);
    const Floats slope = hn::MulAdd(silu, hn::Sub(Splat(1), sigmoid), sigmoid);
    chunk.Store(hn::Mul(hn::Mul(d, chunk.Load(up)), slope), d_gate);
    chunk.Store(hn::Mul(d, silu), d_up);
  });
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(GeluSpan);
HWY_EXPORT(GeluGradSpan);
HWY_EXPORT(SwiGluSpan);
HWY_EXPORT(SwiGluGradSpan);

void Gelu(ThreadPool& pool, GeluForm form, int64_t count, const float* x, float* y) {
  pool.ParallelFor(count, kStreamGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(GeluSpan)({begin, end}, form, x, y);
  });
}

void GeluGrad(ThreadPool& pool, GeluForm form, int64_t count, const float* dy, const float* x,
              float* dx) {
  pool.ParallelFor(count, kStreamGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(GeluGradSpan)({begin, end}, form, dy, x, dx);
  });
}

void SwiGlu(ThreadPool& pool, int64_t count, const float* gate, const float* up, float* y) {
  pool.ParallelFor(count, kStreamGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SwiGluSpan)({begin, end}, gate, up, y);
  });
}

void SwiGluGrad(ThreadPool& pool, int64_t count, const float* dy, const float* gate,
                const float* up, float* d_gate, float* d_up) {
  pool.ParallelFor(count, kStreamGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SwiGluGradSpan)({begin, end}, dy, gate, up, d_gate, d_up);
  });
}

}  // namespace weft::runtime
#endif
