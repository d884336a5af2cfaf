// The parts of kernels' launch geometry that the cost model needs too, because they decide which
// kernel can run or how many bytes it moves.
#pragma once

#include <algorithm>
#include <cstdint>

namespace weft::runtime::cuda {

// Into how many parts a column sum divides its rows. A block takes 256 columns of one part. This
// aims at about a thousand blocks, with at least 64 rows in each part.
inline int64_t ColumnSumParts(int64_t rows, int64_t width) {
  return 1 + std::min(rows / 64, int64_t{1024} * 256 / (width + 256));
}

// The same for the kernel that computes all of a norm's gradients, whose blocks take whole rows. It
// aims at enough elements in flight to keep an H100's memory busy.
inline int64_t NormGradsParts(int64_t rows, int64_t width) {
  constexpr int64_t kElementsInFlight = 768 << 10;
  return std::clamp<int64_t>(rows / 16, 1,
                             std::clamp<int64_t>(kElementsInFlight / (width + 1), 256, 1024));
}

// Whether that kernel can keep a row and its sums in registers. Layer norm (`centred`) has three
// sums, and RMS norm has one.
inline bool FitsNormGrads(int64_t width, bool centred) {
  return width % 8 == 0 && width <= (centred ? 4096 : 8192);
}

// Whether the loss reads a row of logits once and keeps it in shared memory, of which a block can
// have 99 KiB on every GPU that Weft supports. A longer row is read twice.
inline bool HoldsRowOfLogits(int64_t row_bytes) { return row_bytes <= (99 << 10) - 512; }

// The blocks that share a tensor in a sum of squares.
inline int64_t SumSquaresParts(int64_t size) { return std::min<int64_t>(1 + size / 32768, 1024); }

// The most tensors that one launch of an update, or of the gradient norm, takes. Their addresses
// must fit in the kernel's parameters.
inline constexpr int kTensorsPerLaunch = 128;
inline constexpr int kSquaredTensorsPerLaunch = 512;

}  // namespace weft::runtime::cuda
