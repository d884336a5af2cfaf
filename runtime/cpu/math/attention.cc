#include "runtime/cpu/math/attention.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "runtime/cpu/math/attention_plan.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/prefetcher.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/attention.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/attention-inl.h"
#include "runtime/cpu/math/functions-inl.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

// What a panel of rows keeps from one stripe of keys to the next.
struct PanelScratch {
  PanelScratch(const Microkernel& kernel, int64_t head_dim, float* start)
      : cutter(kernel, start),
        q_transposed(cutter.TakePanels(kPanel, head_dim)),
        out_transposed(cutter.TakeSums(head_dim, kPanel)) {}

  ScratchCutter cutter;
  float* q_transposed;
  Matrix out_transposed;
};

struct Scratch {
  Scratch(const Microkernel& kernel, const AttentionShape& shape, float* start)
      : blocking(kernel, shape, /*arrays=*/2),  // k and v_transposed.
        cutter(kernel, start),
        k(cutter.TakeRows(shape.keys, shape.head_dim)),
        v_transposed(cutter.TakeRows(shape.head_dim, shape.keys)),
        rows(cutter.TakeSums(kPanel, shape.head_dim)),
        scores(cutter.TakeSums(std::min(shape.keys, blocking.stripe_keys), kPanel)),
        dropout(cutter.TakeSums(kKeyChunk, kPanel)),
        weights(cutter.TakePanels(kPanel, kKeyChunk)),
        band(cutter.Take(blocking.band_panels,
                         PanelScratch(kernel, shape.head_dim, nullptr).cutter.floats())) {}

  Blocking blocking;
  ScratchCutter cutter;
  Matrix k;
  Matrix v_transposed;
  Matrix rows;  // Of q, and later of out.
  Matrix scores;
  Matrix dropout;
  float* weights;
  Matrix band;  // Each row is a PanelScratch.
};

// Each row's largest score so far, and its sum of exp(score - max).
struct RowStatistics {
  float maxima[kPanel];
  float sums[kPanel];
  bool has_keys;  // Whether any key has been added. Until then out_transposed is not set.
};

// Turns the dot products [keys.size(), kPanel] into scores, and raises the maxima to theirs.
HWY_INLINE void Score(const PanelMask& mask, Range keys, Matrix scores, float* maxima) {
  mask.Adjust(keys, scores);
  Floats left_max = Load(maxima);
  Floats right_max = Load(maxima + kLanes);
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    float* row = scores[key - keys.begin];
    const Floats left = mask.Scores(key, 0, Load(row));
    const Floats right = mask.Scores(key, kLanes, Load(row + kLanes));
    Store(left, row);
    Store(right, row + kLanes);
    left_max = hn::Max(left_max, left);
    right_max = hn::Max(right_max, right);
  }
  Store(left_max, maxima);
  Store(right_max, maxima + kLanes);
}

// Packs exp(score - max) for some keys into a panel, after dropout unless that is null.
template <bool kPairs>
HWY_INLINE void Exponentiate(int64_t keys, ConstMatrix scores, ConstMatrix dropout,
                             RowStatistics& statistics, Matrix panel) {
  const Floats maxima[] = {Load(statistics.maxima), Load(statistics.maxima + kLanes)};
  Floats sums[] = {Load(statistics.sums), Load(statistics.sums + kLanes)};
  const auto weight = [&](int64_t key, int64_t half) WEFT_SIMD {
    const int64_t lane = half * kLanes;
    const Floats exp = ExpNoOverflow(hn::Sub(Load(scores[key] + lane), maxima[half]));
    sums[half] = hn::Add(sums[half], exp);
    return dropout.data == nullptr ? exp : hn::Mul(exp, Load(dropout[key] + lane));
  };
  if constexpr (kPairs) {
    for (int64_t key = 0; key < keys; key += 2) {
      const Halves even = NarrowBoth(weight(key, 0), weight(key, 1));
      StoreAsPairs(even, NarrowBoth(weight(key + 1, 0), weight(key + 1, 1)), panel[key / 2]);
    }
  } else {
    for (int64_t key = 0; key < keys; ++key) {
      Store(weight(key, 0), panel[key]);
      Store(weight(key, 1), panel[key] + kLanes);
    }
  }
  Store(sums[0], statistics.sums);
  Store(sums[1], statistics.sums + kLanes);
}

// Makes the sums over earlier stripes, which were relative to `old_maxima`, relative to the new
// ones.
HWY_INLINE void Rescale(const float* old_maxima, RowStatistics& statistics, int64_t head_dim,
                        Matrix out_transposed) {
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    const Floats factor =
        ExpNoOverflow(hn::Sub(Load(old_maxima + lane), Load(statistics.maxima + lane)));
    const auto scale = [&](float* sums) WEFT_SIMD { Store(hn::Mul(Load(sums), factor), sums); };
    scale(statistics.sums + lane);
    for (int64_t i = 0; i < head_dim; ++i) scale(out_transposed[i] + lane);
  }
}

// Attention of one head's panels over its packed keys, as a visitor for WorkInBands.
class Attender {
 public:
  Attender(const Microkernel& kernel, int64_t head_dim, const void* q, ConstMatrix k,
           const Scratch& scratch, void* out, float* lse)
      : kernel_(kernel),
        head_dim_(head_dim),
        q_(q),
        k_(k),
        scratch_(scratch),
        out_(out),
        lse_(lse) {}

  void Start(int64_t slot, const QueryPanel& queries, const QueryPanel& next,
             Prefetcher& prefetcher) {
    queries.Prefetch(out_, prefetcher);
    next.Prefetch(q_, prefetcher);
    kernel_.pack_panels({queries.Gather(q_, scratch_.rows)}, kPanel, head_dim_,
                        ScratchOf(slot).q_transposed);
    statistics_[slot] = {};
    // Not -inf, so that a row that sees no key has a sum of 0.
    std::ranges::fill(statistics_[slot].maxima, std::numeric_limits<float>::lowest());
  }

  void Add(int64_t slot, const QueryPanel& queries, Range stripe, Prefetcher& prefetcher) {
    const PanelScratch panel = ScratchOf(slot);
    RowStatistics& statistics = statistics_[slot];
    const RowStatistics before = statistics;
    int64_t scored = 0;
    queries.mask().ForEachRun(stripe, kernel_.depth_grain, [&](Range keys) WEFT_SIMD {
      const Matrix scores = scratch_.scores.From(scored, 0);
      kernel_.multiply({.rows = keys.size(),
                        .columns = kPanel,
                        .depth = head_dim_,
                        .a = k_.From(keys.begin, 0),
                        .panels = panel.q_transposed,
                        .c = scores},
                       prefetcher);
      Score(queries.mask(), keys, scores, statistics.maxima);
      scored += keys.size();
    });
    if (scored == 0) return;
    if (statistics.has_keys) Rescale(before.maxima, statistics, head_dim_, panel.out_transposed);

    int64_t summed = 0;
    queries.mask().ForEachKeyChunk(stripe, kernel_.depth_grain, [&](Range keys) WEFT_SIMD {
      if (queries.drops()) queries.DrawDropout(keys, scratch_.dropout);
      WithPairs(kernel_, [&](auto pairs) WEFT_SIMD {
        Exponentiate<pairs()>(keys.size(), scratch_.scores.From(summed, 0),
                              queries.drops() ? scratch_.dropout : Matrix(), statistics,
                              {scratch_.weights, kPanel});
      });
      kernel_.multiply({.rows = head_dim_,
                        .columns = kPanel,
                        .depth = keys.size(),
                        .a = scratch_.v_transposed.From(0, kernel_.Words(keys.begin)),
                        .panels = scratch_.weights,
                        .addend = statistics.has_keys ? panel.out_transposed : Matrix(),
                        .c = panel.out_transposed},
                       prefetcher);
      statistics.has_keys = true;
      summed += keys.size();
    });
  }

  void Finish(int64_t slot, const QueryPanel& queries) const {
    const Matrix out_transposed = ScratchOf(slot).out_transposed;
    const RowStatistics& statistics = statistics_[slot];
    float log_sums[kPanel];
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      const Floats sums = Load(statistics.sums + lane);
      Store(hn::Add(Load(statistics.maxima + lane), Log(sums)), log_sums + lane);
      const auto sees_nothing = hn::Eq(sums, Zeros());
      const Floats reciprocal = hn::Div(Splat(1), sums);
      for (int64_t i = 0; i < head_dim_; ++i) {
        float* sum = out_transposed[i] + lane;
        Store(hn::IfThenZeroElse(sees_nothing, hn::Mul(Load(sum), reciprocal)), sum);
      }
    }
    queries.Scatter(kernel_, out_transposed, scratch_.rows, out_);
    for (int64_t i = 0; i < queries.size(); ++i) lse_[queries.row(i)] = log_sums[i];
  }

 private:
  PanelScratch ScratchOf(int64_t slot) const { return {kernel_, head_dim_, scratch_.band[slot]}; }

  const Microkernel& kernel_;
  int64_t head_dim_;
  const void* q_;
  ConstMatrix k_;
  const Scratch& scratch_;
  void* out_;
  float* lse_;
  RowStatistics statistics_[Blocking::kMostPanels] = {};
};

// Does panels `share`, `share + shares` and so on of one head.
void AttendHead(const Microkernel& kernel, const AttentionShape& shape,
                const AttentionInputs& inputs, int64_t head, int64_t share, int64_t shares,
                void* out, float* lse, float* memory) {
  const MicrokernelScope scope(kernel);
  const Scratch scratch(kernel, shape, memory);
  const Factor keys = {KeysOfHead(shape, head, inputs.k, kernel.dtype)};
  // Copying the keys together pays if they are read more than once, which in sampling they are not.
  std::optional<ConstMatrix> k;
  if (shape.queries * shape.group <= shares * kPanel && shape.keys % kernel.depth_grain == 0)
    k = kernel.InPlace(keys, shape.keys, shape.head_dim);
  if (!k) {
    kernel.pack_rows(keys, shape.keys, shape.head_dim, scratch.k);
    k = scratch.k;
  }
  kernel.pack_rows({KeysOfHead(shape, head, inputs.v, kernel.dtype), /*depth_first=*/true},
                   shape.head_dim, shape.keys, scratch.v_transposed);
  Attender attender(kernel, shape.head_dim, inputs.q, *k, scratch, out, lse);
  WorkInBands(shape, inputs, /*lse=*/nullptr, kernel.dtype, head, share, shares, scratch.blocking,
              attender);
}

int64_t ScratchFloats(const Microkernel& kernel, const AttentionShape& shape) {
  return Scratch(kernel, shape, nullptr).cutter.floats();
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(AttendHead);
HWY_EXPORT(ScratchFloats);

int64_t AttentionWorkspaceBytes(const Microkernel& kernel, const AttentionShape& shape,
                                int threads) {
  return threads * HWY_DYNAMIC_DISPATCH(ScratchFloats)(kernel, shape) * kFloatBytes;
}

void Attention(ThreadPool& pool, const Microkernel& kernel, const AttentionShape& shape,
               const AttentionInputs& inputs, void* out, float* lse, void* workspace) {
  const Matrix scratch{static_cast<float*>(workspace),
                       HWY_DYNAMIC_DISPATCH(ScratchFloats)(kernel, shape)};
  const int64_t shares = TasksPerHead(kernel, shape, pool.threads());
  pool.ForEachTask(shape.batch * shape.key_heads * shares, [&](int worker, int64_t task) {
    HWY_DYNAMIC_DISPATCH(AttendHead)(kernel, shape, inputs, task / shares, task % shares, shares,
                                     out, lse, scratch[worker]);
  });
}

}  // namespace weft::runtime
#endif
