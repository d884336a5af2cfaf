#include "runtime/cpu/math/gating.h"

#include <cstdint>

#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/sizes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/gating.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/functions-inl.h"
#include "runtime/cpu/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

template <typename T>
void GateTypedRow(const GatedUnits& units, int64_t row, float weight) {
  const T* gates = units.g.As<T>()[row];
  const T* ups = units.u.As<T>()[row];
  T* h = units.h.As<T>()[row];
  ForEachChunk(0, units.g.stride, [&](auto chunk) WEFT_SIMD {
    const Floats g = chunk.Load(gates);
    chunk.Store(hn::Mul(Splat(weight), hn::Mul(hn::Mul(g, Sigmoid(g)), chunk.Load(ups))), h);
  });
}

template <typename T>
float GateTypedRowGrad(const GatedUnits& units, int64_t row, float weight, const float* dh) {
  const T* gates = units.g.As<T>()[row];
  const T* ups = units.u.As<T>()[row];
  T* h = units.h.As<T>()[row];
  T* dg = units.dg.As<T>()[row];
  T* du = units.du.As<T>()[row];
  Floats dweight = Zeros();
  ForEachChunk(0, units.g.stride, [&](auto chunk) WEFT_SIMD {
    const Floats g = chunk.Load(gates);
    const Floats u = chunk.Load(ups);
    const Floats incoming = chunk.Load(dh);
    const Floats sigmoid = Sigmoid(g);
    const Floats silu = hn::Mul(g, sigmoid);
    const Floats slope = hn::MulAdd(silu, hn::Sub(Splat(1), sigmoid), sigmoid);
    const Floats value = hn::Mul(silu, u);
    const Floats dvalue = hn::Mul(Splat(weight), incoming);
    dweight = hn::MulAdd(incoming, value, dweight);
    chunk.Store(hn::Mul(Splat(weight), value), h);
    chunk.Store(hn::Mul(dvalue, hn::Mul(slope, u)), dg);
    chunk.Store(hn::Mul(dvalue, silu), du);
  });
  return hn::ReduceSum(kFloats, dweight);
}

void GateRow(const GatedUnits& units, int64_t row, float weight) {
  WithFloatType(units.g.dtype, [&]<typename T>(T) { GateTypedRow<T>(units, row, weight); });
}

// Returns the weight's gradient.
float GateRowGrad(const GatedUnits& units, int64_t row, float weight, const float* dh) {
  return WithFloatType(units.g.dtype,
                       [&]<typename T>(T) { return GateTypedRowGrad<T>(units, row, weight, dh); });
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime::inline math {

HWY_EXPORT(GateRow);
HWY_EXPORT(GateRowGrad);

void Gate(ThreadPool& pool, const RowGroups& groups, const float* weights,
          const GatedUnits& units) {
  pool.ParallelFor(groups.rows, RowGrain(units.g.stride), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      HWY_DYNAMIC_DISPATCH(GateRow)(units, row, weights[groups.choices[row]]);
  });
}

void GateGrad(ThreadPool& pool, const RowGroups& groups, const float* weights,
              const GatedUnits& units, ConstMatrix dh, float* dweights) {
  pool.ParallelFor(groups.rows, RowGrain(units.g.stride), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int32_t choice = groups.choices[row];
      const float dweight = HWY_DYNAMIC_DISPATCH(GateRowGrad)(units, row, weights[choice], dh[row]);
      if (dweights != nullptr) dweights[choice] = dweight;
    }
  });
}

}  // namespace weft::runtime::inline math
#endif
