// What attention and its gradient share. Both take kPanel query rows at a time and hold the scores
// as [key, row]: each lane is one row, so softmax needs no sums across lanes.
#if defined(WEFT_MATH_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MATH_ATTENTION_INL_H_
#undef WEFT_MATH_ATTENTION_INL_H_
#else
#define WEFT_MATH_ATTENTION_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "absl/container/inlined_vector.h"
#include "autograd/base/random.h"
#include "hwy/highway.h"
#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/attention_mask-inl.h"
#include "runtime/cpu/math/attention_plan.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/prefetcher.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {

// Calls body(pairs), where pairs is kernel.pairs as a std::bool_constant.
template <typename Body>
HWY_INLINE void WithPairs(const Microkernel& kernel, Body body) {
  if constexpr (kTargetHasPairs) {
    if (kernel.pairs) return body(std::true_type());
  }
  body(std::false_type());
}

// Up to kPanel rows of one head, from row `first` on (none if that is past the end). A gradient
// gives `lse`, which tells all the rows that see no key.
class QueryPanel {
 public:
  QueryPanel(const AttentionShape& shape, const AttentionInputs& inputs, const float* lse,
             DType dtype, int64_t head, int64_t first)
      : size_(std::clamp<int64_t>((shape.queries * shape.group) - first, 0, kPanel)),
        group_(shape.group),
        token_stride_(shape.key_heads * shape.group * shape.head_dim),
        head_dim_(shape.head_dim),
        dtype_(dtype),
        dropout_rate_(inputs.row_bits == nullptr ? 0 : inputs.dropout_rate),
        mask_(inputs, shape.keys) {
    const int64_t sequence = head / shape.key_heads;
    const int64_t key_head = head % shape.key_heads;
    int64_t query = first / shape.group;
    int64_t member = first % shape.group;
    for (int64_t i = 0; i < size_; ++i) {
      const int64_t token = (sequence * shape.queries) + query;
      rows_[i] = (((token * shape.key_heads) + key_head) * shape.group) + member;
      if (drops()) bits_[i] = static_cast<uint32_t>(inputs.row_bits[rows_[i]]);
      const AttentionBias& bias = inputs.bias;
      mask_.AddRow(query, token,
                   bias.values == nullptr ? 0 : bias.RowOf(sequence, key_head, member, query),
                   /*sees_nothing=*/lse != nullptr && lse[rows_[i]] == -kInfinity);
      if (++member == shape.group) {
        member = 0;
        ++query;
      }
    }
  }

  int64_t size() const { return size_; }
  int64_t row(int64_t i) const { return rows_[i]; }  // An index into lse.
  bool drops() const { return dropout_rate_ > 0; }
  const PanelMask& mask() const { return mask_; }

  // Copies these rows of `array` together, as [kPanel, head_dim]; zeros for a row that sees no key.
  ConstAnyMatrix Gather(const void* array, Matrix scratch) const {
    const int64_t bytes = head_dim_ * SizeOf(dtype_);
    for (int64_t i = 0; i < kPanel && bytes > 0; ++i) {
      mask_.MaySeeKeys(i)
          ? std::memcpy(scratch[i], static_cast<const char*>(array) + (rows_[i] * bytes), bytes)
          : std::memset(scratch[i], 0, bytes);
    }
    return {scratch.data, scratch.stride * kFloatBytes / SizeOf(dtype_), dtype_};
  }

  // These rows of `array` = the columns of `panel` [head_dim, kPanel]; zeros for a row that sees no
  // key. `scratch` is [kPanel, head_dim]. Both are padded as sums are.
  void Scatter(const Microkernel& kernel, ConstMatrix panel, Matrix scratch, void* array) const {
    for (int64_t lane = 0; lane < size_; lane += kLanes) {
      for (int64_t first = 0; first < head_dim_; first += kLanes)
        TransposeSquare({panel[first] + lane, kPanel}, {scratch[lane] + first, scratch.stride});
    }
    for (int64_t i = 0; i < size_; ++i) {
      if (!mask_.MaySeeKeys(i)) std::fill_n(scratch[i], head_dim_, 0.0F);
    }
    // Every `group`th row belongs to the next token.
    for (int64_t i = 0; i < std::min(group_, size_); ++i) {
      kernel.store(CeilDiv(size_ - i, group_), head_dim_, {scratch[i], group_ * scratch.stride}, {},
                   Tokens(array, rows_[i]));
    }
  }

  void Prefetch(const void* array, Prefetcher& prefetcher) const {
    if (size_ == 0) return;
    const int64_t first = rows_[0] / group_ * group_;
    prefetcher.Add(Tokens(array, first), CeilDiv(rows_[0] - first + size_, group_),
                   group_ * head_dim_);
  }

  // factors [keys.size(), kPanel] = what dropout multiplies each probability by.
  void DrawDropout(Range keys, Matrix factors) const {
    const DropoutFactor factor(dropout_rate_);
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      float* HWY_RESTRICT row = factors[key - keys.begin];
      const auto position = static_cast<uint32_t>(mask_.PositionOf(key));
      for (int64_t i = 0; i < kPanel; ++i) row[i] = factor(DerivedBits(bits_[i], position));
    }
  }

 private:
  // A matrix with a row for each token, that starts at one of the rows of `array`.
  template <typename Void>
  AnyMatrixView<Void> Tokens(Void* array, int64_t row) const {
    return AnyMatrixView<Void>{array, token_stride_, dtype_}.From(0, row * head_dim_);
  }

  int64_t size_;
  int64_t group_;
  int64_t token_stride_;
  int64_t head_dim_;
  DType dtype_;
  float dropout_rate_;
  PanelMask mask_;
  int64_t rows_[kPanel] = {};
  uint32_t bits_[kPanel] = {};
};

// Calls body(panel, next) for every `shares`th panel of one head, starting with number `share`.
template <typename Body>
HWY_INLINE void ForEachPanel(const AttentionShape& shape, const AttentionInputs& inputs,
                             const float* lse, DType dtype, int64_t head, int64_t share,
                             int64_t shares, Body body) {
  if (shape.group == 0) return;  // Even an empty panel would divide by `group`.
  int64_t first = share * kPanel;
  for (QueryPanel panel(shape, inputs, lse, dtype, head, first); panel.size() > 0;) {
    first += shares * kPanel;
    const QueryPanel next(shape, inputs, lse, dtype, head, first);
    body(panel, next);
    panel = next;
  }
}

// Works through the same panels a band at a time. For each it calls these on `visitor`, where
// `slot` is the panel's place in its band:
//
//   Start(slot, panel, next, prefetcher)
//   Add(slot, panel, stripe, prefetcher), for each stripe of keys in order
//   Finish(slot, panel)
template <typename Visitor>
HWY_INLINE void WorkInBands(const AttentionShape& shape, const AttentionInputs& inputs,
                            const float* lse, DType dtype, int64_t head, int64_t share,
                            int64_t shares, const Blocking& blocking, Visitor& visitor) {
  static_assert(kKeyChunk % kPanel == 0);
  const int64_t stripe = blocking.stripe_keys;
  absl::InlinedVector<QueryPanel, Blocking::kMostPanels> band;
  const auto add_to_band = [&](const QueryPanel& panel, const QueryPanel& next) WEFT_SIMD {
    // The first stripe is done now, since its products hide the fetching of the next panel's rows.
    Prefetcher prefetcher;
    visitor.Start(std::ssize(band), panel, next, prefetcher);
    visitor.Add(std::ssize(band), panel, {0, stripe}, prefetcher);
    band.push_back(panel);
    if (std::ssize(band) < blocking.band_panels && next.size() > 0) return;

    for (int64_t first = stripe; first < shape.keys; first += stripe) {
      for (int64_t slot = 0; slot < std::ssize(band); ++slot)
        visitor.Add(slot, band[slot], {first, first + stripe}, prefetcher);
    }
    for (int64_t slot = 0; slot < std::ssize(band); ++slot) visitor.Finish(slot, band[slot]);
    band.clear();
  };
  ForEachPanel(shape, inputs, lse, dtype, head, share, shares, add_to_band);
}

}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
