#include "runtime/cpu/math/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "runtime/cpu/math/attention_plan.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"
#include "runtime/cpu/math/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/attention.cc"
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
        scores(cutter.Take(shape.keys, kPanel)),
        rows(cutter.Take(kPanel, RoundUp(shape.head_dim, kPanel))),
        panel(cutter.Take(shape.head_dim, kPanel)) {}

  ScratchCutter cutter;
  Matrix k;
  Matrix v;
  Matrix scores;
  Matrix rows;   // q, and later out.
  Matrix panel;  // The same, transposed.
};

// Turns each column of scores [keys, kPanel] into exp(score - max).
HWY_INLINE void Exponentiate(int64_t keys, Matrix scores, float* maxima, float* sums) {
  Floats left_max = Splat(-kInfinity);
  Floats right_max = left_max;
  for (int64_t key = 0; key < keys; ++key) {
    left_max = hn::Max(left_max, Load(scores[key]));
    right_max = hn::Max(right_max, Load(scores[key] + kLanes));
  }
  Floats left_sum = Zeros();
  Floats right_sum = Zeros();
  for (int64_t key = 0; key < keys; ++key) {
    const Floats left = ExpNoOverflow(hn::Sub(Load(scores[key]), left_max));
    const Floats right = ExpNoOverflow(hn::Sub(Load(scores[key] + kLanes), right_max));
    Store(left, scores[key]);
    Store(right, scores[key] + kLanes);
    left_sum = hn::Add(left_sum, left);
    right_sum = hn::Add(right_sum, right);
  }
  Store(left_max, maxima);
  Store(right_max, maxima + kLanes);
  Store(left_sum, sums);
  Store(right_sum, sums + kLanes);
}

void AttendPanel(const QueryPanel& queries, const QueryPanel& next, int64_t head_dim,
                 const AttentionInputs& inputs, ConstMatrix k, ConstMatrix v,
                 const Scratch& scratch, float* out, float* lse) {
  UpcomingRows upcoming(head_dim);
  queries.Announce(out, upcoming);
  next.Announce(inputs.q, upcoming);
  const Range keys = queries.keys();
  queries.Gather(inputs.q, inputs.scale, scratch.rows);
  TransposeToPanel(scratch.rows, kPanel, head_dim, scratch.panel.data);
  MultiplyPanel<false>(keys.size(), head_dim, k.From(keys.begin, 0), scratch.panel,
                       /*accumulate=*/false, scratch.scores, upcoming);
  queries.Mask(keys, scratch.scores);
  float maxima[kPanel];
  float sums[kPanel];
  Exponentiate(keys.size(), scratch.scores, maxima, sums);
  if (queries.drops()) queries.Drop(keys, scratch.scores);

  for (int64_t first = 0; first < keys.size(); first += kKeyChunk) {
    MultiplyPanel<true>(head_dim, std::min(kKeyChunk, keys.size() - first),
                        v.From(keys.begin + first, 0), scratch.scores.From(first, 0),
                        /*accumulate=*/first > 0, scratch.panel, upcoming);
  }
  float reciprocals[kPanel];
  for (int64_t i = 0; i < kPanel; ++i) reciprocals[i] = 1 / sums[i];
  queries.Scatter(scratch.panel, reciprocals, scratch.rows, out);
  for (int64_t i = 0; i < queries.size(); ++i) {
    lse[queries.row(i)] = queries.SeesKeys(i) ? maxima[i] + std::log(sums[i]) : -kInfinity;
  }
}

// Does panels `share`, `share + shares` and so on of one head.
void AttendHead(const AttentionShape& shape, const AttentionInputs& inputs, int64_t head,
                int64_t share, int64_t shares, float* out, float* lse, float* memory) {
  const Scratch scratch(shape, memory);
  const int64_t rows = shape.queries * shape.group;
  ConstMatrix k = KeysOfHead(shape, head, inputs.k);
  ConstMatrix v = KeysOfHead(shape, head, inputs.v);
  // Rows that lie a power of two apart evict each other from the cache. Copying them together pays
  // if they are read more than once.
  if (rows > shares * kPanel) {
    CopyRows(shape.keys, shape.head_dim, k, scratch.k);
    CopyRows(shape.keys, shape.head_dim, v, scratch.v);
    k = scratch.k;
    v = scratch.v;
  }
  ForEachPanel(shape, inputs, head, share, shares,
               [&](const QueryPanel& queries, const QueryPanel& next) WEFT_SIMD {
                 AttendPanel(queries, next, shape.head_dim, inputs, k, v, scratch, out, lse);
               });
}

int64_t ScratchFloats(const AttentionShape& shape) {
  return Scratch(shape, nullptr).cutter.floats();
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(AttendHead);
HWY_EXPORT(ScratchFloats);

int64_t AttentionWorkspaceBytes(const AttentionShape& shape, int threads) {
  return threads * HWY_DYNAMIC_DISPATCH(ScratchFloats)(shape) * kFloatBytes;
}

void Attention(ThreadPool& pool, const AttentionShape& shape, const AttentionInputs& inputs,
               float* out, float* lse, void* workspace) {
  const Matrix scratch{static_cast<float*>(workspace), HWY_DYNAMIC_DISPATCH(ScratchFloats)(shape)};
  const int64_t shares = TasksPerHead(shape, pool.threads());
  pool.ForEachTask(shape.batch * shape.key_heads * shares, [&](int worker, int64_t task) {
    HWY_DYNAMIC_DISPATCH(AttendHead)(shape, inputs, task / shares, task % shares, shares, out, lse,
                                     scratch[worker]);
  });
}

}  // namespace weft::runtime
#endif
