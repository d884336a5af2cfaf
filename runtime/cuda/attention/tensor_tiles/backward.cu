#include "runtime/cuda/attention/tensor_tiles/tile_walk.h"

namespace weft::runtime::cuda::tensor_tiles {
namespace {

// The most lanes of dk and dv that one block sums. A wider head takes more blocks along y.
constexpr int kMostKeyLanes = 128;

template <int kVectors, int kLanes>
struct RowTiles {
  __device__ __forceinline__ void FetchVectors(const AttentionProblem& p, const AttentionTensors& x,
                                               const Workspace& w, const Place& place, int first) {
    q.Fetch(x.q, place.Rows(p, p.q), first, w.packs_aligned);
    d_out.Fetch(x.d_out, place.Rows(p, p.out), first, w.packs_aligned);
  }

  Tile<kVectors, kLanes> q, d_out;
  Row rows[kVectors];
};

template <typename Own, typename Other>
struct BackwardTiles {
  Own own;
  Other others[2];
};
template <int kLanes, int kRows, int kKeys>
using QueryGradientTiles = BackwardTiles<RowTiles<kRows, kLanes>, KeyTiles<kKeys, kLanes>>;
template <int kLanes, int kKeys, int kRows>
using KeyGradientTiles = BackwardTiles<KeyTiles<kKeys, kLanes>, RowTiles<kRows, kLanes>>;

__device__ __forceinline__ Row* RowsOfHead(const AttentionProblem& p, const Workspace& w,
                                           const Place& place) {
  return w.rows + (place.sequence * p.key_heads + place.head) * w.padded_rows;
}

__device__ __forceinline__ float Dot(const BFloat16* a, const BFloat16* b, int lanes,
                                     bool packs_aligned) {
  float sum = 0;
  if (!packs_aligned) {
    for (int lane = 0; lane < lanes; ++lane) sum += ToFloat(a[lane]) * ToFloat(b[lane]);
    return sum;
  }
#pragma unroll 4
  for (int lane = 0; lane < lanes; lane += kPack) {
    float left[kPack], right[kPack];
    LoadPack(a + lane, left);
    LoadPack(b + lane, right);
#pragma unroll
    for (int i = 0; i < kPack; ++i) sum += left[i] * right[i];
  }
  return sum;
}

__device__ __forceinline__ Row BackwardRow(const AttentionProblem& p, const AttentionTensors& x,
                                           const Workspace& w, const Place& place, int index) {
  Row row = RowOf(p, x, place, index);
  const Head out = place.Rows(p, p.out);
  if (index >= out.count) return row;
  row.lse = FiniteOrZero(x.lse[place.Statistics(p).Offset(index)]);
  row.mean =
      Dot(static_cast<const BFloat16*>(x.out) + out.Offset(index),
          static_cast<const BFloat16*>(x.d_out) + out.Offset(index), out.width, w.packs_aligned);
  return row;
}

// Applies Scoring::Differentiate to a whole tile, with a faster path for scores that have no bias
// or soft cap.
template <Owns kOwns, typename Scores, typename CellAt>
__device__ __forceinline__ void Differentiate(const Scoring& scoring, float scale, bool masked,
                                              CellAt cell, Scores& dots, Scores& gradients) {
  if (!scoring.plain()) {
    return Scores::ForEach([&](int i, int j) {
      scoring.Differentiate(cell(i, j), kOwns == Owns::kRows, dots(i, j), gradients(i, j));
    });
  }
  if (masked) Scores::ForEach([&](int i, int j) { dots(i, j) = cell(i, j).Masked(dots(i, j)); });
  Scores::ForEach([&](int i, int j) {
    dots(i, j) = Exp2(dots(i, j) * (scale * kLog2E) - cell(i, j).row.lse * kLog2E);
  });
  if (!scoring.dropout().active()) {
    return Scores::ForEach([&](int i, int j) {
      gradients(i, j) = dots(i, j) * (gradients(i, j) - cell(i, j).row.mean);
    });
  }
  Scores::ForEach([&](int i, int j) {
    const float kept = scoring.dropout().Factor(cell(i, j));
    gradients(i, j) = dots(i, j) * (gradients(i, j) * kept - cell(i, j).row.mean);
    dots(i, j) *= kept;
  });
}

template <int kLanes, int kRows, int kKeys>
__global__ void __launch_bounds__(kThreads)
    QueryGradients(AttentionProblem p, AttentionTensors x, Workspace w) {
  auto& shared = *DynamicShared<QueryGradientTiles<kLanes, kRows, kKeys>>();
  auto& own = shared.own;
  const Place place(p);
  const Scoring scoring(p, x, place);
  const int first_row = (place.tiles - 1 - place.tile) * kRows;
  own.FetchVectors(p, x, w, place, first_row);
  if (threadIdx.x < kRows) {
    const int row = first_row + threadIdx.x;
    RowsOfHead(p, w, place)[row] = own.rows[threadIdx.x] = BackwardRow(p, x, w, place, row);
  }

  Fragment<kRows, kLanes> dq;
  const auto fetch = [&](int first, auto& keys) { keys.Fetch(p, x, w, place, first); };
  const auto visit = [&](const Step& step, auto& keys) {
    Fragment<kRows, kKeys> dots = Dots(own.q, keys.k);
    Fragment<kRows, kKeys> gradients = Dots(own.d_out, keys.v);
    const auto cell = [&](int i, int j) -> Cell {
      const int row = dots.RowOf(i), key = dots.ColumnOf(j);
      return {own.rows[row], first_row + row, step.first + key, keys.positions[key]};
    };
    Differentiate<Owns::kRows>(scoring, p.scale, step.masked, cell, dots, gradients);
    AddWeighted(gradients, keys.k, 0, dq);
  };
  TileWalk<Owns::kRows, kRows, kKeys>(w, place, first_row).Run(shared.others, fetch, visit);
  if (x.dq == nullptr) return;
  own.q.Store(dq, p.scale, x.dq, place.Rows(p, p.dq), first_row, 0, w.packs_aligned);
}

// Computes dk and dv. Its tiles of scores are transposed, with a row for each key.
template <int kLanes, int kKeys, int kRows>
__global__ void __launch_bounds__(kThreads)
    KeyGradients(AttentionProblem p, AttentionTensors x, Workspace w) {
  constexpr int kColumns = kLanes < kMostKeyLanes ? kLanes : kMostKeyLanes;
  auto& shared = *DynamicShared<KeyGradientTiles<kLanes, kKeys, kRows>>();
  auto& own = shared.own;
  const Place place(p);
  const Scoring scoring(p, x, place);
  const int first_key = place.tile * kKeys;
  const int first_lane = kColumns < kLanes ? blockIdx.y * kColumns : 0;
  own.Fetch(p, x, w, place, first_key);

  Fragment<kKeys, kColumns> dk, dv;
  const auto fetch = [&](int first, auto& rows) {
    rows.FetchVectors(p, x, w, place, first);
    FetchList(RowsOfHead(p, w, place) + first, rows.rows);
  };
  const auto visit = [&](const Step& step, auto& rows) {
    Fragment<kKeys, kRows> dots = Dots(own.k, rows.q);
    Fragment<kKeys, kRows> gradients = Dots(own.v, rows.d_out);
    const auto cell = [&](int i, int j) -> Cell {
      const int key = dots.RowOf(i), row = dots.ColumnOf(j);
      return {rows.rows[row], step.first + row, first_key + key, own.positions[key]};
    };
    Differentiate<Owns::kKeys>(scoring, p.scale, step.masked, cell, dots, gradients);
    AddWeighted(dots, rows.d_out, first_lane, dv);
    AddWeighted(gradients, rows.q, first_lane, dk);
  };
  TileWalk<Owns::kKeys, kKeys, kRows>(w, place, first_key).Run(shared.others, fetch, visit);
  own.k.Store(dk, p.scale, x.dk, place.Keys(p, p.dk), first_key, first_lane, w.packs_aligned);
  own.v.Store(dv, 1, x.dv, place.Keys(p, p.dv), first_key, first_lane, w.packs_aligned);
}

// A block of QueryGradients owns kRows rows, and takes kKeysOfStep keys at a time. A block of
// KeyGradients owns kKeys keys, and takes kRowsOfStep rows at a time.
template <int kLanes, int kRows, int kKeysOfStep, int kKeys, int kRowsOfStep>
cudaError_t LaunchGradients(cudaStream_t stream, const AttentionProblem& p,
                            const AttentionTensors& x, const Workspace& w) {
  static_assert(kRows % kRowsOfStep == 0,
                "the first kernel writes every Row that the second reads");
  const cudaError_t error = LaunchOnTiles<QueryGradientTiles<kLanes, kRows, kKeysOfStep>, kRows>(
      QueryGradients<kLanes, kRows, kKeysOfStep>, p.queries * p.group, 1, stream, p, x, w);
  if (error != cudaSuccess || x.dq == nullptr) return error;
  return LaunchOnTiles<KeyGradientTiles<kLanes, kKeys, kRowsOfStep>, kKeys>(
      KeyGradients<kLanes, kKeys, kRowsOfStep>, p.keys, Max(kLanes / kMostKeyLanes, 1), stream, p,
      x, w);
}

}  // namespace

cudaError_t LaunchBackward(cudaStream_t stream, const AttentionProblem& p,
                           const AttentionTensors& x, const Workspace& w) {
  if (p.head_dim <= 64) return LaunchGradients<64, 128, 32, 64, 64>(stream, p, x, w);
  if (p.head_dim <= 128) return LaunchGradients<128, 64, 32, 64, 32>(stream, p, x, w);
  if (p.head_dim <= 256) return LaunchGradients<256, 64, 16, 64, 16>(stream, p, x, w);
  return cudaErrorInvalidValue;
}

}  // namespace weft::runtime::cuda::tensor_tiles
