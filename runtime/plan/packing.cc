// The skyline heuristic of strip packing, with time along the ground and addresses upwards: fill
// each valley with the best block that fits in it, or else level it with its lower side.
//
// Long-lived blocks sink to the bottom, and short-lived ones take turns just above them. So a
// temporary tends to get the memory that the one before it has just left in the cache.
#include "runtime/plan/packing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <list>
#include <numeric>
#include <utility>

namespace weft {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

// The blocks that are still to be placed, in a segment tree ordered by their first positions.
class Unplaced {
 public:
  static constexpr int64_t kNone = -1;

  // A block's priority is its lifetime times its size to the power `size_weight`.
  Unplaced(absl::Span<const Block> sorted, double size_weight)
      : blocks_(sorted), leaves_(std::bit_ceil(sorted.size())), tree_(2 * leaves_) {
    for (size_t i = 0; i < sorted.size(); ++i) {
      const auto& [bytes, first, last] = sorted[i];
      tree_[leaves_ + i] = {last, static_cast<double>(last - first + 1) *
                                      std::pow(static_cast<double>(bytes), size_weight)};
    }
    for (size_t node = leaves_ - 1; node > 0; --node) Summarise(node);
  }

  // Removes and returns the best of the blocks that lie within [first, last].
  int64_t TakeBest(int64_t first, int64_t last) {
    Search search = {.last = last};
    size_t low = std::ranges::lower_bound(blocks_, first, {}, &Block::first) - blocks_.begin();
    size_t high = std::ranges::upper_bound(blocks_, last, {}, &Block::first) - blocks_.begin();
    for (low += leaves_, high += leaves_; low < high; low /= 2, high /= 2) {
      if (low % 2 == 1) Descend(low++, search);
      if (high % 2 == 1) Descend(--high, search);
    }
    if (search.leaf == 0) return kNone;
    tree_[search.leaf] = {};
    for (size_t node = search.leaf / 2; node > 0; node /= 2) Summarise(node);
    return static_cast<int64_t>(search.leaf - leaves_);
  }

 private:
  struct Summary {
    int64_t earliest_last = kNever;
    double top_priority = 0;
  };

  struct Search {
    int64_t last;
    size_t leaf = 0;
    double priority = 0;
  };

  void Summarise(size_t node) {
    const Summary& left = tree_[2 * node];
    const Summary& right = tree_[(2 * node) + 1];
    tree_[node] = {std::min(left.earliest_last, right.earliest_last),
                   std::max(left.top_priority, right.top_priority)};
  }

  void Descend(size_t node, Search& search) const {
    const Summary& summary = tree_[node];
    if (summary.earliest_last > search.last || summary.top_priority <= search.priority) return;
    if (node >= leaves_) {
      search.leaf = node;
      search.priority = summary.top_priority;
      return;
    }
    const bool right_first = tree_[(2 * node) + 1].top_priority > tree_[2 * node].top_priority;
    const size_t child = (2 * node) + (right_first ? 1 : 0);
    Descend(child, search);
    Descend(child ^ 1, search);
  }

  absl::Span<const Block> blocks_;
  size_t leaves_;
  std::vector<Summary> tree_;
};

// A flat stretch of the skyline.
struct Ledge {
  int64_t first;
  int64_t last;
  int64_t height;
};

Packing PackOnSkyline(absl::Span<const Block> sorted, int64_t end, double size_weight) {
  Packing packing = {.offsets = std::vector<int64_t>(sorted.size())};
  Unplaced unplaced(sorted, size_weight);
  std::list<Ledge> skyline = {{-1, -1, kNever}, {0, end, 0}, {end + 1, end + 1, kNever}};
  auto here = std::next(skyline.begin());
  for (size_t placed = 0; placed < sorted.size();) {
    const auto left = std::prev(here);
    const auto right = std::next(here);
    const auto lower = left->height <= right->height ? left : right;
    if (lower->height < here->height) {
      here = lower;
    } else if (lower->height == here->height) {
      *here = {std::min(here->first, lower->first), std::max(here->last, lower->last),
               here->height};
      skyline.erase(lower);
    } else if (const int64_t best = unplaced.TakeBest(here->first, here->last);
               best == Unplaced::kNone) {
      here->height = lower->height;
    } else {
      const auto& [bytes, first, last] = sorted[best];
      const Ledge valley = std::exchange(*here, {first, last, here->height + bytes});
      if (valley.first < first) skyline.insert(here, {valley.first, first - 1, valley.height});
      if (last < valley.last) skyline.insert(right, {last + 1, valley.last, valley.height});
      packing.offsets[best] = valley.height;
      packing.bytes = std::max(packing.bytes, here->height);
      ++placed;
    }
  }
  return packing;
}

int64_t LiveBytes(absl::Span<const Block> blocks, int64_t end) {
  std::vector<int64_t> change(end + 2);
  for (const Block& block : blocks) {
    change[block.first] += block.bytes;
    change[block.last + 1] -= block.bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

}  // namespace

Packing Pack(absl::Span<const Block> blocks) {
  std::vector<size_t> order;
  int64_t end = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes > 0) order.push_back(i);
    end = std::max(end, blocks[i].last);
  }
  std::ranges::stable_sort(order, {}, [&](size_t i) { return blocks[i].first; });
  std::vector<Block> sorted;
  sorted.reserve(order.size());
  for (const size_t i : order) sorted.push_back(blocks[i]);

  Packing best = {std::vector<int64_t>(blocks.size()), kNever, LiveBytes(blocks, end)};
  // No one priority wins on every graph.
  for (const double size_weight : {0.0, 1.0, 0.25, 3.0}) {
    const Packing packing = PackOnSkyline(sorted, end, size_weight);
    if (packing.bytes >= best.bytes) continue;
    best.bytes = packing.bytes;
    for (size_t i = 0; i < order.size(); ++i) best.offsets[order[i]] = packing.offsets[i];
    if (best.bytes - best.live_bytes <= best.live_bytes / 100) break;
  }
  return best;
}

}  // namespace weft
