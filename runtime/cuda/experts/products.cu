// The grids are sized for the most rows that a round can have. Each block works out from the counts
// on the device which tile of which expert is its own, and leaves at once if there is none.
#include "runtime/cuda/experts/plain_tile.h"
#include "runtime/cuda/experts/products.h"
#include "runtime/cuda/experts/tensor_core_tile.h"

namespace weft::runtime::cuda::experts {
namespace {

template <typename Tile>
constexpr int TilesIn(int length) {
  return (length + Tile::kSize - 1) / Tile::kSize;
}

struct TilePlace {
  int row, column;
};

// Tiles are numbered down the columns of bands, so that the blocks that run together read few
// different panels, which then stay in the cache.
__device__ __forceinline__ TilePlace PlaceInBands(int tile, int rows, int columns) {
  constexpr int kBand = 8;
  const int first_row = tile / (kBand * columns) * kBand;
  const int height = rows - first_row < kBand ? rows - first_row : kBand;
  const int in_band = tile - first_row * columns;
  return {first_row + in_band % height, in_band / height};
}

// An expert's first row of tiles. Each expert gets one spare row for its last, incomplete tile, so
// this depends only on where the expert's own rows start.
template <typename Tile>
__device__ __forceinline__ int FirstTileRow(const Round& round, int expert) {
  return round.StartOf(expert) / Tile::kSize + expert;
}

template <typename Tile>
__device__ __forceinline__ int ExpertOfTileRow(const Round& round, int tile_row) {
  int low = 0;
  for (int high = round.experts; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (FirstTileRow<Tile>(round, middle) <= tile_row) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// Null stays null.
template <typename Void>
__device__ __forceinline__ Void* MatrixAt(Void* matrices, Element element, int64_t offset) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  if (matrices == nullptr) return nullptr;
  return static_cast<Byte*>(matrices) + offset * (element == Element::kF32 ? 4 : 2);
}

template <typename Tile>
constexpr int TileColumns(const RowProduct& p) {
  return TilesIn<Tile>(p.out) * (p.second_is == RowProduct::Second::kApart ? 2 : 1);
}

template <typename Tile, SumsOver kMatrixAxis>
__global__ void __launch_bounds__(Tile::kThreads, 2) MultiplyRows(Round round, RowProduct p) {
  if (round.rows() == 0) return;
  const int tile_rows = FirstTileRow<Tile>(round, round.experts);
  for (int i = blockIdx.x; i < tile_rows * TileColumns<Tile>(p); i += gridDim.x) {
    const TilePlace place = PlaceInBands(i, tile_rows, TileColumns<Tile>(p));
    const int expert = ExpertOfTileRow<Tile>(round, place.row);
    const int first =
        round.StartOf(expert) + (place.row - FirstTileRow<Tile>(round, expert)) * Tile::kSize;
    const int end = round.StartOf(expert + 1);
    if (first >= end) continue;
    const int column = place.column % TilesIn<Tile>(p.out) * Tile::kSize;
    const int own_term = place.column / TilesIn<Tile>(p.out);
    const int last_term = p.second_is == RowProduct::Second::kAddedToFirst ? 1 : own_term;

    Tile tile;
#pragma unroll 1
    for (int t = own_term; t <= last_term; ++t) {
      const RowProduct::Term term = t == 0 ? p.first : p.second;
      const Rows matrix = {MatrixAt(term.matrices, p.element, int64_t{expert} * p.in * p.out)};
      tile.template AddProduct<SumsOver::kLanes, kMatrixAxis>(
          p.element, {term.rows, first, end, p.in},
          kMatrixAxis == SumsOver::kLanes ? Panel{matrix, column, p.out, p.in}
                                          : Panel{matrix, 0, p.in, p.out, column});
    }
    tile.Store({{{nullptr, p.result_index}, first, end, p.out, column},
                own_term == 0 ? p.first.result : p.second.result,
                p.element});
  }
}

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 2) SumOuterProducts(Round round, OuterProduct p) {
  const bool in_place = p.addend == p.result;
  if (in_place && round.rows() == 0) return;
  const int tile_rows = TilesIn<Tile>(p.height);
  const int tile_columns = TilesIn<Tile>(p.width);
  for (int i = blockIdx.x; i < round.experts * tile_rows * tile_columns; i += gridDim.x) {
    const int expert = i / (tile_rows * tile_columns);
    const int first = round.StartOf(expert);
    const int end = round.StartOf(expert + 1);
    if (in_place && first == end) continue;
    const TilePlace place = PlaceInBands(i % (tile_rows * tile_columns), tile_rows, tile_columns);
    const int row = place.row * Tile::kSize;
    const int column = place.column * Tile::kSize;

    Tile tile;
    tile.template AddProduct<SumsOver::kVectors, SumsOver::kVectors>(
        p.element, {p.left, first, end, p.height, row}, {p.right, first, end, p.width, column});
    const int64_t offset = int64_t{expert} * p.height * p.width;
    tile.Store({{{MatrixAt(p.addend, p.result_element, offset)}, row, p.height, p.width, column},
                MatrixAt(p.result, p.result_element, offset),
                p.result_element});
  }
}

template <typename Tile, typename Product>
cudaError_t LaunchOnTiles(void (*kernel)(Round, Product), int64_t tiles, cudaStream_t stream,
                          const Round& round, const Product& product) {
  constexpr size_t kSharedBytes = sizeof(typename Tile::Shared);
  static_assert(kSharedBytes <= 80 << 10, "two blocks must fit in an A100's shared memory");
  if (tiles == 0) return cudaSuccess;
  if (tiles > INT32_MAX / 16) return cudaErrorInvalidConfiguration;
  return Launch(kernel, {round.GridFor(tiles), dim3(Tile::kThreads), kSharedBytes}, stream, round,
                product);
}

template <typename Tile>
cudaError_t LaunchOn(cudaStream_t stream, const Round& round, const RowProduct& p) {
  const int64_t tile_rows = round.capacity / Tile::kSize + round.experts;
  return LaunchOnTiles<Tile>(
      p.transposed ? MultiplyRows<Tile, SumsOver::kLanes> : MultiplyRows<Tile, SumsOver::kVectors>,
      tile_rows * TileColumns<Tile>(p), stream, round, p);
}

template <typename Tile>
cudaError_t LaunchOn(cudaStream_t stream, const Round& round, const OuterProduct& p) {
  const int64_t tiles = int64_t{round.experts} * TilesIn<Tile>(p.height) * TilesIn<Tile>(p.width);
  return LaunchOnTiles<Tile>(SumOuterProducts<Tile>, tiles, stream, round, p);
}

}  // namespace

cudaError_t LaunchRowProduct(cudaStream_t stream, const Round& round, const RowProduct& product) {
  return product.tensor_cores ? LaunchOn<TensorCoreTile>(stream, round, product)
                              : LaunchOn<PlainTile>(stream, round, product);
}

cudaError_t LaunchOuterProduct(cudaStream_t stream, const Round& round,
                               const OuterProduct& product) {
  return product.tensor_cores ? LaunchOn<TensorCoreTile>(stream, round, product)
                              : LaunchOn<PlainTile>(stream, round, product);
}

}  // namespace weft::runtime::cuda::experts
