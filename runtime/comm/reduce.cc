#include "runtime/comm/reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <type_traits>

#include "hwy/highway.h"

namespace weft::runtime::comm {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Sources = absl::Span<const std::byte* const>;
using Destinations = absl::Span<std::byte* const>;

// Elements folded at a time: few enough that the running result stays in the first-level cache.
constexpr int64_t kBlock = 1024;

// This is limited by memory bandwidth, so vectors wider than the baseline's would gain little.
void Add(const float* a, const float* b, float* sum, int64_t count) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  HWY_UNROLL(4)
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(hn::Add(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, sum + i);
  }
  for (; i < count; ++i) sum[i] = a[i] + b[i];
}

// Calls `fold(source, length, block)` for each block, where `source(i)` is its place in source i.
template <typename T, typename FoldBlock>
void ForEachBlock(Sources sources, Destinations destinations, int64_t count, FoldBlock fold) {
  alignas(64) std::array<T, kBlock> block;
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = std::min(kBlock, count - start);
    const auto source = [&](size_t i) { return reinterpret_cast<const T*>(sources[i]) + start; };
    fold(source, length, block.data());
    for (std::byte* destination : destinations) {
      std::copy_n(block.data(), length, reinterpret_cast<T*>(destination) + start);
    }
  }
}

void SumFloats(Sources sources, Destinations destinations, int64_t count) {
  ForEachBlock<float>(sources, destinations, count, [&](auto source, int64_t length, float* sum) {
    Add(source(0), source(1), sum, length);
    for (size_t i = 2; i < sources.size(); ++i) Add(sum, source(i), sum, length);
  });
}

// The sum stays in float32 until all the sources are in it.
void SumBF16s(Sources sources, Destinations destinations, int64_t count) {
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::bfloat16_t, decltype(wide)> narrow;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  ForEachBlock<hwy::bfloat16_t>(
      sources, destinations, count, [&](auto source, int64_t length, hwy::bfloat16_t* result) {
        // A block is a whole number of vectors, so there is room for the last one's padding.
        const auto add_up = [&](int64_t at, auto load) {
          auto sum = hn::PromoteTo(wide, load(source(0) + at));
          for (size_t i = 1; i < sources.size(); ++i)
            sum = hn::Add(sum, hn::PromoteTo(wide, load(source(i) + at)));
          hn::StoreU(hn::DemoteTo(narrow, sum), narrow, result + at);
        };
        int64_t at = 0;
        for (; at + lanes <= length; at += lanes)
          add_up(at, [&](const auto* x) { return hn::LoadU(narrow, x); });
        if (at < length)
          add_up(at, [&](const auto* x) { return hn::LoadN(narrow, x, length - at); });
      });
}

// Folds with `combine`, in the type that `widen` gives.
template <typename T, typename Combiner, typename Widen = std::identity,
          typename Narrow = std::identity>
void Fold(Sources sources, Destinations destinations, int64_t count, Combiner combine,
          Widen widen = {}, Narrow narrow = {}) {
  ForEachBlock<T>(sources, destinations, count, [&](auto source, int64_t length, T* result) {
    std::array<std::decay_t<std::invoke_result_t<Widen, T>>, kBlock> wide;
    std::transform(source(0), source(0) + length, wide.data(), widen);
    for (size_t i = 1; i < sources.size(); ++i) {
      const T* next = source(i);
      for (int64_t j = 0; j < length; ++j) wide[j] = combine(wide[j], widen(next[j]));
    }
    std::transform(wide.data(), wide.data() + length, result, narrow);
  });
}

}  // namespace

void Reduce(DType dtype, Reduction reduction, Sources sources, Destinations destinations,
            int64_t count) {
  if (sources.size() == 1) {
    for (std::byte* destination : destinations)
      Copy(sources[0], destination, count * SizeOf(dtype));
    return;
  }
  const auto combine = [reduction](double a, double b) { return Combine(reduction, a, b); };
  switch (dtype) {
    case DType::kF32:
      if (reduction == Reduction::kSum) return SumFloats(sources, destinations, count);
      return Fold<float>(
          sources, destinations, count, combine, [](float x) { return double{x}; },
          [](double x) { return static_cast<float>(x); });
    case DType::kBF16:
      if (reduction == Reduction::kSum) return SumBF16s(sources, destinations, count);
      return Fold<uint16_t>(
          sources, destinations, count, combine, [](uint16_t x) { return double{BF16ToFloat(x)}; },
          [](double x) { return FloatToBF16(static_cast<float>(x)); });
    case DType::kI32:
      if (reduction == Reduction::kSum) {
        return Fold<uint32_t>(sources, destinations, count, std::plus());
      }
      if (reduction == Reduction::kMin) {
        return Fold<int32_t>(sources, destinations, count, std::ranges::min);
      }
      return Fold<int32_t>(sources, destinations, count, std::ranges::max);
    case DType::kBool:
      if (reduction == Reduction::kMin) {
        return Fold<uint8_t>(sources, destinations, count, std::ranges::min);
      }
      return Fold<uint8_t>(sources, destinations, count, std::ranges::max);
  }
}

void Copy(const std::byte* from, std::byte* to, int64_t bytes) {
  if (bytes > 0 && from != to) std::memcpy(to, from, bytes);
}

}  // namespace weft::runtime::comm
