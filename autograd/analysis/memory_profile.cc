#include "autograd/analysis/memory_profile.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace weft::autograd {

MemoryProfile::MemoryProfile(int64_t positions)
    : root_{1, 0, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(positions)))},
      added_(2 * root_.end),
      peak_(2 * root_.end) {}

void MemoryProfile::Add(int64_t begin, int64_t end, int64_t bytes) {
  if (begin < end) Add(root_, begin, end, bytes);
}

int64_t MemoryProfile::At(int64_t position) const {
  int64_t bytes = 0;
  for (int64_t index = root_.end + position; index > 0; index /= 2) bytes += added_[index];
  return bytes;
}

bool MemoryProfile::StaysWithin(int64_t begin, int64_t end, int64_t limit) const {
  return begin >= end || StaysWithin(root_, begin, end, limit);
}

int64_t MemoryProfile::FirstWithin(int64_t begin, int64_t end, int64_t limit) const {
  if (begin >= end) return end;
  return *std::ranges::partition_point(std::views::iota(begin, end + 1), [&](int64_t first) {
    return !StaysWithin(first, end, limit);
  });
}

int64_t MemoryProfile::LastWithin(int64_t begin, int64_t end, int64_t limit) const {
  if (begin >= end) return begin;
  return *std::ranges::partition_point(std::views::iota(begin, end + 1), [&](int64_t last) {
    return last < end && StaysWithin(begin, last + 1, limit);
  });
}

void MemoryProfile::Add(const Segment& at, int64_t begin, int64_t end, int64_t bytes) {
  if (end <= at.begin || at.end <= begin) return;
  if (begin <= at.begin && at.end <= end) {
    added_[at.index] += bytes;
    peak_[at.index] += bytes;
    return;
  }
  Add(at.Left(), begin, end, bytes);
  Add(at.Right(), begin, end, bytes);
  peak_[at.index] = added_[at.index] + std::max(peak_[at.Left().index], peak_[at.Right().index]);
}

bool MemoryProfile::StaysWithin(const Segment& at, int64_t begin, int64_t end,
                                int64_t limit) const {
  if (end <= at.begin || at.end <= begin || peak_[at.index] <= limit) return true;
  if (begin <= at.begin && at.end <= end) return false;
  return StaysWithin(at.Left(), begin, end, limit - added_[at.index]) &&
         StaysWithin(at.Right(), begin, end, limit - added_[at.index]);
}

}  // namespace weft::autograd
