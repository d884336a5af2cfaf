#include "runtime/cpu/math/grouped_gemm.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>

#include "runtime/cpu/math/gemm_plan.h"
#include "runtime/cpu/math/prefetcher.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {
namespace {

// Matrices are divided at multiples of this, which suits every microkernel.
constexpr int64_t kGrain = 32;

constexpr int64_t kBlockRows = 512;
constexpr int64_t kBlockColumns = 256;
// Indexed rows of b are gathered this many columns at a time, and then packed.
constexpr int64_t kGatheredColumns = 64;

// A Factor whose rows, as stored, may be indexed.
struct IndexedFactor {
  IndexedFactor From(int64_t index, int64_t depth) const {
    return {depth_first ? rows.From(depth, index) : rows.From(index, depth), depth_first};
  }
  void Prefetch(Prefetcher& prefetcher, int64_t count, int64_t depth) const {
    depth_first ? prefetcher.Add(rows.matrix, depth, count, rows.index)
                : prefetcher.Add(rows.matrix, count, depth, rows.index);
  }

  ConstIndexedRows rows;
  bool depth_first;
};

// c [rows, columns] = a * b + addend.
struct Product {
  Product Part(Range of_rows, Range of_columns, Range of_depth) const {
    return {.rows = of_rows.size(),
            .columns = of_columns.size(),
            .depth = of_depth.size(),
            .a = a.From(of_rows.begin, of_depth.begin),
            .b = b.From(of_columns.begin, of_depth.begin),
            .addend = addend.From(of_rows.begin, of_columns.begin),
            .c = c.From(of_rows.begin, of_columns.begin),
            .starts_sums = of_depth.begin == 0,
            .ends_sums = of_depth.end == depth};
  }

  int64_t rows;
  int64_t columns;
  int64_t depth;
  IndexedFactor a;
  IndexedFactor b;
  ConstAnyMatrix addend;
  IndexedRows c;
  // Whether it is the first of the passes over the depth, and whether it is the last.
  bool starts_sums = true;
  bool ends_sums = true;
};

// Cuts [0, count) into even parts of at most `most`. An empty range gives one empty part.
template <typename Visit>
void ForEachPart(int64_t count, int64_t most, Visit visit) {
  const int64_t parts = count == 0 ? 1 : CeilDiv(count, most);
  for (int64_t part = 0; part < parts; ++part) visit(EvenPart(count, kGrain, parts, part));
}

// How a result is shared among tasks.
class Grid {
 public:
  // A task reads `a` for each of its rows, and b for each of its columns in each of `groups`.
  Grid(int64_t rows, int64_t columns, int64_t groups, int64_t tasks)
      : rows_(rows), columns_(columns) {
    int64_t least = std::numeric_limits<int64_t>::max();
    for (int64_t row_parts = 1; row_parts <= tasks; ++row_parts) {
      const int64_t m = EvenPart(rows, kGrain, row_parts, 0).size();
      const int64_t n = EvenPart(columns, kGrain, tasks / row_parts, 0).size();
      const int64_t reads = (m * CeilDiv(n, kBlockColumns)) + (n * CeilDiv(groups, row_parts));
      if (const int64_t cost = (m * n) + (reads * kMoveCost); cost < least) {
        least = cost;
        row_parts_ = row_parts;
      }
    }
    column_parts_ = tasks / row_parts_;
  }

  int64_t tasks() const { return row_parts_ * column_parts_; }
  Range Rows(int64_t task) const {
    return EvenPart(rows_, kGrain, row_parts_, task / column_parts_);
  }
  Range Columns(int64_t task) const {
    return EvenPart(columns_, kGrain, column_parts_, task % column_parts_);
  }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
};

int64_t TasksFor(int64_t multiply_adds, int threads) {
  return std::clamp<int64_t>(multiply_adds / kLeastWork, 1, threads);
}

}  // namespace

// Multiplies a sequence of products on one thread. It stays one block behind what it is given, so
// that it can prefetch the next block, even if that is another expert's.
class GroupedGemm::Worker {
 public:
  Worker(const GroupedGemm& gemm, int worker, void* workspace)
      : gemm_(gemm),
        kernel_(gemm.kernel_),
        scope_(kernel_),
        panels_(static_cast<float*>(workspace) + (worker * gemm.ScratchFloats())),
        strip_(panels_ + gemm.PanelFloats()),
        gathered_(strip_ + gemm.StripFloats()),
        sums_{gathered_ + gemm.GatheredFloats(), gemm.block_columns_ | kLineFloats} {}

  void Add(const Product& product) {
    if (product.rows == 0 || product.columns == 0) return;
    ForEachPart(product.rows, gemm_.block_rows_, [&](Range rows) {
      ForEachPart(product.columns, gemm_.block_columns_, [&](Range columns) {
        ForEachPart(product.depth, gemm_.block_depth_, [&](Range depth) {
          const Product next = product.Part(rows, columns, depth);
          if (pending_) MultiplyBlock(*pending_, next);
          pending_ = next;
        });
      });
    });
  }

  void Finish() {
    if (pending_) MultiplyBlock(*pending_, {});
  }

 private:
  Range StripAt(const Product& block, int64_t row) const {
    return {row, std::min(row + kernel_.strip_rows, block.rows)};
  }

  // If one pass finishes the sums, all strips can reuse the same scratch. Otherwise each needs its
  // own.
  Matrix Sums(const Product& block, Range rows) const {
    return block.starts_sums && block.ends_sums ? sums_ : sums_.From(rows.begin, 0);
  }

  // Returns the factor itself if it has no index. Otherwise gathers its first `count` by `depth`
  // elements into scratch.
  Factor Gathered(IndexedFactor factor, int64_t count, int64_t depth) const {
    if (factor.rows.index == nullptr) return {factor.rows.matrix, factor.depth_first};
    const int64_t rows = factor.depth_first ? depth : count;
    const int64_t columns = factor.depth_first ? count : depth;
    const AnyMatrix copy = {gathered_, RoundUp(columns, kGrain) + kGrain, kernel_.dtype};
    const int64_t bytes = columns * SizeOf(kernel_.dtype);
    for (int64_t row = 0; row < rows && bytes > 0; ++row)
      std::memcpy(copy.From(row, 0).data, factor.rows.Row(row).data, bytes);
    return {copy, factor.depth_first};
  }

  void PackB(const Product& block) const {
    const int64_t step = block.b.rows.index == nullptr ? block.columns : kGatheredColumns;
    for (int64_t column = 0; column < block.columns; column += step) {
      const int64_t count = std::min(step, block.columns - column);
      kernel_.pack_panels(Gathered(block.b.From(column, 0), count, block.depth), count, block.depth,
                          panels_ + (column * kernel_.PackedWords(block.depth)));
    }
  }

  ConstMatrix StripOfA(const Product& block, Range rows) const {
    const Factor a = Gathered(block.a.From(rows.begin, 0), rows.size(), block.depth);
    if (const auto in_place = kernel_.InPlace(a, rows.size(), block.depth)) return *in_place;
    const Matrix packed = {strip_, kernel_.PackedWords(block.depth) | kLineFloats};
    kernel_.pack_rows(a, rows.size(), block.depth, packed);
    return packed;
  }

  void PrefetchResult(Prefetcher& prefetcher, const Product& block, Range rows) const {
    if (!block.ends_sums) return;
    const IndexedRows c = block.c.From(rows.begin, 0);
    prefetcher.Add(c.matrix, rows.size(), block.columns, c.index);
    if (block.addend.data != block.c.matrix.data)
      prefetcher.Add(block.addend.From(rows.begin, 0), rows.size(), block.columns);
  }

  // Prefetches one of `shares` parts of b. Each part is a run of whole rows as b is stored.
  static void PrefetchB(Prefetcher& prefetcher, const Product& block, int64_t shares,
                        int64_t share) {
    Range columns = {0, block.columns};
    Range depth = {0, block.depth};
    Range& cut = block.b.depth_first ? depth : columns;
    cut = EvenPart(cut.end, 1, shares, share);
    block.b.From(columns.begin, depth.begin).Prefetch(prefetcher, columns.size(), depth.size());
  }

  void MultiplyBlock(const Product& block, const Product& next) const {
    PackB(block);
    const int64_t strips = CeilDiv(block.rows, kernel_.strip_rows);
    for (int64_t strip = 0; strip < strips; ++strip) {
      const Range rows = StripAt(block, strip * kernel_.strip_rows);
      const Product& ahead = rows.end < block.rows ? block : next;
      const Range rows_ahead = StripAt(ahead, rows.end % block.rows);
      Prefetcher prefetcher;
      PrefetchResult(prefetcher, block, rows);
      ahead.a.From(rows_ahead.begin, 0).Prefetch(prefetcher, rows_ahead.size(), ahead.depth);
      PrefetchB(prefetcher, next, strips, strip);
      const Matrix sums = Sums(block, rows);
      kernel_.multiply({.rows = rows.size(),
                        .columns = block.columns,
                        .depth = block.depth,
                        .a = StripOfA(block, rows),
                        .panels = panels_,
                        .addend = block.starts_sums ? Matrix() : sums,
                        .c = sums},
                       prefetcher);
      if (block.ends_sums) Store(block, rows, sums);
    }
  }

  void Store(const Product& block, Range rows, Matrix sums) const {
    const int64_t step = block.c.index == nullptr ? rows.size() : 1;
    for (int64_t row = rows.begin; row < rows.end; row += step) {
      kernel_.store(step, block.columns, sums.From(row - rows.begin, 0), block.addend.From(row, 0),
                    block.c.Row(row));
    }
  }

  const GroupedGemm& gemm_;
  const Microkernel& kernel_;
  const MicrokernelScope scope_;
  float* const panels_;
  float* const strip_;
  float* const gathered_;
  const Matrix sums_;
  std::optional<Product> pending_;
};

GroupedGemm::GroupedGemm(const Microkernel& kernel, int64_t most_rows, int64_t most_columns,
                         int threads)
    : kernel_(kernel), threads_(threads) {
  const int64_t longest = RoundUp(std::max(most_rows, most_columns), kGrain);
  block_rows_ = std::min(kBlockRows, longest);
  block_columns_ = std::min(kBlockColumns, RoundUp(most_columns, kGrain));
  // Let a block exceed its share of the cache by a quarter. Many experts then fit in one pass over
  // the depth, where they would need a short second one.
  const int64_t words = kernel.block_words / kBlockColumns * 5 / 4;
  block_depth_ = std::min(RoundUp(kernel.pairs ? 2 * words : words, kGrain), longest);
}

int64_t GroupedGemm::PanelFloats() const {
  return kernel_.PackedWords(block_depth_) * block_columns_;
}

int64_t GroupedGemm::StripFloats() const {
  return kernel_.strip_rows * (kernel_.PackedWords(block_depth_) | kLineFloats);
}

int64_t GroupedGemm::GatheredFloats() const {
  const int64_t count = std::max(kGatheredColumns, RoundUp(kernel_.strip_rows, kGrain));
  return (count + kGrain) * (block_depth_ + kGrain) * SizeOf(kernel_.dtype) / kFloatBytes;
}

int64_t GroupedGemm::SumsFloats() const { return block_rows_ * (block_columns_ | kLineFloats); }

int64_t GroupedGemm::ScratchFloats() const {
  return PanelFloats() + StripFloats() + GatheredFloats() + SumsFloats();
}

int64_t GroupedGemm::workspace_bytes() const { return threads_ * ScratchFloats() * kFloatBytes; }

void GroupedGemm::Multiply(ThreadPool& pool, const RowGroups& groups, ConstIndexedRows a,
                           ExpertMatrices b, ConstAnyMatrix addend, IndexedRows c,
                           void* workspace) const {
  int64_t used = 0;
  for (int64_t expert = 0; expert < groups.experts; ++expert)
    used += groups.RowsOf(expert).size() > 0 ? 1 : 0;
  const Grid grid(groups.rows, b.out, used, TasksFor(groups.rows * b.in * b.out, threads_));
  const ConstAnyMatrix matrices = {b.data, b.transposed ? b.in : b.out,
                                   b.narrow ? DType::kBF16 : kernel_.dtype};
  pool.ForEachTask(grid.tasks(), [&](int thread, int64_t task) {
    Worker worker(*this, thread, workspace);
    const Range own = grid.Rows(task);
    for (int64_t expert = 0; expert < groups.experts; ++expert) {
      const Range all = groups.RowsOf(expert);
      const Range rows = {std::max(all.begin, own.begin), std::min(all.end, own.end)};
      if (rows.size() <= 0) continue;
      const Product product = {.rows = groups.rows,
                               .columns = b.out,
                               .depth = b.in,
                               .a = {a, false},
                               .b = {{matrices.From(0, expert * b.in * b.out)}, !b.transposed},
                               .addend = addend,
                               .c = c};
      worker.Add(product.Part(rows, grid.Columns(task), {0, b.in}));
    }
    worker.Finish();
  });
}

void GroupedGemm::SumOuterProducts(ThreadPool& pool, const RowGroups& groups, ConstIndexedRows a,
                                   ConstIndexedRows b, ConstAnyMatrix addend, AnyMatrix c,
                                   void* workspace) const {
  const int64_t m = a.matrix.stride;
  const int64_t n = b.matrix.stride;
  const Grid grid(m, n, 1, TasksFor((groups.rows + groups.experts) * m * n, threads_));
  pool.ForEachTask(grid.tasks(), [&](int thread, int64_t task) {
    Worker worker(*this, thread, workspace);
    for (int64_t expert = 0; expert < groups.experts; ++expert) {
      const Range rows = groups.RowsOf(expert);
      if (rows.size() == 0 && addend.data == c.data) continue;
      const Product product = {.rows = m,
                               .columns = n,
                               .depth = rows.size(),
                               .a = {a.From(rows.begin, 0), true},
                               .b = {b.From(rows.begin, 0), true},
                               .addend = addend.From(expert * m, 0),
                               .c = {c.From(expert * m, 0)}};
      worker.Add(product.Part(grid.Rows(task), grid.Columns(task), {0, rows.size()}));
    }
    worker.Finish();
  });
}

}  // namespace weft::runtime::inline math
