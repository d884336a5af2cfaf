#include <algorithm>
#include <cstdint>

#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/attention_plan.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/prefetcher.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/attention_grad.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/attention-inl.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

// What a panel of rows keeps from one stripe of keys to the next.
struct PanelScratch {
  PanelScratch(const Microkernel& kernel, int64_t head_dim, float* start)
      : cutter(kernel, start),
        q(cutter.TakePanels(head_dim, kPanel)),
        q_transposed(cutter.TakePanels(kPanel, head_dim)),
        d_out(cutter.TakePanels(head_dim, kPanel)),
        d_out_transposed(cutter.TakePanels(kPanel, head_dim)),
        dq_transposed(cutter.TakeSums(head_dim, kPanel)) {}

  ScratchCutter cutter;
  float* q;
  float* q_transposed;
  float* d_out;
  float* d_out_transposed;
  Matrix dq_transposed;
};

struct Scratch {
  Scratch(const Microkernel& kernel, const AttentionShape& shape, float* start)
      : blocking(kernel, shape, /*arrays=*/5),  // k, k_transposed, v, dk and dv.
        cutter(kernel, start),
        k(cutter.TakeRows(shape.keys, shape.head_dim)),
        k_transposed(cutter.TakeRows(shape.head_dim, shape.keys)),
        v(cutter.TakeRows(shape.keys, shape.head_dim)),
        dk(cutter.TakeSums(shape.keys, shape.head_dim)),
        dv(cutter.TakeSums(shape.keys, shape.head_dim)),
        rows(cutter.TakeSums(kPanel, shape.head_dim)),
        scores(cutter.TakeSums(kKeyChunk, kPanel)),
        d_scores(cutter.TakeSums(kKeyChunk, kPanel)),
        d_scores_panel(kernel.pairs ? cutter.TakePanels(kPanel, kKeyChunk) : d_scores.data),
        dropout(cutter.TakeSums(kKeyChunk, kPanel)),
        slopes(cutter.TakeSums(kKeyChunk, kPanel)),
        band(cutter.Take(blocking.band_panels,
                         PanelScratch(kernel, shape.head_dim, nullptr).cutter.floats())) {}

  Blocking blocking;
  ScratchCutter cutter;
  Matrix k;
  Matrix k_transposed;
  Matrix v;
  Matrix dk;
  Matrix dv;
  Matrix rows;  // Of q, then of d_out, and at last of dq.
  Matrix scores;
  Matrix d_scores;
  float* d_scores_panel;
  Matrix dropout;
  Matrix slopes;  // Of the soft cap.
  Matrix band;    // Each row is a PanelScratch.
};

struct RowStatistics {
  float lse[kPanel];
  float delta[kPanel];  // The sum of p * dp, which is that of out * d_out.
};

RowStatistics StatisticsOf(const QueryPanel& queries, int64_t head_dim, DType dtype,
                           const AttentionGradArrays& arrays) {
  RowStatistics statistics = {};
  WithFloatType(dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t i = 0; i < kPanel; ++i) {
      if (!queries.mask().MaySeeKeys(i)) continue;
      const T* out = static_cast<const T*>(arrays.out) + (queries.row(i) * head_dim);
      const T* d_out = static_cast<const T*>(arrays.d_out) + (queries.row(i) * head_dim);
      Floats sum = Zeros();
      ForEachChunk(0, head_dim, [&](auto chunk) WEFT_SIMD {
        sum = hn::MulAdd(chunk.Load(out), chunk.Load(d_out), sum);
      });
      statistics.lse[i] = arrays.lse[queries.row(i)];
      statistics.delta[i] = hn::ReduceSum(kFloats, sum);
    }
  });
  return statistics;
}

// Leaves the keys' adjusted dot products in scratch.scores and their probabilities' gradient dp in
// scratch.d_scores, and fills scratch.dropout and scratch.slopes if they are needed.
HWY_INLINE void MultiplyByKeys(const Microkernel& kernel, const QueryPanel& queries, Range keys,
                               int64_t head_dim, const Scratch& scratch, const PanelScratch& panel,
                               Prefetcher& prefetcher) {
  const auto over_head_dim = [&](Matrix per_key, const float* per_query, Matrix c) WEFT_SIMD {
    kernel.multiply({.rows = keys.size(),
                     .columns = kPanel,
                     .depth = head_dim,
                     .a = per_key.From(keys.begin, 0),
                     .panels = per_query,
                     .c = c},
                    prefetcher);
  };
  over_head_dim(scratch.k, panel.q_transposed, scratch.scores);
  over_head_dim(scratch.v, panel.d_out_transposed, scratch.d_scores);
  queries.mask().Adjust(keys, scratch.scores, scratch.slopes);
  if (queries.drops()) queries.DrawDropout(keys, scratch.dropout);
}

// From what MultiplyByKeys left, makes the probabilities p and the dot products' gradient,
// scale * slope * p * (dp - delta), where null `slopes` are 1. Each is left in its place as packed
// rows, and the gradient is also packed as a panel.
template <bool kPairs>
HWY_INLINE void SoftmaxGrad(const QueryPanel& queries, Range keys, float scale, ConstMatrix slopes,
                            const RowStatistics& statistics, const Scratch& scratch) {
  const Matrix scores = scratch.scores;
  const Matrix d_scores = scratch.d_scores;
  const ConstMatrix dropout = queries.drops() ? scratch.dropout : Matrix();
  struct Results {
    Floats p;
    Floats gradient;
  };
  const auto compute = [&](int64_t i, int64_t lane) WEFT_SIMD {
    const Floats score = queries.mask().Scores(keys.begin + i, lane, Load(scores[i] + lane));
    const Floats p = ExpNoOverflow(hn::Sub(score, Load(statistics.lse + lane)));
    Floats used = p;
    Floats dp = Load(d_scores[i] + lane);
    if (dropout.data != nullptr) {
      used = hn::Mul(p, Load(dropout[i] + lane));
      dp = hn::Mul(dp, Load(dropout[i] + lane));
    }
    Floats factor = hn::Mul(p, Splat(scale));
    if (slopes.data != nullptr) factor = hn::Mul(factor, Load(slopes[i] + lane));
    return Results{used, hn::Mul(factor, hn::Sub(dp, Load(statistics.delta + lane)))};
  };
  if constexpr (kPairs) {
    const Matrix panel = {scratch.d_scores_panel, kPanel};
    const auto narrow_row = [&](int64_t i) WEFT_SIMD {
      const Results left = compute(i, 0);
      const Results right = compute(i, kLanes);
      const Halves gradients = NarrowBoth(left.gradient, right.gradient);
      StoreHalves(NarrowBoth(left.p, right.p), scores[i]);
      StoreHalves(gradients, d_scores[i]);
      return gradients;
    };
    for (int64_t pair = 0; pair < keys.size() / 2; ++pair) {
      const Halves even = narrow_row(2 * pair);
      StoreAsPairs(even, narrow_row((2 * pair) + 1), panel[pair]);
    }
  } else {
    for (int64_t i = 0; i < keys.size(); ++i) {
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        const Results results = compute(i, lane);
        Store(results.p, scores[i] + lane);
        Store(results.gradient, d_scores[i] + lane);
      }
    }
  }
}

// A visitor for WorkInBands. It adds each panel's part to scratch.dk and scratch.dv, and writes its
// rows of dq.
class Differentiator {
 public:
  Differentiator(const Microkernel& kernel, int64_t head_dim, const AttentionInputs& inputs,
                 const AttentionGradArrays& arrays, const Scratch& scratch)
      : kernel_(kernel), head_dim_(head_dim), inputs_(inputs), arrays_(arrays), scratch_(scratch) {}

  void Start(int64_t slot, const QueryPanel& queries, const QueryPanel& next,
             Prefetcher& prefetcher) {
    queries.Prefetch(arrays_.dq, prefetcher);
    for (const void* array : {inputs_.q, arrays_.d_out, arrays_.out})
      next.Prefetch(array, prefetcher);
    const auto pack_both_ways = [&](const void* array, float* panels, float* transposed) WEFT_SIMD {
      const ConstAnyMatrix rows = queries.Gather(array, scratch_.rows);
      kernel_.pack_panels({rows, /*depth_first=*/true}, head_dim_, kPanel, panels);
      kernel_.pack_panels({rows}, kPanel, head_dim_, transposed);
    };
    const PanelScratch panel = ScratchOf(slot);
    pack_both_ways(inputs_.q, panel.q, panel.q_transposed);
    pack_both_ways(arrays_.d_out, panel.d_out, panel.d_out_transposed);
    std::fill_n(panel.dq_transposed.data, head_dim_ * kPanel, 0.0F);
    statistics_[slot] = StatisticsOf(queries, head_dim_, kernel_.dtype, arrays_);
  }

  void Add(int64_t slot, const QueryPanel& queries, Range stripe, Prefetcher& prefetcher) const {
    const PanelScratch panel = ScratchOf(slot);
    const ConstMatrix slopes = inputs_.soft_cap > 0 ? scratch_.slopes : Matrix();
    queries.mask().ForEachKeyChunk(stripe, kernel_.depth_grain, [&](Range keys) WEFT_SIMD {
      const auto over_queries = [&](Matrix weights, const float* per_query, Matrix sums) WEFT_SIMD {
        kernel_.multiply({.rows = keys.size(),
                          .columns = head_dim_,
                          .depth = kPanel,
                          .a = weights,
                          .panels = per_query,
                          .addend = sums.From(keys.begin, 0),
                          .c = sums.From(keys.begin, 0)},
                         prefetcher);
      };
      MultiplyByKeys(kernel_, queries, keys, head_dim_, scratch_, panel, prefetcher);
      WithPairs(kernel_, [&](auto pairs) WEFT_SIMD {
        SoftmaxGrad<pairs()>(queries, keys, inputs_.scale, slopes, statistics_[slot], scratch_);
      });
      kernel_.multiply({.rows = head_dim_,
                        .columns = kPanel,
                        .depth = keys.size(),
                        .a = scratch_.k_transposed.From(0, kernel_.Words(keys.begin)),
                        .panels = scratch_.d_scores_panel,
                        .addend = panel.dq_transposed,
                        .c = panel.dq_transposed},
                       prefetcher);
      over_queries(scratch_.d_scores, panel.q, scratch_.dk);
      over_queries(scratch_.scores, panel.d_out, scratch_.dv);
    });
  }

  void Finish(int64_t slot, const QueryPanel& queries) const {
    queries.Scatter(kernel_, ScratchOf(slot).dq_transposed, scratch_.rows, arrays_.dq);
  }

 private:
  PanelScratch ScratchOf(int64_t slot) const { return {kernel_, head_dim_, scratch_.band[slot]}; }

  const Microkernel& kernel_;
  int64_t head_dim_;
  const AttentionInputs& inputs_;
  const AttentionGradArrays& arrays_;
  const Scratch& scratch_;
  RowStatistics statistics_[Blocking::kMostPanels] = {};
};

// Does panels `share`, `share + shares` and so on of one head, and leaves dk and dv in the scratch.
void HeadGrad(const Microkernel& kernel, const AttentionShape& shape, const AttentionInputs& inputs,
              const AttentionGradArrays& arrays, int64_t head, int64_t share, int64_t shares,
              float* memory) {
  const MicrokernelScope scope(kernel);
  const Scratch scratch(kernel, shape, memory);
  const ConstAnyMatrix k = KeysOfHead(shape, head, inputs.k, kernel.dtype);
  kernel.pack_rows({k}, shape.keys, shape.head_dim, scratch.k);
  kernel.pack_rows({k, /*depth_first=*/true}, shape.head_dim, shape.keys, scratch.k_transposed);
  kernel.pack_rows({KeysOfHead(shape, head, inputs.v, kernel.dtype)}, shape.keys, shape.head_dim,
                   scratch.v);
  for (const Matrix sums : {scratch.dk, scratch.dv})
    std::fill_n(sums.data, RoundUp(shape.keys, kPanel) * sums.stride, 0.0F);
  Differentiator differentiator(kernel, shape.head_dim, inputs, arrays, scratch);
  WorkInBands(shape, inputs, arrays.lse, kernel.dtype, head, share, shares, scratch.blocking,
              differentiator);
}

// Writes a head's dk and dv: the sums of what `shares` tasks left in the rows of `memory`.
void StoreKeyGrads(const Microkernel& kernel, const AttentionShape& shape,
                   const AttentionGradArrays& arrays, int64_t head, int64_t shares, Matrix memory) {
  const auto store = [&](Matrix sums, void* array) {
    const AnyMatrix total = {sums.data, sums.stride};
    for (int64_t share = 1; share < shares; ++share)
      kernel.store(shape.keys, shape.head_dim, sums.From(0, share * memory.stride), total, total);
    kernel.store(shape.keys, shape.head_dim, sums, {},
                 KeysOfHead(shape, head, array, kernel.dtype));
  };
  const Scratch scratch(kernel, shape, memory.data);
  store(scratch.dk, arrays.dk);
  store(scratch.dv, arrays.dv);
}

// Adds one head's part of the bias's gradient, for the `owned` keys only.
void AddBiasGradOfHead(const Microkernel& kernel, const AttentionShape& shape,
                       const AttentionInputs& inputs, const AttentionGradArrays& arrays,
                       int64_t head, Range owned, float* d_bias, float* memory) {
  const MicrokernelScope scope(kernel);
  const Scratch scratch(kernel, shape, memory);
  const int64_t head_dim = shape.head_dim;
  kernel.pack_rows({KeysOfHead(shape, head, inputs.k, kernel.dtype)}, shape.keys, head_dim,
                   scratch.k);
  kernel.pack_rows({KeysOfHead(shape, head, inputs.v, kernel.dtype)}, shape.keys, head_dim,
                   scratch.v);
  const PanelScratch panel(kernel, head_dim, scratch.band[0]);
  const auto add_panel = [&](const QueryPanel& queries, const QueryPanel& next) WEFT_SIMD {
    Prefetcher prefetcher;
    for (const void* array : {inputs.q, arrays.d_out, arrays.out}) next.Prefetch(array, prefetcher);
    kernel.pack_panels({queries.Gather(inputs.q, scratch.rows)}, kPanel, head_dim,
                       panel.q_transposed);
    kernel.pack_panels({queries.Gather(arrays.d_out, scratch.rows)}, kPanel, head_dim,
                       panel.d_out_transposed);
    const RowStatistics statistics = StatisticsOf(queries, head_dim, kernel.dtype, arrays);
    queries.mask().ForEachKeyChunk(owned, kernel.depth_grain, [&](Range keys) WEFT_SIMD {
      MultiplyByKeys(kernel, queries, keys, head_dim, scratch, panel, prefetcher);
      SoftmaxGrad</*kPairs=*/false>(queries, keys, /*scale=*/1, /*slopes=*/{}, statistics, scratch);
      queries.mask().AddToBias(keys, scratch.d_scores, d_bias);
    });
  };
  ForEachPanel(shape, inputs, arrays.lse, kernel.dtype, head, /*share=*/0, /*shares=*/1, add_panel);
}

int64_t GradScratchFloats(const Microkernel& kernel, const AttentionShape& shape) {
  return Scratch(kernel, shape, nullptr).cutter.floats();
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(HeadGrad);
HWY_EXPORT(StoreKeyGrads);
HWY_EXPORT(AddBiasGradOfHead);
HWY_EXPORT(GradScratchFloats);

int64_t AttentionGradWorkspaceBytes(const Microkernel& kernel, const AttentionShape& shape,
                                    int threads) {
  return threads * HWY_DYNAMIC_DISPATCH(GradScratchFloats)(kernel, shape) * kFloatBytes;
}

void AttentionGrad(ThreadPool& pool, const Microkernel& kernel, const AttentionShape& shape,
                   const AttentionInputs& inputs, const AttentionGradArrays& arrays,
                   void* workspace) {
  const Matrix scratch{static_cast<float*>(workspace),
                       HWY_DYNAMIC_DISPATCH(GradScratchFloats)(kernel, shape)};
  const int64_t heads = shape.batch * shape.key_heads;
  const int64_t shares = TasksPerHead(kernel, shape, pool.threads());
  const auto store = [&](int64_t head, int64_t first_scratch) {
    HWY_DYNAMIC_DISPATCH(StoreKeyGrads)(kernel, shape, arrays, head, shares,
                                        scratch.From(first_scratch, 0));
  };
  // Heads are shared only if there are no more tasks than threads, so then each has its own
  // scratch.
  pool.ForEachTask(heads * shares, [&](int worker, int64_t task) {
    HWY_DYNAMIC_DISPATCH(HeadGrad)(kernel, shape, inputs, arrays, task / shares, task % shares,
                                   shares, scratch[shares == 1 ? worker : task]);
    if (shares == 1) store(task, worker);
  });
  if (shares > 1)
    pool.ForEachTask(heads, [&](int /*worker*/, int64_t head) { store(head, head * shares); });
}

// Many heads and rows may add to one element, so a task owns some keys of one of the bias's heads,
// and takes in turn all the heads that share it.
void AttentionBiasGrad(ThreadPool& pool, const Microkernel& kernel, const AttentionShape& shape,
                       const AttentionInputs& inputs, const AttentionGradArrays& arrays,
                       float* d_bias, void* workspace) {
  const AttentionBias& bias = inputs.bias;
  const int64_t bias_heads = bias.batch * bias.key_heads;
  const int64_t size = bias_heads * bias.group * bias.queries * shape.keys;
  if (size == 0) return;
  std::fill_n(d_bias, size, 0.0F);
  const Matrix scratch{static_cast<float*>(workspace),
                       HWY_DYNAMIC_DISPATCH(GradScratchFloats)(kernel, shape)};
  const int64_t keys_each =
      RoundUp(CeilDiv(shape.keys, CeilDiv(pool.threads(), bias_heads)), kKeyChunk);
  const int64_t shares = CeilDiv(shape.keys, keys_each);
  pool.ForEachTask(bias_heads * shares, [&](int worker, int64_t task) {
    const int64_t bias_head = task / shares;
    const Range owned{task % shares * keys_each, ((task % shares) + 1) * keys_each};
    for (int64_t b = bias_head / bias.key_heads; b < shape.batch; b += bias.batch) {
      for (int64_t h = bias_head % bias.key_heads; h < shape.key_heads; h += bias.key_heads) {
        HWY_DYNAMIC_DISPATCH(AddBiasGradOfHead)(kernel, shape, inputs, arrays,
                                                (b * shape.key_heads) + h, owned, d_bias,
                                                scratch[worker]);
      }
    }
  });
}

}  // namespace weft::runtime
#endif
