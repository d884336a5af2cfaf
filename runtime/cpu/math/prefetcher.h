#pragma once

#include <cstdint>
#include <utility>

#include "autograd/base/types.h"
#include "runtime/cpu/math/matrix.h"

namespace weft::runtime::inline math {

// Blocks of memory that will be needed soon. A microkernel brings them into the L2 cache a line at
// a time, between multiply-adds that hide the cost. What it has no time for is simply not fetched.
class Prefetcher {
 public:
  // With an `index`, the rows are those that it lists.
  void Add(ConstAnyMatrix block, int64_t rows, int64_t columns, const int32_t* index = nullptr) {
    if (block.data == nullptr || rows <= 0 || columns <= 0 || size_ == kMostBlocks) return;
    const int64_t element = SizeOf(block.dtype);
    blocks_[size_++] = {.row = reinterpret_cast<uintptr_t>(block.data),
                        .rows = block.stride == 0 ? 1 : rows,
                        .row_bytes = columns * element,
                        .stride_bytes = block.stride * element,
                        .index = index};
  }

  [[gnu::always_inline]] void Fetch(int lines) {
    uintptr_t line = line_;
    for (; lines > 0; --lines, line += kLineBytes) {
      if (line >= row_end_) {
        if (current_ == size_) break;
        Block& block = blocks_[current_];
        const uintptr_t row = block.index == nullptr
                                  ? std::exchange(block.row, block.row + block.stride_bytes)
                                  : block.row + (*block.index++ * block.stride_bytes);
        line = row & -kLineBytes;
        row_end_ = row + block.row_bytes;
        if (--block.rows == 0) ++current_;
      }
      // NOLINTNEXTLINE(performance-no-int-to-ptr): only a hint.
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
    line_ = line;
  }

 private:
  static constexpr int kMostBlocks = 16;
  static constexpr uintptr_t kLineBytes = 64;

  struct Block {
    uintptr_t row;
    int64_t rows;
    int64_t row_bytes;
    int64_t stride_bytes;
    const int32_t* index;
  };

  uintptr_t line_ = 0;
  uintptr_t row_end_ = 0;
  int current_ = 0;
  int size_ = 0;
  Block blocks_[kMostBlocks];
};

}  // namespace weft::runtime::inline math
