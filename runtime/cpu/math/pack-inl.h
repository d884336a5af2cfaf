// Packs the operands of a product into words, a piece of kPanel indices by kLanes words at a time.
// T is the operand's type, and kPairs says whether a word holds two of its elements.
#if defined(WEFT_MATH_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MATH_PACK_INL_H_
#undef WEFT_MATH_PACK_INL_H_
#else
#define WEFT_MATH_PACK_INL_H_
#endif

#include <cstdint>
#include <type_traits>

#include "hwy/highway.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {

// The elements along the depth of a piece.
template <bool kPairs>
inline constexpr int64_t kPieceDepth = kPairs ? 2 * kLanes : kLanes;

// A vector of the elements of a row, or zeros from `size` on unless the piece is whole.
template <bool kWhole, typename T>
HWY_INLINE Floats LoadElements(const T* from, int64_t size) {
  if (kWhole || size >= kLanes) return Load(from);
  return size > 0 ? PartialChunk{0, static_cast<size_t>(size)}.Load(from) : Zeros();
}

// The same for twice as many bfloat16s, which stay as they are.
template <bool kWhole>
HWY_INLINE Halves LoadHalves(const BF16* from, int64_t size) {
  const auto* bits = reinterpret_cast<const uint16_t*>(from);
  return kWhole ? hn::LoadU(kHalves, bits) : hn::LoadN(kHalves, bits, size);
}

// to [kPanel, kLanes] = the words of `from` [count, depth].
template <bool kPairs, bool kWhole, typename T>
HWY_INLINE void ReadIndexFirst(MatrixView<const T> from, int64_t count, int64_t depth, Matrix to) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < kPanel; ++i) {
    if (!kWhole && i >= count) {
      Store(Zeros(), to[i]);
    } else if constexpr (kPairs) {
      StoreHalves(LoadHalves<kWhole>(from[i], depth), to[i]);
    } else {
      Store(LoadElements<kWhole>(from[i], depth), to[i]);
    }
  }
}

// to [kLanes, kPanel] = the words of `from` [depth, count].
template <bool kPairs, bool kWhole, typename T>
HWY_INLINE void ReadDepthFirst(MatrixView<const T> from, int64_t count, int64_t depth, Matrix to) {
#pragma GCC unroll 4
  for (int64_t word = 0; word < kLanes; ++word) {
    if constexpr (kPairs) {
      const auto row = [&](int64_t k) WEFT_SIMD {
        return kWhole || k < depth ? LoadHalves<kWhole>(from[k], count) : hn::Zero(kHalves);
      };
      StoreAsPairs(row(2 * word), row((2 * word) + 1), to[word]);
    } else {
      const int64_t size = kWhole || word < depth ? count : 0;
      Store(LoadElements<kWhole>(from[word], size), to[word]);
      Store(LoadElements<kWhole>(from[word] + kLanes, size - kLanes), to[word] + kLanes);
    }
  }
}

// Writes one piece as [kLanes, kPanel] if kToDepthFirst, and else as [kPanel, kLanes].
template <bool kPairs, bool kFromDepthFirst, bool kToDepthFirst, typename T>
HWY_INLINE void PackPiece(MatrixView<const T> from, int64_t count, int64_t depth, Matrix to) {
  const bool whole = count >= kPanel && depth >= kPieceDepth<kPairs>;
  const auto read_into = [&](Matrix words) WEFT_SIMD {
    if constexpr (kFromDepthFirst) {
      whole ? ReadDepthFirst<kPairs, true>(from, count, depth, words)
            : ReadDepthFirst<kPairs, false>(from, count, depth, words);
    } else {
      whole ? ReadIndexFirst<kPairs, true>(from, count, depth, words)
            : ReadIndexFirst<kPairs, false>(from, count, depth, words);
    }
  };
  const auto transpose = [&](ConstMatrix words) WEFT_SIMD {
    for (int64_t i = 0; i < kPanel; i += kLanes) {
      kFromDepthFirst ? TransposeSquare({words.data + i, words.stride}, {to[i], to.stride})
                      : TransposeSquare({words[i], words.stride}, {to.data + i, to.stride});
    }
  };
  if constexpr (kFromDepthFirst == kToDepthFirst) {
    read_into(to);
  } else {
    if constexpr (std::is_same_v<T, float>) {
      if (whole) return transpose(from);
    }
    HWY_ALIGN float buffer[kPanel * kLanes];
    const Matrix words = {buffer, kFromDepthFirst ? kPanel : kLanes};
    read_into(words);
    transpose(words);
  }
}

// Packs each piece to place(index, word). It follows the source's rows in memory order, which suits
// the hardware prefetcher.
template <typename T, bool kPairs, bool kToDepthFirst, typename Place>
HWY_INLINE void PackPieces(Factor factor, int64_t count, int64_t depth, Place place) {
  const MatrixView<const T> from = factor.matrix.As<T>();
  constexpr int64_t kDepth = kPieceDepth<kPairs>;
  if (factor.depth_first) {
    for (int64_t k = 0, word = 0; k < depth; k += kDepth, word += kLanes) {
      for (int64_t i = 0; i < count; i += kPanel) {
        PackPiece<kPairs, true, kToDepthFirst, T>({from[k] + i, from.stride}, count - i, depth - k,
                                                  place(i, word));
      }
    }
    return;
  }
  for (int64_t i = 0; i < count; i += kPanel) {
    for (int64_t k = 0, word = 0; k < depth; k += kDepth, word += kLanes) {
      PackPiece<kPairs, false, kToDepthFirst, T>({from[i] + k, from.stride}, count - i, depth - k,
                                                 place(i, word));
    }
  }
}

template <typename T, bool kPairs>
void PackRows(Factor a, int64_t rows, int64_t depth, Matrix to) {
  PackPieces<T, kPairs, false>(
      a, rows, depth, [&](int64_t row, int64_t word) { return Matrix{to[row] + word, to.stride}; });
}

template <typename T, bool kPairs>
void PackPanels(Factor b, int64_t columns, int64_t depth, float* to) {
  const int64_t words = Microkernel{.pairs = kPairs}.PackedWords(depth);
  PackPieces<T, kPairs, true>(b, columns, depth, [&](int64_t column, int64_t word) {
    return Matrix{to + (column * words) + (word * kPanel), kPanel};
  });
}

}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
