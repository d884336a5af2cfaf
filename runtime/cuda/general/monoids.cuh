// The ways to combine elements. A monoid has a State with an Identity, a Merge and a Finish, and
// its Absorb merges what lies at one place of an array into the states of kWidth adjacent results.
#pragma once

#include <cstdint>
#include <limits>

#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/parts.h"

namespace weft::runtime::cuda {

inline constexpr float kFloatInfinity = std::numeric_limits<float>::infinity();
// Adding -0 changes no value, whereas adding +0 would turn -0 into +0.
inline constexpr float kSumIdentity = -0.0F;

// Sum, maximum or minimum.
struct FloatMonoid {
  using State = float;
  static constexpr int kWidth = 1;

  __device__ float Identity() const {
    if (combiner == Combiner::kSum) return kSumIdentity;
    return combiner == Combiner::kMax ? -kFloatInfinity : kFloatInfinity;
  }
  __device__ float Merge(float a, float b) const {
    if (combiner == Combiner::kSum) return a + b;
    return combiner == Combiner::kMax ? Maximum(a, b) : Minimum(a, b);
  }
  __device__ float Finish(float state) const { return state; }
  __device__ void Absorb(float (&states)[1], const void* array, int64_t at) const {
    states[0] = Merge(states[0], LoadFloat(array, element, at));
  }

  Combiner combiner;
  Element element;
};

// Sum, maximum or minimum of i32 or bool. Sums wrap.
struct IntMonoid {
  using State = int32_t;
  using Limits = std::numeric_limits<int32_t>;
  static constexpr int kWidth = 1;

  __device__ int32_t Identity() const {
    if (combiner == Combiner::kSum) return 0;
    return combiner == Combiner::kMax ? Limits::min() : Limits::max();
  }
  __device__ int32_t Merge(int32_t a, int32_t b) const {
    if (combiner == Combiner::kSum) return static_cast<uint32_t>(a) + static_cast<uint32_t>(b);
    return (combiner == Combiner::kMax ? a > b : a < b) ? a : b;
  }
  __device__ int32_t Finish(int32_t state) const { return state; }
  __device__ void Absorb(int32_t (&states)[1], const void* array, int64_t at) const {
    states[0] = Merge(states[0], LoadInt(array, element, at));
  }

  Combiner combiner;
  Element element;
};

struct LogSumExpMonoid {
  // Stands for high + log(sum).
  struct State {
    float high;
    float sum;
  };
  static constexpr int kWidth = 1;

  __device__ State Identity() const { return {-kFloatInfinity, 1}; }
  __device__ State Merge(State a, State b) const {
    const bool b_leads = b.high > a.high || isnan(b.high);
    const State upper = b_leads ? b : a;
    const State lower = b_leads ? a : b;
    if (isinf(upper.high)) return upper;
    return {upper.high, upper.sum + (lower.sum * expf(lower.high - upper.high))};
  }
  __device__ float Finish(State state) const { return state.high + logf(state.sum); }
  __device__ void Absorb(State (&states)[1], const void* array, int64_t at) const {
    states[0] = Merge(states[0], {LoadFloat(array, element, at), 1});
  }

  Element element;
};

// Reads a pack at a time, whose elements go all to one result or each to its own.
template <typename T, int kResults>
struct PackSumMonoid {
  using State = float;
  static constexpr int kWidth = kResults;

  __device__ float Identity() const { return kSumIdentity; }
  __device__ float Merge(float a, float b) const { return a + b; }
  __device__ float Finish(float state) const { return state; }
  __device__ void Absorb(float (&states)[kWidth], const void* array, int64_t at) const {
    float pack[kPackSize<T>];
    LoadPack(static_cast<const T*>(array) + at, pack);
    for (int k = 0; k < kPackSize<T>; ++k) states[k % kWidth] += pack[k];
  }
};

}  // namespace weft::runtime::cuda
