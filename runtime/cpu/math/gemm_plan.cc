#include "runtime/cpu/math/gemm_plan.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "glog/logging.h"

namespace weft::runtime::inline math {
namespace {

// Products are divided at multiples of these, which suit every microkernel.
constexpr int64_t kColumnGrain = 64;
constexpr int64_t kDepthGrain = 32;

// `a` is read again for each block of columns, so narrow blocks are slow. A pass over the depth is
// kept short enough that a block this wide fits in the cache.
constexpr int64_t kLeastBlockColumns = 256;
constexpr int64_t kMostBlockColumns = 512;

// The most floats of scratch that a task may use for packed `a`, and again for sums.
constexpr int64_t kMostKept = 512 << 10;

// The cost of a task per step along k. A transposed `a` is packed once. Any other is read again for
// each block of columns, so wide results are cut along their columns, and b is packed only once.
int64_t TaskCost(int64_t m, int64_t n, bool transpose_a) {
  const int64_t reads_of_a = m * std::max(n, kMostBlockColumns) / kMostBlockColumns;
  return (m * n) + (transpose_a ? m * kMoveCost : reads_of_a * kMoveCost / 2) + (n * kMoveCost);
}

// How each result of a batch is cut into tasks.
struct Grid {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t cost = std::numeric_limits<int64_t>::max();  // Of the largest task.
};

Grid CheapestGrid(const GemmShape& shape, int64_t row_grain, int64_t tasks) {
  Grid best;
  for (int64_t rows = tasks; rows > 0; --rows) {
    if (tasks % rows != 0) continue;
    const int64_t cost =
        TaskCost(EvenPart(shape.m, row_grain, rows, 0).size(),
                 EvenPart(shape.n, kColumnGrain, tasks / rows, 0).size(), shape.transpose_a);
    if (cost < best.cost) best = {.rows = rows, .columns = tasks / rows, .cost = cost};
  }
  return best;
}

// The cost of one product, in multiply-adds. Below 8 rows the time goes into reading b, so it
// counts as 8.
int64_t Work(const GemmShape& shape) {
  return std::max<int64_t>(shape.m, 8) * std::max<int64_t>(shape.n, 1) *
         std::max<int64_t>(shape.k, 1);
}

Grid GridFor(const GemmShape& shape, int64_t row_grain, int64_t threads) {
  const int64_t balanced =
      shape.batch >= 16 * threads ? 1 : threads / std::gcd(threads, shape.batch);
  const int64_t tasks = std::clamp<int64_t>(Work(shape) / kLeastWork, 1, balanced);
  const Grid grid = CheapestGrid(shape, row_grain, tasks);
  if (tasks == 1 || Work(shape) < tasks * 1024 * kLeastWork) return grid;
  // Cores on a shared host run at uneven speeds. Cutting a long product into more tasks than
  // threads lets the faster ones take more, which is worth a little repeated packing.
  for (const int64_t factor : {8, 4}) {
    const Grid finer = CheapestGrid(shape, row_grain, factor * tasks);
    if (finer.cost * factor <= grid.cost + (grid.cost / 64)) return finer;
  }
  return grid;
}

// Whether to split the product along k, which suits the gradient of a small weight, where k counts
// tokens. Nothing is then packed twice, and each thread reads rows that it wrote itself. The price
// is a partial result for each further thread.
bool SharesDepth(const GemmShape& shape, int64_t row_grain, int64_t threads) {
  constexpr int64_t kLargestPartial = 1 << 18;
  const int64_t size = shape.m * shape.n;
  if (threads == 1 || shape.batch != 1 || !shape.transpose_a || size > kLargestPartial ||
      shape.k < threads * kDepthGrain || size * shape.k < threads * kLeastWork) {
    return false;
  }
  return (TaskCost(shape.m, shape.n, /*transpose_a=*/true) * shape.k / threads) +
             (size * kMoveCost) <
         CheapestGrid(shape, row_grain, threads).cost * shape.k;
}

int64_t LongestPart(int64_t count, int64_t grain, int64_t parts) {
  return EvenPart(count, grain, parts, 0).size();
}

}  // namespace

GemmPlan::GemmPlan(const Microkernel& kernel, absl::Span<const GemmShape> shapes,
                   Destination destination, int threads)
    : kernel_(kernel),
      shapes_(shapes.begin(), shapes.end()),
      destination_(destination),
      threads_(threads) {
  CHECK(!shapes.empty() && shapes.size() <= kMostProducts) << shapes.size() << " products";
  const GemmShape& first = shapes[0];
  for (const GemmShape& shape : shapes) {
    CHECK(shape.batch == first.batch && shape.m == first.m &&
          (side_by_side() ? shape.k == first.k && shape.transpose_a == first.transpose_a
                          : shape.n == first.n))
        << "these products cannot run together";
    width_ = side_by_side() ? RoundUp(width_, kColumnGrain) + shape.n : shape.n;
    depth_ = side_by_side() ? shape.k : depth_ + shape.k;
  }
  if (products() == 1 && destination == Destination::kFloat32 &&
      SharesDepth(first, kernel.panel, threads)) {
    depth_shares_ = threads;
  }
  ChooseBlocks();
  ChooseTasks();
}

void GemmPlan::ChooseBlocks() {
  const auto longest_pass = [&](int64_t product) {
    const int64_t share = LongestPart(shapes_[product].k, kDepthGrain, depth_shares_);
    return kernel_.PackedWords(LongestPart(share, kDepthGrain, Passes(product)));
  };
  const int64_t stacked = side_by_side() ? 1 : products();
  for (int64_t i = 0; i < stacked; ++i) pass_words_ += longest_pass(i);
  // A single row packs nothing, and reads b fastest in long runs.
  int64_t columns = 8 * kMostBlockColumns;
  if (shapes_[0].m > 1) {
    if (pass_words_ > kernel_.block_words / kLeastBlockColumns) {
      one_pass_ = false;
      pass_words_ = 0;
      for (int64_t i = 0; i < stacked; ++i) pass_words_ = std::max(pass_words_, longest_pass(i));
    }
    columns = std::min(kernel_.block_words / std::max<int64_t>(pass_words_, 1), kMostBlockColumns);
  }
  block_columns_ = std::min(columns / kColumnGrain * kColumnGrain, RoundUp(width_, kColumnGrain));
}

void GemmPlan::ChooseTasks() {
  const GemmShape& first = shapes_[0];
  const bool transposes =
      std::ranges::any_of(shapes_, [](const GemmShape& shape) { return shape.transpose_a; });
  const auto has_several_blocks = [&](int64_t columns) {
    return columns > block_columns_ || (side_by_side() && products() > 1);
  };
  // First divide the result until a task's scratch is within its limits. Each of those cells is
  // then divided further among the threads.
  int64_t most_rows = std::max<int64_t>(first.m, 1);
  if (transposes && has_several_blocks(width_)) {
    most_rows = std::min(most_rows, kMostKept / std::max<int64_t>(pass_words_, kLineFloats));
  }
  if (keeps_sums()) {
    most_rows = std::min<int64_t>(most_rows, 1024);
    const int64_t most_columns = kMostKept / most_rows / (side_by_side() ? 1 : products());
    column_parts_ = std::max<int64_t>(CeilDiv(width_, std::max(most_columns, block_columns_)), 1);
  }
  row_parts_ = std::max<int64_t>(CeilDiv(first.m, std::max<int64_t>(most_rows, 1)), 1);
  if (depth_shares_ == 1) {
    const GemmShape cell = {.batch = first.batch * row_parts_ * column_parts_,
                            .m = CeilDiv(first.m, row_parts_),
                            .n = CeilDiv(width_, column_parts_),
                            .k = depth_,
                            .transpose_a = transposes};
    const Grid grid = GridFor(cell, kernel_.panel, threads_);
    row_parts_ *= grid.rows;
    column_parts_ *= grid.columns;
    members_per_task_ = CeilDiv(kLeastWork, Work(cell));
  }
  task_rows_ =
      first.m == 1 ? 1 : RoundUp(LongestPart(first.m, kernel_.panel, row_parts_), kernel_.panel);
  task_columns_ = RoundUp(LongestPart(width_, kColumnGrain, column_parts_), kColumnGrain);
  block_columns_ = std::min(block_columns_, task_columns_);
  keeps_a_ = transposes && first.m > 1 && has_several_blocks(task_columns_);
}

int64_t GemmPlan::tasks() const {
  if (shapes_[0].m == 0 || width_ == 0) return 0;
  return CeilDiv(shapes_[0].batch, members_per_task_) * row_parts_ * column_parts_ * depth_shares_;
}

GemmPlan::Task GemmPlan::task(int64_t index) const {
  const auto take = [&](int64_t count) { return std::exchange(index, index / count) % count; };
  const int64_t depth_share = take(depth_shares_);
  const Range columns = EvenPart(width_, kColumnGrain, column_parts_, take(column_parts_));
  const Range rows = EvenPart(shapes_[0].m, kernel_.panel, row_parts_, take(row_parts_));
  const int64_t member = index * members_per_task_;
  return {.members = {member, std::min(member + members_per_task_, shapes_[0].batch)},
          .rows = rows,
          .columns = columns,
          .depth_share = depth_share};
}

int64_t GemmPlan::Passes(int64_t product) const {
  if (one_pass_) return 1;
  const int64_t words = kernel_.Words(LongestPart(shapes_[product].k, kDepthGrain, depth_shares_));
  return std::max<int64_t>(CeilDiv(words, kernel_.block_words / kLeastBlockColumns), 1);
}

Range GemmPlan::Depths(const Task& task, int64_t product, int64_t pass) const {
  const Range share = EvenPart(shapes_[product].k, kDepthGrain, depth_shares_, task.depth_share);
  const Range part = EvenPart(share.size(), kDepthGrain, Passes(product), pass);
  return {share.begin + part.begin, share.begin + part.end};
}

bool GemmPlan::IsLastPass(const Block& block) const {
  return block.pass + 1 == Passes(block.products.begin) &&
         (side_by_side() || block.products.end == products());
}

GemmPlan::Block GemmPlan::BlockAt(const Task& task, int64_t product, int64_t pass,
                                  int64_t offset) const {
  int64_t start = 0;  // The product's first column, where the results lie side by side.
  const int64_t column = task.columns.begin + offset;
  if (column >= task.columns.end) return {};
  if (side_by_side()) {
    for (product = 0; column >= start + shapes_[product].n; ++product) {
      if (product + 1 == products()) return {};
      start += RoundUp(shapes_[product].n, kColumnGrain);
    }
  }
  const int64_t rest = std::min(task.columns.end, start + shapes_[product].n) - column;
  const int64_t size = LongestPart(rest, kColumnGrain, CeilDiv(rest, block_columns_));
  return {.products = {product, one_pass_ && !side_by_side() ? products() : product + 1},
          .pass = pass,
          .columns = {column - start, column - start + size},
          .offset = offset};
}

GemmPlan::Block GemmPlan::NextBlock(const Task& task, const Block& block) const {
  const int64_t product = block.products.begin;
  const Block beside = BlockAt(task, product, block.pass,
                               block.offset + RoundUp(block.columns.size(), kColumnGrain));
  if (beside.columns.size() > 0 || IsLastPass(block)) return beside;
  return block.pass + 1 < Passes(product) ? BlockAt(task, product, block.pass + 1, 0)
                                          : BlockAt(task, product + 1, 0, 0);
}

int64_t GemmPlan::PanelFloats() const {
  return shapes_[0].m > 1 ? pass_words_ * block_columns_ : 0;
}

int64_t GemmPlan::PackedAFloats() const {
  if (shapes_[0].m <= 1) return 0;
  return (keeps_a_ ? task_rows_ : block_rows()) * (pass_words_ | kLineFloats);
}

int64_t GemmPlan::SumsStride() const {
  return (keeps_sums() ? task_columns_ : block_columns_) | kLineFloats;
}

int64_t GemmPlan::ScratchFloats() const {
  return PanelFloats() + PackedAFloats() +
         ((side_by_side() ? 1 : products()) * sums_rows() * SumsStride());
}

int64_t GemmPlan::PartialFloats() const { return RoundUp(shapes_[0].m * width_, kLineFloats); }

int64_t GemmPlan::workspace_bytes() const {
  if (tasks() == 0) return 0;
  const int64_t workers = std::min<int64_t>(threads_, tasks());
  return ((workers * ScratchFloats()) + ((depth_shares_ - 1) * PartialFloats())) * kFloatBytes;
}

GemmPlan::Scratch GemmPlan::ScratchOf(int worker, void* workspace) const {
  float* panels = static_cast<float*>(workspace) + (worker * ScratchFloats());
  float* a = panels + PanelFloats();
  return {.panels = panels,
          .a = {a, pass_words_ | kLineFloats},
          .sums = {a + PackedAFloats(), SumsStride()}};
}

Matrix GemmPlan::PartialResult(int64_t depth_share, void* workspace) const {
  return {ScratchOf(threads_, workspace).panels + ((depth_share - 1) * PartialFloats()), width_};
}

}  // namespace weft::runtime::inline math
