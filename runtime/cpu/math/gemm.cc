#include "runtime/cpu/math/gemm.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>

#include "runtime/cpu/math/gemm_engines.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"
#include "runtime/cpu/math/tile.h"

namespace weft {
namespace {

// Multiply-adds that take about as long as handing them to another thread.
constexpr int64_t kLeastWork = 1 << 17;

// How each c of the batch is cut into blocks, one per task. k is never cut, so no sums are merged.
struct Grid {
  int64_t rows = 1;
  int64_t columns = 1;
};

// The grid of `blocks` blocks whose largest costs least.
Grid ChooseGrid(const GemmShape& shape, int64_t blocks) {
  // Packing a float costs about as much as 12 multiply-adds. An `a` that is not transposed is not
  // packed, and its rows are likely in the cache of the thread that gets them if m is cut.
  constexpr int64_t kPackCost = 12;
  const int64_t row_cost = shape.transpose_a ? kPackCost : kPackCost / 2;
  Grid best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t rows = blocks; rows > 0; --rows) {
    if (blocks % rows != 0) continue;
    const int64_t m = EvenPart(shape.m, 2, rows, 0).size();
    const int64_t n = EvenPart(shape.n, kLineFloats, blocks / rows, 0).size();
    if (const int64_t cost = (m * n) + (m * row_cost) + (n * kPackCost); cost < least) {
      least = cost;
      best = {.rows = rows, .columns = blocks / rows};
    }
  }
  return best;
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

Product BlockOf(Product product, Range rows, Range columns) {
  product.m = rows.size();
  product.n = columns.size();
  product.a = product.transpose_a ? product.a.From(0, rows.begin) : product.a.From(rows.begin, 0);
  product.b =
      product.transpose_b ? product.b.From(columns.begin, 0) : product.b.From(0, columns.begin);
  product.addend = product.addend.From(rows.begin, columns.begin);
  product.c = product.c.From(rows.begin, columns.begin);
  return product;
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

bool OneDnnIsFaster(const Product& product) {
  constexpr int64_t kLarge = 128;
  return std::min({product.m, product.n, product.k}) >= kLarge && !HighwayIsTuned();
}

void MultiplyOn(const Product& product, GemmEngine engine, float* scratch) {
  if (product.k == 0) {
    StoreAddend(product);
    return;
  }
  if (engine == GemmEngine::kOneDnn ||
      (engine == GemmEngine::kFastest && OneDnnIsFaster(product))) {
    const bool accumulate = product.addend.data != nullptr;
    if (accumulate) StoreAddend(product);
    if (OneDnnMultiply(product, accumulate)) return;
  }
  HighwayMultiply(product, scratch);
}

int64_t ScratchFloats(const GemmShape& shape) {
  return HighwayScratchFloats(shape.m, shape.n, shape.k, shape.transpose_a);
}

}  // namespace

int64_t GemmWorkspaceBytes(const GemmShape& shape, int threads) {
  return threads * ScratchFloats(shape) * kFloatBytes;
}

void Gemm(ThreadPool& pool, const GemmShape& shape, const float* a, const float* b,
          GemmAddend addend, float* c, void* workspace, GemmEngine engine) {
  if (shape.batch == 0 || shape.m == 0 || shape.n == 0) return;

  // With few rows the time goes into reading b, as if there were 8.
  const int64_t work = std::max<int64_t>(shape.m, 8) * shape.n * std::max<int64_t>(shape.k, 1);
  const int64_t threads = pool.threads();
  const int64_t blocks_to_balance =
      shape.batch >= 4 * threads ? 1 : threads / std::gcd(threads, shape.batch);
  const int64_t blocks = std::clamp<int64_t>(work / kLeastWork, 1, blocks_to_balance);
  const Grid grid = ChooseGrid(shape, blocks);
  const int64_t products_per_task = CeilDiv(kLeastWork, work);
  const int64_t scratch_floats = ScratchFloats(shape);

  const int64_t tasks = CeilDiv(shape.batch, products_per_task) * blocks;
  pool.ForEachTask(tasks, [&](int worker, int64_t task) {
    const int64_t block = task % blocks;
    const Range rows = EvenPart(shape.m, 2, grid.rows, block / grid.columns);
    const Range columns = EvenPart(shape.n, kLineFloats, grid.columns, block % grid.columns);
    if (rows.size() == 0 || columns.size() == 0) return;
    const int64_t first = task / blocks * products_per_task;
    for (int64_t i = first; i < std::min(first + products_per_task, shape.batch); ++i) {
      MultiplyOn(BlockOf(ProductOf(shape, i, a, b, addend, c), rows, columns), engine,
                 static_cast<float*>(workspace) + (worker * scratch_floats));
    }
  });
}

}  // namespace weft
