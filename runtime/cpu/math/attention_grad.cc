#include <algorithm>
#include <cstdint>

#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/attention_plan.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"
#include "runtime/cpu/math/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/attention_grad.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/attention-inl.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

struct Scratch {
  Scratch(const AttentionShape& shape, float* start)
      : cutter(start),
        k(cutter.Take(shape.keys, shape.head_dim)),
        v(cutter.Take(shape.keys, shape.head_dim)),
        dk(cutter.Take(shape.keys, RoundUp(shape.head_dim, kPanel))),
        dv(cutter.Take(shape.keys, dk.stride)),
        q(cutter.Take(kPanel, dk.stride)),
        d_out(cutter.Take(kPanel, dk.stride)),
        q_panel(cutter.Take(shape.head_dim, kPanel)),
        d_out_panel(cutter.Take(shape.head_dim, kPanel)),
        dq_panel(cutter.Take(shape.head_dim, kPanel)),
        scores(cutter.Take(kKeyChunk, kPanel)),
        d_scores(cutter.Take(kKeyChunk, kPanel)) {}

  ScratchCutter cutter;
  Matrix k;
  Matrix v;
  Matrix dk;
  Matrix dv;
  Matrix q;  // Scaled.
  Matrix d_out;
  Matrix q_panel;
  Matrix d_out_panel;
  Matrix dq_panel;
  Matrix scores;
  Matrix d_scores;
};

// Turns scores into probabilities p, and their gradient dp into that of the scores: p (dp - delta).
HWY_INLINE void SoftmaxGrad(int64_t keys, const float* lse, const float* delta, Matrix scores,
                            Matrix d_scores) {
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      const Floats p = ExpNoOverflow(hn::Sub(Load(scores[key] + lane), Load(lse + lane)));
      Store(p, scores[key] + lane);
      Store(hn::Mul(p, hn::Sub(Load(d_scores[key] + lane), Load(delta + lane))),
            d_scores[key] + lane);
    }
  }
}

// Adds a panel's part to scratch.dk and scratch.dv, and writes its rows of dq.
void PanelGrad(const QueryPanel& queries, const QueryPanel& next, int64_t head_dim,
               const AttentionInputs& inputs, const float* out, const float* lse,
               const float* d_out, const Scratch& scratch, float* dq) {
  UpcomingRows upcoming(head_dim);
  queries.Announce(dq, upcoming);
  for (const float* array : {inputs.q, d_out, out}) next.Announce(array, upcoming);
  queries.Gather(inputs.q, inputs.scale, scratch.q);
  queries.Gather(d_out, 1, scratch.d_out);
  TransposeToPanel(scratch.q, kPanel, head_dim, scratch.q_panel.data);
  TransposeToPanel(scratch.d_out, kPanel, head_dim, scratch.d_out_panel.data);
  float row_lse[kPanel] = {};
  float delta[kPanel] = {};  // The sum of p * dp, which is that of out * d_out.
  for (int64_t i = 0; i < kPanel; ++i) {
    if (!queries.SeesKeys(i)) continue;
    row_lse[i] = lse[queries.row(i)];
    const float* out_row = out + (queries.row(i) * head_dim);
    Floats sum = Zeros();
    ForEachChunk(0, head_dim, [&](auto chunk) WEFT_SIMD {
      sum = hn::MulAdd(chunk.Load(out_row), chunk.Load(scratch.d_out[i]), sum);
    });
    delta[i] = hn::ReduceSum(kFloats, sum);
  }

  const Range seen = queries.keys();
  for (int64_t first = seen.begin; first < seen.end; first += kKeyChunk) {
    const Range keys{first, std::min(first + kKeyChunk, seen.end)};
    const ConstMatrix k = scratch.k.From(first, 0);
    MultiplyPanel<false>(keys.size(), head_dim, k, scratch.q_panel, /*accumulate=*/false,
                         scratch.scores, upcoming);
    MultiplyPanel<false>(keys.size(), head_dim, scratch.v.From(first, 0), scratch.d_out_panel,
                         /*accumulate=*/false, scratch.d_scores, upcoming);
    queries.Mask(keys, scratch.scores);
    if (queries.drops()) queries.Drop(keys, scratch.d_scores);
    SoftmaxGrad(keys.size(), row_lse, delta, scratch.scores, scratch.d_scores);
    if (queries.drops()) queries.Drop(keys, scratch.scores);

    MultiplyPanel<true>(head_dim, keys.size(), k, scratch.d_scores,
                        /*accumulate=*/first > seen.begin, scratch.dq_panel, upcoming);
    for (int64_t column = 0; column < head_dim; column += kPanel) {
      MultiplyPanel<false>(keys.size(), queries.size(), scratch.d_scores, scratch.q.From(0, column),
                           /*accumulate=*/true, scratch.dk.From(first, column), upcoming);
      MultiplyPanel<false>(keys.size(), queries.size(), scratch.scores,
                           scratch.d_out.From(0, column), /*accumulate=*/true,
                           scratch.dv.From(first, column), upcoming);
    }
  }
  float scales[kPanel];
  std::fill_n(scales, kPanel, inputs.scale);
  queries.Scatter(scratch.dq_panel, scales, scratch.q, dq);
}

// Does panels `share`, `share + shares` and so on of one head, and leaves dk and dv in the scratch.
void HeadGrad(const AttentionShape& shape, const AttentionInputs& inputs, int64_t head,
              int64_t share, int64_t shares, const float* out, const float* lse, const float* d_out,
              float* dq, float* memory) {
  const Scratch scratch(shape, memory);
  CopyRows(shape.keys, shape.head_dim, KeysOfHead(shape, head, inputs.k), scratch.k);
  CopyRows(shape.keys, shape.head_dim, KeysOfHead(shape, head, inputs.v), scratch.v);
  for (const Matrix sums : {scratch.dk, scratch.dv})
    std::fill_n(sums.data, shape.keys * sums.stride, 0.0F);
  for (const Matrix padded : {scratch.q, scratch.d_out})
    std::fill_n(padded.data, kPanel * padded.stride, 0.0F);
  ForEachPanel(shape, inputs, head, share, shares,
               [&](const QueryPanel& queries, const QueryPanel& next) WEFT_SIMD {
                 PanelGrad(queries, next, shape.head_dim, inputs, out, lse, d_out, scratch, dq);
               });
}

// Writes a head's dk and dv: the sums of what `shares` tasks left in the rows of `memory`.
void StoreKeyGrads(const AttentionShape& shape, int64_t head, int64_t shares, Matrix memory,
                   float* dk, float* dv) {
  const auto store = [&](Matrix from, Matrix to) WEFT_SIMD {
    for (int64_t key = 0; key < shape.keys; ++key) {
      PrefetchRow(to[key + kRowsAhead], shape.head_dim);
      ForEachChunk(0, shape.head_dim, [&](auto chunk) WEFT_SIMD {
        Floats sum = chunk.Load(from[key]);
        for (int64_t share = 1; share < shares; ++share)
          sum = hn::Add(sum, chunk.Load(from[key] + (share * memory.stride)));
        chunk.Store(sum, to[key]);
      });
    }
  };
  const Scratch scratch(shape, memory.data);
  store(scratch.dk, KeysOfHead(shape, head, dk));
  store(scratch.dv, KeysOfHead(shape, head, dv));
}

int64_t GradScratchFloats(const AttentionShape& shape) {
  return Scratch(shape, nullptr).cutter.floats();
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(HeadGrad);
HWY_EXPORT(StoreKeyGrads);
HWY_EXPORT(GradScratchFloats);

int64_t AttentionGradWorkspaceBytes(const AttentionShape& shape, int threads) {
  return threads * HWY_DYNAMIC_DISPATCH(GradScratchFloats)(shape) * kFloatBytes;
}

void AttentionGrad(ThreadPool& pool, const AttentionShape& shape, const AttentionInputs& inputs,
                   const float* out, const float* lse, const float* d_out, float* dq, float* dk,
                   float* dv, void* workspace) {
  const Matrix scratch{static_cast<float*>(workspace),
                       HWY_DYNAMIC_DISPATCH(GradScratchFloats)(shape)};
  const int64_t heads = shape.batch * shape.key_heads;
  const int64_t shares = TasksPerHead(shape, pool.threads());
  const auto store = [&](int64_t head, int64_t first_scratch) {
    HWY_DYNAMIC_DISPATCH(StoreKeyGrads)(shape, head, shares, scratch.From(first_scratch, 0), dk,
                                        dv);
  };
  // Heads are shared only if there are no more tasks than threads, so then each has its own
  // scratch.
  pool.ForEachTask(heads * shares, [&](int worker, int64_t task) {
    HWY_DYNAMIC_DISPATCH(HeadGrad)(shape, inputs, task / shares, task % shares, shares, out, lse,
                                   d_out, dq, scratch[shares == 1 ? worker : task]);
    if (shares == 1) store(task, worker);
  });
  if (shares > 1)
    pool.ForEachTask(heads, [&](int /*worker*/, int64_t head) { store(head, head * shares); });
}

}  // namespace weft::runtime
#endif
