#include "runtime/cpu/loops.h"

#include <algorithm>
#include <cstring>

#include "glog/logging.h"

namespace weft::runtime {
namespace {

constexpr size_t kMaxAxes = 16;  // As in the IR.
// A transpose works in square tiles of this size, so that it reads and writes whole cache lines.
constexpr int64_t kTile = 16;

template <typename Word>
void RepeatWord(const void* element, int64_t count, void* out) {
  Word word;
  std::memcpy(&word, element, sizeof(word));
  std::fill_n(static_cast<Word*>(out), count, word);
}

template <typename Word>
void CopyRun(const Word* from, int64_t from_step, Word* to, int64_t to_step, int64_t length) {
  if (to_step == 1 && from_step == 1) {
    std::memcpy(to, from, length * sizeof(Word));
  } else if (to_step == 1 && from_step == 0) {
    std::fill_n(to, length, *from);
  } else {
    for (int64_t i = 0; i < length; ++i) to[i * to_step] = from[i * from_step];
  }
}

}  // namespace

LoopNest::LoopNest(ShapeView shape, absl::Span<const Shape> strides) : size_(NumElements(shape)) {
  CHECK_LE(strides.size(), size_t{kMaxArrays});
  CHECK_LE(shape.size(), kMaxAxes);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    Axis axis = {shape[i], {}};
    Offsets spanned = {};
    for (size_t array = 0; array < strides.size(); ++array) {
      axis.strides[array] = strides[array][i];
      spanned[array] = strides[array][i] * shape[i];
    }
    if (!axes_.empty() && axes_.back().strides == spanned) {
      axes_.back() = {axes_.back().extent * axis.extent, axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, {1, 1, 1, 1}});
}

void LoopNest::ForEachRun(int64_t begin, int64_t end, RunVisitor visit) const {
  if (begin >= end) return;
  std::array<int64_t, kMaxAxes> index = {};
  Offsets offsets = {};
  const auto advance = [&](size_t axis, int64_t steps) {
    index[axis] += steps;
    for (int array = 0; array < kMaxArrays; ++array)
      offsets[array] += steps * axes_[axis].strides[array];
  };
  const size_t inner = axes_.size() - 1;
  for (int64_t rest = begin, axis = static_cast<int64_t>(inner); rest > 0; --axis) {
    advance(axis, rest % axes_[axis].extent);
    rest /= axes_[axis].extent;
  }
  for (int64_t left = end - begin; left > 0;) {
    const int64_t length = std::min(left, axes_[inner].extent - index[inner]);
    visit(offsets, length);
    left -= length;
    advance(inner, length);
    for (size_t axis = inner; axis > 0 && index[axis] == axes_[axis].extent; --axis) {
      advance(axis, -index[axis]);
      advance(axis - 1, 1);
    }
  }
}

void LoopNest::ForEachRun(ThreadPool& pool, RunVisitor visit) const {
  pool.ParallelFor(size_, kThreadGrain,
                   [&](int64_t begin, int64_t end) { ForEachRun(begin, end, visit); });
}

BoxCopy::BoxCopy(ShapeView shape, const Strided& from, const Strided& to, int64_t element_bytes)
    : nest_(shape, {from.strides, to.strides}),
      from_first_(from.first),
      to_first_(to.first),
      element_bytes_(element_bytes) {
  if (nest_.inner_stride(0) <= 1) return;
  for (size_t axis = 0; axis < shape.size() && !tiled_; ++axis) {
    if (from.strides[axis] != 1 || shape[axis] <= 1) continue;
    tiled_ = {shape[axis], to.strides[axis]};
    Shape others(shape.begin(), shape.end());
    others[axis] = 1;
    nest_ = LoopNest(others, {from.strides, to.strides});
  }
}

template <typename Word>
void BoxCopy::CopyWords(ThreadPool& pool, const void* source, void* destination) const {
  const Word* const from = static_cast<const Word*>(source) + from_first_;
  Word* const to = static_cast<Word*>(destination) + to_first_;
  const int64_t from_step = nest_.inner_stride(0);
  const int64_t to_step = nest_.inner_stride(1);
  if (!tiled_) {
    nest_.ForEachRun(pool, [&](const LoopNest::Offsets& at, int64_t length) {
      CopyRun(from + at[0], from_step, to + at[1], to_step, length);
    });
    return;
  }
  const auto copy_tiles = [&](const LoopNest::Offsets& at, int64_t length) {
    for (int64_t column = 0; column < length; column += kTile) {
      for (int64_t row = 0; row < tiled_->extent; ++row) {
        CopyRun(from + at[0] + (column * from_step) + row, from_step,
                to + at[1] + (column * to_step) + (row * tiled_->to_stride), to_step,
                std::min(kTile, length - column));
      }
    }
  };
  pool.ParallelFor(nest_.size(), std::max(kTile, kThreadGrain / tiled_->extent),
                   [&](int64_t begin, int64_t end) { nest_.ForEachRun(begin, end, copy_tiles); });
}

void BoxCopy::Run(ThreadPool& pool, const void* source, void* destination) const {
  if (nest_.size() == 0) return;
  if (element_bytes_ == 4) CopyWords<uint32_t>(pool, source, destination);
  if (element_bytes_ == 2) CopyWords<uint16_t>(pool, source, destination);
  if (element_bytes_ == 1) CopyWords<uint8_t>(pool, source, destination);
}

void Repeat(const void* element, int64_t element_bytes, int64_t count, void* out) {
  if (element_bytes == 4) RepeatWord<uint32_t>(element, count, out);
  if (element_bytes == 2) RepeatWord<uint16_t>(element, count, out);
  if (element_bytes == 1) RepeatWord<uint8_t>(element, count, out);
}

void FillWith(DType dtype, double value, int64_t count, void* out) {
  uint64_t element = 0;
  WriteElement(dtype, value, &element);
  Repeat(&element, SizeOf(dtype), count, out);
}

}  // namespace weft::runtime
