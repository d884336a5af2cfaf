// The skyline heuristic of strip packing. Each block is a rectangle, with its lifetime as the width
// and its size as the height. The lowest stretch of the skyline is filled with the best block that
// fits in it. If none fits, it is raised to the level of its lower neighbour.
//
// Long-lived blocks end up at the bottom, and short-lived ones follow each other just above them.
// So a temporary tends to get memory that the one before it has just left in the cache.
#include "runtime/plan/packing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <list>
#include <utility>

#include "autograd/analysis/memory_profile.h"
#include "runtime/plan/first_fit.h"

namespace weft::runtime {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

// The blocks that are still to be placed, as points (first, last) of a k-d tree. A search skips
// each subtree whose bounds show that no block in it fits, or that none beats the best so far.
class Unplaced {
 public:
  static constexpr int64_t kNone = -1;

  // A block's priority is its lifetime times its size to the power `size_weight`.
  Unplaced(absl::Span<const Block> blocks, double size_weight) {
    for (int64_t i = 0; i < std::ssize(blocks); ++i) {
      const auto& [bytes, first, last] = blocks[i];
      if (bytes == 0) continue;
      const double size = std::pow(static_cast<double>(bytes), size_weight);
      leaves_.push_back({i, first, last, static_cast<double>(last - first + 1) * size});
    }
    leaves_.resize(std::bit_ceil(leaves_.size()));
    inner_.resize(leaves_.size());
    Build(1, absl::MakeSpan(leaves_));
  }

  bool empty() const { return SummaryOf(1).priority == 0; }

  // Removes and returns the best of the blocks that lie within [first, last].
  int64_t TakeBest(int64_t first, int64_t last) {
    Search search = {first, last};
    Descend(1, search);
    if (search.node == 0) return kNone;
    const int64_t block = std::exchange(leaves_[search.node - leaves_.size()], {}).block;
    for (size_t node = search.node / 2; node > 0; node /= 2) Summarise(node);
    return block;
  }

 private:
  // A block or, above the leaves, bounds on the blocks below. The default stands for none.
  struct Summary {
    int64_t block = kNone;
    int64_t latest_first = -1;
    int64_t earliest_last = kNever;
    double priority = 0;
  };

  struct Search {
    int64_t first;
    int64_t last;
    size_t node = 0;
    double priority = 0;
  };

  const Summary& SummaryOf(size_t node) const {
    return node < leaves_.size() ? inner_[node] : leaves_[node - leaves_.size()];
  }

  void Build(size_t node, absl::Span<Summary> below) {
    if (below.size() == 1) return;
    const auto key =
        std::bit_width(node) % 2 == 0 ? &Summary::latest_first : &Summary::earliest_last;
    const size_t half = below.size() / 2;
    std::ranges::nth_element(below, below.begin() + half, {}, key);
    Build(2 * node, below.first(half));
    Build((2 * node) + 1, below.last(half));
    Summarise(node);
  }

  void Summarise(size_t node) {
    const Summary& left = SummaryOf(2 * node);
    const Summary& right = SummaryOf((2 * node) + 1);
    inner_[node] = {kNone, std::max(left.latest_first, right.latest_first),
                    std::min(left.earliest_last, right.earliest_last),
                    std::max(left.priority, right.priority)};
  }

  void Descend(size_t node, Search& search) const {
    const Summary& summary = SummaryOf(node);
    if (summary.latest_first < search.first || summary.earliest_last > search.last ||
        summary.priority <= search.priority) {
      return;
    }
    if (summary.block != kNone) {
      search.node = node;
      search.priority = summary.priority;
      return;
    }
    const bool right_first = SummaryOf((2 * node) + 1).priority > SummaryOf(2 * node).priority;
    const size_t child = (2 * node) + (right_first ? 1 : 0);
    Descend(child, search);
    Descend(child ^ 1, search);
  }

  // Nodes are numbered as in a heap: the root is 1, and the leaves come last.
  std::vector<Summary> inner_;
  std::vector<Summary> leaves_;
};

// A flat stretch of the skyline.
struct Segment {
  int64_t first;
  int64_t last;
  int64_t height;
};

Packing PackOnSkyline(absl::Span<const Block> blocks, int64_t end, double size_weight) {
  Packing packing = {.offsets = std::vector<int64_t>(blocks.size())};
  Unplaced unplaced(blocks, size_weight);
  std::list<Segment> skyline = {{-1, -1, kNever}, {0, end, 0}, {end + 1, end + 1, kNever}};
  auto here = std::next(skyline.begin());
  while (!unplaced.empty()) {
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
      const auto& [bytes, first, last] = blocks[best];
      const Segment valley = std::exchange(*here, {first, last, here->height + bytes});
      if (valley.first < first) skyline.insert(here, {valley.first, first - 1, valley.height});
      if (last < valley.last) skyline.insert(right, {last + 1, valley.last, valley.height});
      packing.offsets[best] = valley.height;
      packing.bytes = std::max(packing.bytes, here->height);
    }
  }
  return packing;
}

int64_t LiveBytes(absl::Span<const Block> blocks, int64_t end) {
  autograd::MemoryProfile memory(end + 1);
  for (const Block& block : blocks) memory.Add(block.first, block.last + 1, block.bytes);
  return memory.Peak();
}

}  // namespace

Packing Pack(absl::Span<const Block> blocks) {
  int64_t end = 0;
  for (const Block& block : blocks) end = std::max(end, block.last);
  const int64_t live_bytes = LiveBytes(blocks, end);
  Packing best = {.bytes = kNever};
  // Try further weightings only while more than 1% is wasted.
  for (const double size_weight : {0.0, 1.0, 0.25, 3.0}) {
    Packing packing = PackOnSkyline(blocks, end, size_weight);
    if (packing.bytes < best.bytes) best = std::move(packing);
    if (best.bytes - live_bytes <= live_bytes / 100) break;
  }
  // First fit is slower and reuses the cache less well, so it is tried only if over 2% is still
  // wasted.
  if (best.bytes - live_bytes > live_bytes / 50) {
    Packing packing = PackFirstFit(blocks, end);
    if (packing.bytes < best.bytes) best = std::move(packing);
  }
  best.live_bytes = live_bytes;
  return best;
}

}  // namespace weft::runtime
