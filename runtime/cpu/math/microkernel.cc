#include "runtime/cpu/math/microkernel.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <type_traits>

#include "autograd/base/types.h"
#include "runtime/cpu/math/amx.h"
#include "runtime/cpu/math/instruction_set.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/sizes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/microkernel.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/pack-inl.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/tile-inl.h"
#include "runtime/cpu/math/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

// sums += the first kRows elements of `a` times as many rows of b.
template <int kRows, typename A, typename B>
HWY_INLINE void AddRows(const A* a, MatrixView<const B> b, int64_t columns, float* sums) {
  Floats factors[kRows];
  for (int k = 0; k < kRows; ++k) factors[k] = Splat(hn::GetLane(PartialChunk{k, 1}.Load(a)));
  ForEachChunk(0, columns, [&](auto chunk) WEFT_SIMD {
    Floats sum = chunk.Load(sums);
#pragma GCC unroll 8
    for (int k = 0; k < kRows; ++k) sum = hn::MulAdd(factors[k], chunk.Load(b[k]), sum);
    chunk.Store(sum, sums);
  });
}

template <typename A, typename B>
void MultiplyRow(const void* row, Factor factor, int64_t columns, int64_t depth, float* sums) {
  const A* a = static_cast<const A*>(row);
  const MatrixView<const B> b = factor.matrix.As<B>();
  if (!factor.depth_first) {
    for (int64_t j = 0; j < columns; ++j) {
      sums[j] = static_cast<float>(Sum(depth, [&](Floats sum, auto chunk) WEFT_SIMD {
        return hn::MulAdd(chunk.Load(a), chunk.Load(b[j]), sum);
      }));
    }
    return;
  }
  constexpr int kRows = 6;
  std::fill_n(sums, columns, 0.0F);
  int64_t k = 0;
  for (; k + kRows <= depth; k += kRows) AddRows<kRows>(a + k, b.From(k, 0), columns, sums);
  for (; k < depth; ++k) AddRows<1>(a + k, b.From(k, 0), columns, sums);
}

template <bool kPairs, typename Addend, typename Result>
HWY_NOINLINE void StoreTypedSums(int64_t rows, int64_t columns, ConstMatrix sums,
                                 MatrixView<const Addend> addend, MatrixView<Result> c) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto total = [&](auto chunk) WEFT_SIMD {
      const Floats sum = chunk.Load(sums[row]);
      return addend.data == nullptr ? sum : hn::Add(sum, chunk.Load(addend[row]));
    };
    int64_t column = 0;
    if constexpr (kPairs && std::is_same_v<Result, BF16>) {
      for (; column + kPanel <= columns; column += kPanel) {
        StoreHalves(NarrowBoth(total(WholeChunk{column}), total(WholeChunk{column + kLanes})),
                    c[row] + column);
      }
    }
    ForEachChunk(column, columns, [&](auto chunk) WEFT_SIMD { chunk.Store(total(chunk), c[row]); });
  }
}

template <bool kPairs>
void StoreSums(int64_t rows, int64_t columns, ConstMatrix sums, ConstAnyMatrix addend,
               AnyMatrix c) {
  WithFloatType(addend.dtype, [&]<typename Addend>(Addend) {
    WithFloatType(c.dtype, [&]<typename Result>(Result) {
      StoreTypedSums<kPairs>(rows, columns, sums, addend.As<Addend>(), c.As<Result>());
    });
  });
}

template <typename T, bool kPairs>
Microkernel VectorMicrokernel(DType dtype) {
  return {.dtype = dtype,
          .pairs = kPairs,
          .tile_rows = kTileRows,
          .panel = kPanel,
          .depth_grain = kPairs ? 2 : 1,
          .strip_rows = std::lcm<int64_t>(kTileRows, kPanel),
          // Half of the smallest L2 cache that processors with this instruction set usually have.
          .block_words = (HWY_TARGET == HWY_AVX3 ? 128 : 64) << 10,
          .pack_rows = PackRows<T, kPairs>,
          .pack_panels = PackPanels<T, kPairs>,
          .multiply = MultiplyTiles<kPairs>,
          .multiply_row = MultiplyRow<T, T>,
          .store = StoreSums<kPairs>};
}

// These two let the float32 microkernel take a b of either type, and widen it as they read it.
void PackAnyPanels(Factor b, int64_t columns, int64_t depth, float* to) {
  WithFloatType(b.matrix.dtype,
                [&]<typename B>(B) { PackPanels<B, false>(b, columns, depth, to); });
}

void MultiplyRowByAny(const void* row, Factor b, int64_t columns, int64_t depth, float* sums) {
  WithFloatType(b.matrix.dtype,
                [&]<typename B>(B) { MultiplyRow<float, B>(row, b, columns, depth, sums); });
}

Microkernel ChooseMicrokernel(DType dtype, [[maybe_unused]] InstructionSet limit) {
  if (dtype == DType::kF32) {
    Microkernel kernel = VectorMicrokernel<float, false>(dtype);
    kernel.pack_panels = PackAnyPanels;
    kernel.multiply_row = MultiplyRowByAny;
    return kernel;
  }
#if HWY_TARGET == HWY_AVX3
  if (const InstructionSet best = std::min(limit, HostInstructionSet());
      best >= InstructionSet::kAvx512Bf16) {
    const Microkernel kernel = VectorMicrokernel<BF16, true>(dtype);
    return best == InstructionSet::kAmx ? WithAmx<AmxInstructions>(kernel) : kernel;
  }
#endif
  return VectorMicrokernel<BF16, false>(dtype);
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime::inline math {

HWY_EXPORT(ChooseMicrokernel);

std::optional<ConstMatrix> Microkernel::InPlace(Factor a, int64_t rows, int64_t depth) const {
  if (a.depth_first || (dtype != DType::kF32 && !pairs)) return std::nullopt;
  const int64_t element = SizeOf(dtype);
  const bool whole = rows % row_grain == 0 && depth % depth_grain == 0;
  const bool aligned = a.matrix.stride % depth_grain == 0 &&
                       reinterpret_cast<uintptr_t>(a.matrix.data) % (depth_grain * element) == 0;
  // Rows that lie a multiple of 4 KiB apart share one set of the L1 cache, which may hold only 8.
  const bool conflicts = tile_rows > 8 && a.matrix.stride * element % 4096 == 0;
  if (!whole || !aligned || conflicts) return std::nullopt;
  return ConstMatrix{static_cast<const float*>(a.matrix.data), Words(a.matrix.stride)};
}

Microkernel MicrokernelFor(DType dtype, InstructionSet limit) {
  return HWY_DYNAMIC_DISPATCH(ChooseMicrokernel)(dtype, limit);
}

}  // namespace weft::runtime::inline math
#endif
