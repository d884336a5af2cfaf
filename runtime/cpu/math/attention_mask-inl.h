// The mask of a panel of attention's query rows: which keys to visit, and how dot products become
// scores. Attention and its gradient know nothing else of masks.
#if defined(WEFT_MATH_ATTENTION_MASK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MATH_ATTENTION_MASK_INL_H_
#undef WEFT_MATH_ATTENTION_MASK_INL_H_
#else
#define WEFT_MATH_ATTENTION_MASK_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <limits>

#include "hwy/highway.h"
#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/attention_plan.h"
#include "runtime/cpu/math/functions-inl.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {

// A tile of dot products, [key, row], goes through Adjust, and then each vector through Scores. If
// the mask is only an interval of keys for each row, Scores does it all, inside the caller's loop.
// With a soft cap or a bias Adjust does it all, so that they cost that loop nothing. With only key
// positions, Adjust hides keys and Scores scales them, unless that would change the sign of -inf.
class PanelMask {
 public:
  PanelMask(const AttentionInputs& inputs, int64_t keys)
      : inputs_(&inputs),
        keys_(keys),
        adjusts_(inputs.soft_cap > 0 || inputs.bias.values != nullptr ||
                 (inputs.key_positions != nullptr && !(inputs.scale > 0))),
        scale_left_(adjusts_ ? 1 : inputs.scale) {}

  // Adds the next row. `token` counts the queries of all sequences.
  HWY_INLINE void AddRow(int64_t query, int64_t token, int64_t bias_row, bool sees_nothing) {
    Range seen = PositionsSeen(query, token);
    if (sees_nothing || seen.begin >= seen.end) {
      seen = {1, 1};
    } else {
      seen_by_any_ = {std::min(seen_by_any_.begin, seen.begin),
                      std::max(seen_by_any_.end, seen.end)};
    }
    seen_by_all_ = {std::max(seen_by_all_.begin, seen.begin), std::min(seen_by_all_.end, seen.end)};
    if (!adjusts_ && inputs_->key_positions == nullptr) unmasked_ = seen_by_all_;
    firsts_[rows_] = static_cast<int32_t>(seen.begin);
    lasts_[rows_] = static_cast<int32_t>(seen.end - 1);
    bias_starts_[rows_++] = bias_row * keys_;
  }

  // A bias or the key positions may still hide all the keys of a row for which this is true.
  bool MaySeeKeys(int64_t i) const { return i < rows_ && firsts_[i] <= lasts_[i]; }

  // `key` may be in the padding after the last one.
  int32_t PositionOf(int64_t key) const {
    return inputs_->key_positions != nullptr && key < keys_ ? inputs_->key_positions[key]
                                                            : static_cast<int32_t>(key);
  }

  // Calls body(keys) for each run of keys in `stripe` that any row may see, in order. Runs are
  // widened to multiples of `grain`, so one may pass the last key. The stripe's ends are multiples
  // of kPanel, so that no run passes them.
  template <typename Body>
  HWY_INLINE void ForEachRun(Range stripe, int64_t grain, Body body) const {
    for (Range run = FirstRun(stripe, grain); run.size() > 0;
         run = FirstRun({run.end, stripe.end}, grain))
      body(run);
  }

  // The same, in pieces of at most kKeyChunk keys.
  template <typename Body>
  HWY_INLINE void ForEachKeyChunk(Range stripe, int64_t grain, Body body) const {
    ForEachRun(stripe, grain, [&](Range run) WEFT_SIMD {
      for (int64_t first = run.begin; first < run.end; first += kKeyChunk)
        body(Range{first, std::min(first + kKeyChunk, run.end)});
    });
  }

  // Under a soft cap it also writes the cap's derivatives to `slopes`, unless that is null.
  HWY_INLINE void Adjust(Range keys, Matrix products, Matrix slopes = {}) const {
    if (!adjusts_) {
      if (inputs_->key_positions != nullptr) HideByPosition(keys, products);
      return;
    }
    for (int64_t i = 0; i < keys.size(); i += kLanes) {
      const Range square{keys.begin + i, std::min(keys.begin + i + kLanes, keys.end)};
      for (const int64_t lane : {int64_t{0}, kLanes})
        AdjustSquare(square, lane, products.From(i, lane), slopes.From(i, lane));
    }
  }

  // The scores of a key for the rows from `lane` on: -inf where it is hidden.
  HWY_INLINE Floats Scores(int64_t key, int64_t lane, Floats adjusted) const {
    const Floats scores = hn::Mul(adjusted, Splat(scale_left_));
    if (unmasked_.begin <= key && key < unmasked_.end) return scores;
    return HideOutsideBounds(static_cast<int32_t>(key), lane, scores);
  }

  // Adds a tile, [key, row], to an array that has the bias's shape. The tile is padded as sums are.
  void AddToBias(Range keys, ConstMatrix tile, float* array) const {
    const int64_t end = std::min(keys.end, keys_);
    for (int64_t key = keys.begin; key < end; key += kLanes) {
      const PartialChunk chunk{key, static_cast<size_t>(std::min(kLanes, end - key))};
      for (int64_t lane = 0; lane < rows_; lane += kLanes) {
        float by_row[kLanes][kLanes];
        TransposeSquare(tile.From(key - keys.begin, lane), {by_row[0], kLanes});
        for (int64_t i = lane; i < std::min(lane + kLanes, rows_); ++i) {
          float* sums = array + bias_starts_[i];
          chunk.Store(hn::Add(chunk.Load(sums), Load(by_row[i - lane])), sums);
        }
      }
    }
  }

 private:
  static constexpr Range kAllPositions = {std::numeric_limits<int32_t>::min(),
                                          int64_t{std::numeric_limits<int32_t>::max()} + 1};

  HWY_INLINE Range PositionsSeen(int64_t query, int64_t token) const {
    const AttentionInputs& in = *inputs_;
    Range seen = in.key_positions == nullptr ? Range{0, keys_} : kAllPositions;
    const auto from = [&](int64_t first) { seen.begin = std::max(seen.begin, first); };
    const auto up_to = [&](int64_t last) { seen.end = std::min(seen.end, last + 1); };
    if (in.causal) up_to(in.positions[query]);
    if (in.window > 0) {
      from(in.positions[query] - in.window + 1);
      up_to(in.positions[query] + in.window - 1);
    }
    if (in.first_keys != nullptr) from(in.first_keys[token]);
    if (in.last_keys != nullptr) up_to(in.last_keys[token]);
    return seen;
  }

  // Its size is 0 or less if there is none.
  Range FirstRun(Range among, int64_t grain) const {
    const int32_t* positions = inputs_->key_positions;
    if (positions == nullptr) {
      if (among.begin >= seen_by_any_.end) return {};
      return {std::max(among.begin, seen_by_any_.begin / grain * grain),
              std::min(among.end, RoundUp(seen_by_any_.end, grain))};
    }
    // Whole blocks are taken or skipped, since shorter runs would multiply slowly.
    const int64_t block = RoundUp(kPanel, grain);
    const auto is_seen = [&](int64_t first) {
      return std::any_of(
          positions + first, positions + std::min(first + block, keys_),
          [&](int32_t at) { return seen_by_any_.begin <= at && at < seen_by_any_.end; });
    };
    const int64_t limit = std::min(among.end, keys_);
    int64_t key = among.begin;
    while (key < limit && !is_seen(key)) key += block;
    if (key >= limit) return {};
    int64_t end = key + block;
    while (end < limit && is_seen(end)) end += block;
    return {key, std::min(end, RoundUp(keys_, grain))};
  }

  HWY_INLINE Floats HideOutsideBounds(int32_t position, int64_t lane, Floats scores) const {
    const hn::RebindToSigned<FloatTag> ints;
    const auto at = hn::Set(ints, position);
    const auto hidden = hn::Or(hn::Lt(at, hn::LoadU(ints, firsts_ + lane)),
                               hn::Gt(at, hn::LoadU(ints, lasts_ + lane)));
    return hn::IfThenElse(hn::RebindMask(kFloats, hidden), Splat(-kInfinity), scores);
  }

  HWY_NOINLINE void HideByPosition(Range keys, Matrix products) const {
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      const int32_t at = PositionOf(key);
      if (key < keys_ && seen_by_all_.begin <= at && at < seen_by_all_.end) continue;
      for (const int64_t lane : {int64_t{0}, kLanes}) {
        float* row = products[key - keys.begin] + lane;
        Store(key < keys_ ? HideOutsideBounds(at, lane, Load(row)) : Splat(-kInfinity), row);
      }
    }
  }

  // to [kLanes keys from `key`, kLanes rows from `lane`] = their bias; 0 past the last of either.
  HWY_INLINE void LoadBias(int64_t key, int64_t lane, Matrix to) const {
    const PartialChunk chunk{key, static_cast<size_t>(std::min(kLanes, keys_ - key))};
    float by_row[kLanes][kLanes];
    for (int64_t i = lane; i < lane + kLanes; ++i) {
      Store(i < rows_ ? chunk.Load(inputs_->bias.values + bias_starts_[i]) : Zeros(),
            by_row[i - lane]);
    }
    TransposeSquare({by_row[0], kLanes}, to);
  }

  // Adjusts up to kLanes keys of the rows from `lane` on.
  HWY_NOINLINE void AdjustSquare(Range keys, int64_t lane, Matrix products, Matrix slopes) const {
    const float cap = inputs_->soft_cap;
    const Floats scale = Splat(cap > 0 ? inputs_->scale / cap : inputs_->scale);
    const bool biased = inputs_->bias.values != nullptr && keys.begin < keys_;
    const Floats hidden = Splat(-kInfinity);
    float biases[kLanes][kLanes];
    if (biased) LoadBias(keys.begin, lane, {biases[0], kLanes});
    for (int64_t i = 0; i < keys.size(); ++i) {
      Floats scores = hn::Mul(Load(products[i]), scale);
      if (cap > 0) {
        const Floats tanh = Tanh(scores);
        if (slopes.data != nullptr) Store(hn::NegMulAdd(tanh, tanh, Splat(1)), slopes[i]);
        scores = hn::Mul(tanh, Splat(cap));
      }
      if (biased) {
        const Floats bias = Load(biases[i]);
        scores = hn::IfThenElse(hn::Eq(bias, hidden), hidden, hn::Add(scores, bias));
      }
      const int64_t key = keys.begin + i;
      Store(key < keys_ ? HideOutsideBounds(PositionOf(key), lane, scores) : hidden, products[i]);
    }
  }

  const AttentionInputs* inputs_;
  int64_t keys_;
  bool adjusts_;
  float scale_left_;  // For Scores to apply.
  int64_t rows_ = 0;
  Range seen_by_any_ = {kAllPositions.end, kAllPositions.begin};  // Of positions.
  Range seen_by_all_ = kAllPositions;
  Range unmasked_ = kAllPositions;  // The keys that Scores need hide from no row.
  int32_t firsts_[kPanel] = {};     // The positions that each row sees.
  int32_t lasts_[kPanel] = {};
  int64_t bias_starts_[kPanel] = {};
};

}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
