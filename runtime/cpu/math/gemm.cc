#include "runtime/cpu/math/gemm.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "runtime/cpu/math/elementwise.h"
#include "runtime/cpu/math/gemm_engines.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/tile.h"

namespace weft::runtime {
namespace {

// The multiply-adds that take about as long as handing a task to another thread.
constexpr int64_t kLeastWork = 1 << 17;

// Packing or merging a float costs about as much as this many multiply-adds.
constexpr int64_t kMoveCost = 12;

// The cost of a block of c per step along k. An `a` that is not transposed is read but not packed.
int64_t BlockCost(int64_t m, int64_t n, bool transpose_a) {
  return (m * n) + (m * (transpose_a ? kMoveCost : kMoveCost / 2)) + (n * kMoveCost);
}

// How each c of the batch is cut into blocks, one per task.
struct Grid {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t cost = std::numeric_limits<int64_t>::max();  // Of the largest block.
};

Grid CheapestGrid(const GemmShape& shape, int64_t blocks) {
  Grid best;
  for (int64_t rows = blocks; rows > 0; --rows) {
    if (blocks % rows != 0) continue;
    const int64_t cost =
        BlockCost(EvenPart(shape.m, 2, rows, 0).size(),
                  EvenPart(shape.n, kLineFloats, blocks / rows, 0).size(), shape.transpose_a);
    if (cost < best.cost) best = {.rows = rows, .columns = blocks / rows, .cost = cost};
  }
  return best;
}

// The cost of one product, in multiply-adds. Below 8 rows the time goes into reading b, so it
// counts as 8.
int64_t Work(const GemmShape& shape) {
  return std::max<int64_t>(shape.m, 8) * shape.n * std::max<int64_t>(shape.k, 1);
}

Grid GridFor(const GemmShape& shape, int64_t threads) {
  const int64_t balanced =
      shape.batch >= 4 * threads ? 1 : threads / std::gcd(threads, shape.batch);
  const int64_t blocks = std::clamp<int64_t>(Work(shape) / kLeastWork, 1, balanced);
  const Grid grid = CheapestGrid(shape, blocks);
  if (blocks == 1 || Work(shape) < blocks * 1024 * kLeastWork) return grid;
  // Cores that share a host slow down at different times. In a long product, spare blocks let the
  // faster ones take more, which is worth a little repeated packing.
  for (const int64_t factor : {8, 4}) {
    const Grid finer = CheapestGrid(shape, factor * blocks);
    if (finer.cost * factor <= grid.cost + (grid.cost / 64)) return finer;
  }
  return grid;
}

// Whether to split the product along k, which suits the gradient of a small weight, where k counts
// tokens. Nothing is then packed twice, and each thread reads rows that it wrote itself. The price
// is a partial c for each further thread.
bool CutsDepth(const GemmShape& shape, int64_t threads) {
  constexpr int64_t kLargestPartial = 1 << 18;
  const int64_t size = shape.m * shape.n;
  if (threads == 1 || shape.batch != 1 || !shape.transpose_a || size > kLargestPartial ||
      shape.k < threads * kLineFloats || size * shape.k < threads * kLeastWork) {
    return false;
  }
  return (BlockCost(shape.m, shape.n, /*transpose_a=*/true) * shape.k / threads) +
             (size * kMoveCost) <
         CheapestGrid(shape, threads).cost * shape.k;
}

// The whole product of one member of the batch.
Product ProductOf(const GemmShape& shape, int64_t index, const float* a, const float* b,
                  GemmAddend addend, float* c) {
  const auto [batch, m, n, k, transpose_a, transpose_b] = shape;
  return {.m = m,
          .n = n,
          .k = k,
          .transpose_a = transpose_a,
          .transpose_b = transpose_b,
          .a = {a + (index * m * k), transpose_a ? m : k},
          .b = {b + (index * k * n), transpose_b ? k : n},
          .addend = ConstMatrix{addend.data, addend.is_row ? 0 : n}.From(index * m, 0),
          .c = {c + (index * m * n), n}};
}

void StoreAddend(const Product& product) {
  if (product.addend.data == product.c.data) return;
  for (int64_t row = 0; row < product.m; ++row) {
    if (product.addend.data == nullptr) {
      std::fill_n(product.c[row], product.n, 0.0F);
    } else {
      std::copy_n(product.addend[row], product.n, product.c[row]);
    }
  }
}

// With AVX2 (Zen 3) the Highway product is the faster at every size. With AVX-512 (Zen 4) oneDNN is
// level or ahead, so there it takes the products that are large enough to repay its set-up.
bool PrefersOneDnn(const Product& product) {
  constexpr int64_t kLarge = 128;
  return std::min({product.m, product.n, product.k}) >= kLarge && !HighwayIsTuned();
}

void MultiplyOn(const Product& product, GemmEngine engine, float* scratch) {
  if (product.k == 0) {
    StoreAddend(product);
    return;
  }
  if (engine == GemmEngine::kOneDnn || (engine == GemmEngine::kFastest && PrefersOneDnn(product))) {
    const bool accumulate = product.addend.data != nullptr;
    if (accumulate) StoreAddend(product);
    if (OneDnnMultiply(product, accumulate)) return;
  }
  HighwayMultiply(product, scratch);
}

int64_t ScratchFloats(const GemmShape& shape) {
  return HighwayScratchFloats(shape.m, shape.n, shape.k, shape.transpose_a);
}

int64_t PartialFloats(const GemmShape& shape) { return RoundUp(shape.m * shape.n, kLineFloats); }

// `partials` has a row for each thread but the first, which works in c.
void MultiplyByDepth(ThreadPool& pool, const Product& product, GemmEngine engine, Matrix scratch,
                     Matrix partials) {
  const int threads = pool.threads();
  pool.Run([&](int worker) {
    Product part = product.Block({0, product.m}, {0, product.n},
                                 EvenPart(product.k, kLineFloats, threads, worker));
    if (worker > 0) {
      part.addend = {};
      part.c.data = partials[worker - 1];
    }
    MultiplyOn(part, engine, scratch[worker]);
  });
  pool.ParallelFor(product.m * product.n, kStreamGrain, [&](int64_t begin, int64_t end) {
    float* c = product.c.data + begin;
    for (int i = 0; i < threads - 1; ++i) Add(pool, end - begin, c, partials[i] + begin, c);
  });
}

}  // namespace

int64_t GemmWorkspaceBytes(const GemmShape& shape, int threads) {
  const int64_t partials = CutsDepth(shape, threads) ? threads - 1 : 0;
  return ((threads * ScratchFloats(shape)) + (partials * PartialFloats(shape))) * kFloatBytes;
}

void Gemm(ThreadPool& pool, const GemmShape& shape, const float* a, const float* b,
          GemmAddend addend, float* c, void* workspace, GemmEngine engine) {
  if (shape.batch == 0 || shape.m == 0 || shape.n == 0) return;
  const int64_t threads = pool.threads();
  const Matrix scratch{static_cast<float*>(workspace), ScratchFloats(shape)};
  if (CutsDepth(shape, threads)) {
    MultiplyByDepth(pool, ProductOf(shape, 0, a, b, addend, c), engine, scratch,
                    {scratch[threads], PartialFloats(shape)});
    return;
  }

  const Grid grid = GridFor(shape, threads);
  const int64_t blocks = grid.rows * grid.columns;
  const int64_t products_per_task = CeilDiv(kLeastWork, Work(shape));
  const int64_t tasks = CeilDiv(shape.batch, products_per_task) * blocks;
  pool.ForEachTask(tasks, [&](int worker, int64_t task) {
    const int64_t block = task % blocks;
    const Range rows = EvenPart(shape.m, 2, grid.rows, block / grid.columns);
    const Range columns = EvenPart(shape.n, kLineFloats, grid.columns, block % grid.columns);
    if (rows.size() == 0 || columns.size() == 0) return;
    const int64_t first = task / blocks * products_per_task;
    for (int64_t i = first; i < std::min(first + products_per_task, shape.batch); ++i) {
      MultiplyOn(ProductOf(shape, i, a, b, addend, c).Block(rows, columns, {0, shape.k}), engine,
                 scratch[worker]);
    }
  });
}

}  // namespace weft::runtime
