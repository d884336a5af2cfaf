#include "runtime/cuda/general/merge_sort.cuh"
#include "runtime/cuda/layers/embedding.h"
#include "runtime/cuda/layers/tile.cuh"

namespace weft::runtime::cuda {
namespace {

constexpr int kThreads = 256;

template <int N>
using LookupTile = Tile<N, 3>;

template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    EmbeddingKernel(EmbeddingShape shape, const T* __restrict__ table,
                    const int32_t* __restrict__ ids, T* __restrict__ y) {
  const int64_t width = shape.width;
  for (int64_t token = blockIdx.x; token < shape.tokens; token += gridDim.x) {
    const int64_t row = ids[token] - shape.first_row;
    for (int64_t at = 0; at < width; at += LookupTile<N>::Span()) {
      LookupTile<N> tile = {};
      if (row >= 0 && row < shape.table_rows) tile.Load(table + (row * width) + at, width - at);
      tile.Store(y + (token * width) + at, width - at);
    }
  }
}

// For rows that would leave most of a warp idle, such as the single numbers of a table of one axis.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    NarrowEmbeddingKernel(EmbeddingShape shape, const T* __restrict__ table,
                          const int32_t* __restrict__ ids, T* __restrict__ y) {
  for (int64_t token = GridThread(); token < shape.tokens; token += GridThreads()) {
    const int64_t row = ids[token] - shape.first_row;
    const bool held = row >= 0 && row < shape.table_rows;
    for (int64_t i = 0; i < shape.width; ++i)
      y[(token * shape.width) + i] = held ? table[(row * shape.width) + i] : T{};
  }
}

// The gradient sorts the tokens by row, and then gives each row of the table to one block. So that
// a frequent token does not keep that block busy for long, other blocks first sum each chunk of the
// sorted list that lies within one row.
constexpr int kChunkTokens = EmbeddingGradWorkspace::kChunkTokens;

// Tokens of rows that are not held go after the last row.
__global__ void MakeKeysKernel(EmbeddingShape shape, const int32_t* ids, SortKey* keys) {
  for (int64_t token = GridThread(); token < shape.tokens; token += GridThreads()) {
    const int64_t row = ids[token] - shape.first_row;
    keys[token] = MakeSortKey(row < 0 ? shape.table_rows : Smaller(row, shape.table_rows), token);
  }
}

__global__ void FindRowStartsKernel(EmbeddingShape shape, const SortKey* sorted,
                                    int64_t* row_starts) {
  for (int64_t row = GridThread(); row <= shape.table_rows; row += GridThreads()) {
    row_starts[row] = CountBelow(sorted, shape.tokens, MakeSortKey(row, 0));
  }
}

// Adds to `sum` the `count` elements at `address_of(i)`, for each i from `begin` up to `end`.
template <int N, typename AddressOf>
__device__ __forceinline__ void AddRows(Tile<N, 1>& sum, int64_t count, int64_t begin, int64_t end,
                                        AddressOf address_of) {
#pragma unroll 4
  for (int64_t i = begin; i < end; ++i) {
    Tile<N, 1> term;
    term.Load(address_of(i), count);
    sum.ForEach([&](int lane) { sum[lane] += term[lane]; });
  }
}

template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SumChunksKernel(EmbeddingShape shape, const T* dy, const SortKey* sorted, float* chunk_sums) {
  const int64_t width = shape.width;
  for (int64_t chunk = blockIdx.x; chunk < shape.tokens / kChunkTokens; chunk += gridDim.x) {
    const SortKey* keys = sorted + (chunk * kChunkTokens);
    const int64_t row = OrderOf(keys[0]);
    if (row == shape.table_rows || row != OrderOf(keys[kChunkTokens - 1])) continue;
    for (int64_t at = 0; at < width; at += Tile<N, 1>::Span()) {
      Tile<N, 1> sum = {};
      AddRows(sum, width - at, 0, kChunkTokens,
              [&](int64_t i) { return dy + (PositionOf(keys[i]) * width) + at; });
      sum.Store(chunk_sums + (chunk * width) + at, width - at);
    }
  }
}

template <typename T, typename Out, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SumRowsKernel(EmbeddingShape shape, const T* dy, const SortKey* sorted,
                  const int64_t* row_starts, const float* chunk_sums, const Out* addend,
                  Out* d_table) {
  const int64_t width = shape.width;
  for (int64_t row = blockIdx.x; row < shape.table_rows; row += gridDim.x) {
    const int64_t begin = row_starts[row];
    const int64_t end = row_starts[row + 1];
    if (begin == end && addend == d_table) continue;
    const int64_t first_chunk = DivideUp(begin, kChunkTokens);
    const int64_t end_chunk = end / kChunkTokens;
    for (int64_t at = 0; at < width; at += Tile<N, 1>::Span()) {
      const int64_t count = width - at;
      const auto token = [&](int64_t i) { return dy + (PositionOf(sorted[i]) * width) + at; };
      const auto chunk = [&](int64_t i) { return chunk_sums + (i * width) + at; };
      Tile<N, 1> sum = {};
      if (addend != nullptr) sum.Load(addend + (row * width) + at, count);
      int64_t rest = begin;
      if (first_chunk < end_chunk) {
        AddRows(sum, count, begin, first_chunk * kChunkTokens, token);
        AddRows(sum, count, first_chunk, end_chunk, chunk);
        rest = end_chunk * kChunkTokens;
      }
      AddRows(sum, count, rest, end, token);
      sum.Store(d_table + (row * width) + at, count);
    }
  }
}

LaunchShape ThreadPerItem(int64_t items) {
  return {dim3(BlocksFor(items, kThreads)), dim3(kThreads)};
}

// `keys` has room for two lists, and is left pointing at the sorted one.
cudaError_t SortTokens(cudaStream_t stream, const EmbeddingShape& shape, const int32_t* ids,
                       SortKey*& keys, int64_t* row_starts) {
  cudaError_t error = Launch(MakeKeysKernel, ThreadPerItem(shape.tokens), stream, shape, ids, keys);
  if (error == cudaSuccess) error = SortLists(stream, 1, shape.tokens, keys);
  if (error != cudaSuccess) return error;
  return Launch(FindRowStartsKernel, ThreadPerItem(shape.table_rows + 1), stream, shape, keys,
                row_starts);
}

}  // namespace

cudaError_t LaunchEmbedding(cudaStream_t stream, const EmbeddingShape& shape, const void* table,
                            const int32_t* ids, void* y) {
  if (shape.width <= 4) {
    return WithFloatType(shape.element, [&]<typename T>() {
      return Launch(NarrowEmbeddingKernel<T>, ThreadPerItem(shape.tokens), stream, shape,
                    static_cast<const T*>(table), ids, static_cast<T*>(y));
    });
  }
  return WithLanes(shape.element, shape.width, [&]<typename T, int N>() {
    const dim3 block(LookupTile<N>::ThreadsFor(shape.width, kThreads));
    return Launch(EmbeddingKernel<T, N>, {GridOfRows(shape.tokens), block}, stream, shape,
                  static_cast<const T*>(table), ids, static_cast<T*>(y));
  });
}

cudaError_t LaunchEmbeddingGrad(cudaStream_t stream, const EmbeddingShape& shape, const void* dy,
                                const int32_t* ids, bool wide, const void* addend, void* d_table,
                                void* workspace) {
  // A key has 32 bits for the row and 32 for the token.
  if (shape.tokens > UINT32_MAX || shape.table_rows > UINT32_MAX) return cudaErrorInvalidValue;
  const EmbeddingGradWorkspace offsets(shape);
  char* const base = static_cast<char*>(workspace);
  auto* chunk_sums = reinterpret_cast<float*>(base + offsets.chunk_sums);
  auto* keys = reinterpret_cast<SortKey*>(base + offsets.keys);
  auto* row_starts = reinterpret_cast<int64_t*>(base + offsets.row_starts);
  const cudaError_t sorting = SortTokens(stream, shape, ids, keys, row_starts);
  if (sorting != cudaSuccess) return sorting;

  return WithLanes(shape.element, shape.width, [&]<typename T, int N>() {
    const dim3 block(Tile<N, 1>::ThreadsFor(shape.width, kThreads));
    const T* terms = static_cast<const T*>(dy);
    const cudaError_t error =
        Launch(SumChunksKernel<T, N>, {dim3(BlocksFor(shape.tokens, kChunkTokens)), block}, stream,
               shape, terms, keys, chunk_sums);
    if (error != cudaSuccess) return error;
    const LaunchShape by_row = {GridOfRows(shape.table_rows), block};
    if (wide) {
      return Launch(SumRowsKernel<T, float, N>, by_row, stream, shape, terms, keys, row_starts,
                    chunk_sums, static_cast<const float*>(addend), static_cast<float*>(d_table));
    }
    return Launch(SumRowsKernel<T, T, N>, by_row, stream, shape, terms, keys, row_starts,
                  chunk_sums, static_cast<const T*>(addend), static_cast<T*>(d_table));
  });
}

}  // namespace weft::runtime::cuda
