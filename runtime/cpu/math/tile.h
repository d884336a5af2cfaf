// What code outside the vector kernels knows of their tiles.
#pragma once

#include <cstdint>

namespace weft::runtime::inline math {

// Six rows of two vectors: 12 sums and 3 operands, in AVX2's 16 registers.
inline constexpr int kTileRows = 6;

// Two AVX-512 vectors. Scratch sized for this serves every instruction set.
inline constexpr int64_t kWidestPanel = 32;

// Rows that lie `stride` elements apart. A stride of 0 repeats one row.
template <typename T>
struct MatrixView {
  T* operator[](int64_t row) const { return data + (row * stride); }

  // The view that starts at an element of this one. A null view stays null.
  MatrixView From(int64_t row, int64_t column) const {
    return {data == nullptr ? nullptr : (*this)[row] + column, stride};
  }

  // NOLINTNEXTLINE(google-explicit-constructor): adds const, as pointers do.
  operator MatrixView<const T>() const { return {data, stride}; }

  T* data = nullptr;
  int64_t stride = 0;
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace weft::runtime::inline math
