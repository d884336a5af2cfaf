#include "runtime/plan/first_fit.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <numeric>
#include <utility>
#include <vector>

namespace weft::runtime {
namespace {

// Addresses, as sorted ranges that do not touch.
class AddressSet {
 public:
  void Add(int64_t begin, int64_t end) {
    const auto first = std::ranges::lower_bound(ranges_, begin, {}, &Range::end);
    const auto last = std::ranges::upper_bound(ranges_, end, {}, &Range::begin);
    if (first == last) {
      ranges_.insert(first, {begin, end});
      return;
    }
    *first = {std::min(begin, first->begin), std::max(end, std::prev(last)->end)};
    ranges_.erase(std::next(first), last);
  }

  // The lowest address from `at` on that has `bytes` outside the set.
  int64_t NextGap(int64_t at, int64_t bytes) const {
    auto range = std::ranges::upper_bound(ranges_, at, {}, &Range::end);
    for (; range != ranges_.end() && range->begin < at + bytes; ++range) at = range->end;
    return at;
  }

 private:
  struct Range {
    int64_t begin;
    int64_t end;
  };

  std::vector<Range> ranges_;
};

// Which addresses are taken when: a segment tree over the positions, numbered as a heap.
class Occupancy {
 public:
  explicit Occupancy(int64_t end) : spans_(2 * std::bit_ceil(static_cast<size_t>(end) + 1)) {}

  // Gives the block its address.
  int64_t Place(const Block& block) {
    inside_.clear();
    above_.clear();
    FindSpans(block, 1, 0, (std::ssize(spans_) / 2) - 1);
    int64_t at = 0;
    for (int64_t tried = -1; std::exchange(tried, at) != at;) {
      for (const Span* span : above_) at = span->throughout.NextGap(at, block.bytes);
      for (const Span* span : inside_) at = span->at_some_time.NextGap(at, block.bytes);
    }
    for (Span* span : above_) span->at_some_time.Add(at, at + block.bytes);
    for (Span* span : inside_) {
      span->at_some_time.Add(at, at + block.bytes);
      span->throughout.Add(at, at + block.bytes);
    }
    return at;
  }

 private:
  // The addresses in use over one node's range of positions. Neither set includes those that an
  // ancestor has in `throughout`.
  struct Span {
    AddressSet throughout;
    AddressSet at_some_time;
  };

  void FindSpans(const Block& block, size_t node, int64_t first, int64_t last) {
    if (last < block.first || block.last < first) return;
    if (block.first <= first && last <= block.last) {
      inside_.push_back(&spans_[node]);
      return;
    }
    above_.push_back(&spans_[node]);
    const int64_t middle = std::midpoint(first, last);
    FindSpans(block, 2 * node, first, middle);
    FindSpans(block, (2 * node) + 1, middle + 1, last);
  }

  std::vector<Span> spans_;
  // The spans that make up the latest block's lifetime, and their ancestors.
  std::vector<Span*> inside_, above_;
};

}  // namespace

Packing PackFirstFit(absl::Span<const Block> blocks, int64_t end) {
  std::vector<std::pair<int64_t, size_t>> order;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes > 0) order.emplace_back(-blocks[i].bytes, i);
  }
  std::ranges::sort(order);
  Packing packing = {.offsets = std::vector<int64_t>(blocks.size())};
  Occupancy occupancy(end);
  for (const auto& [size, i] : order) {
    packing.offsets[i] = occupancy.Place(blocks[i]);
    packing.bytes = std::max(packing.bytes, packing.offsets[i] + blocks[i].bytes);
  }
  return packing;
}

}  // namespace weft::runtime
