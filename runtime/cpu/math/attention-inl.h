// What attention and its gradient share. Both take kPanel query rows at a time and hold the scores
// as [key, row]: each lane is one row, so softmax needs no sums across lanes, and neither keys nor
// values are ever transposed.
#if defined(WEFT_MATH_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MATH_ATTENTION_INL_H_
#undef WEFT_MATH_ATTENTION_INL_H_
#else
#define WEFT_MATH_ATTENTION_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "autograd/base/random.h"
#include "hwy/highway.h"
#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/tile-inl.h"
#include "runtime/cpu/math/tile.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {

// A head's rows lie too far apart for the processor to fetch them ahead by itself.
inline constexpr int64_t kRowsAhead = 12;

HWY_INLINE void PrefetchRow(const float* row, int64_t width) {
  for (int64_t i = 0; i < width; i += kLineFloats) __builtin_prefetch(row + i, 0, 2);
}

// Rows that will be needed soon. Products fetch one before each tile, whose arithmetic hides it.
class UpcomingRows {
 public:
  explicit UpcomingRows(int64_t width) : width_(width) {}

  // Up to a panel's rows of each of four arrays.
  void Add(const float* row) { rows_[size_++] = row; }

  HWY_INLINE void FetchOne() {
    if (fetched_ < size_) PrefetchRow(rows_[fetched_++], width_);
  }

 private:
  int64_t width_;
  int64_t size_ = 0;
  int64_t fetched_ = 0;
  const float* rows_[4 * kPanel];
};

// c [rows, kPanel] = a * b, plus c if `accumulate`. `a` is [rows, depth], or stored transposed.
template <bool kTransposed>
HWY_NOINLINE void MultiplyPanel(int64_t rows, int64_t depth, ConstMatrix a, ConstMatrix b,
                                bool accumulate, Matrix c, UpcomingRows& upcoming) {
  ForEachTileRow(rows, [&](int64_t row, auto height) WEFT_SIMD {
    upcoming.FetchOne();
    Tile<height()> tile;
    const ConstMatrix strip{kTransposed ? a.data + row : a[row], a.stride};
    tile.template AddProduct<kTransposed>(depth, strip, b);
    const Matrix to{c[row], c.stride};
    if (accumulate) tile.Add(to);
    tile.StoreTo(to);
  });
}

HWY_INLINE void CopyRows(int64_t rows, int64_t width, ConstMatrix from, Matrix to) {
  for (int64_t row = 0; row < rows; ++row) {
    PrefetchRow(from[row + kRowsAhead], width);
    ForEachChunk(0, width,
                 [&](auto chunk) WEFT_SIMD { chunk.Store(chunk.Load(from[row]), to[row]); });
  }
}

// The rows of one head in k, v, dk or dv.
template <typename T>
MatrixView<T> KeysOfHead(const AttentionShape& shape, int64_t head, T* array) {
  const int64_t first =
      (head / shape.key_heads * shape.keys * shape.key_heads) + (head % shape.key_heads);
  return MatrixView<T>{array, shape.key_heads * shape.head_dim}.From(0, first * shape.head_dim);
}

// Up to kPanel rows of one head, from row `first` on (none if that is past the end), and the keys
// that each sees.
class QueryPanel {
 public:
  QueryPanel(const AttentionShape& shape, const AttentionInputs& inputs, int64_t head,
             int64_t first)
      : size_(std::clamp<int64_t>((shape.queries * shape.group) - first, 0, kPanel)),
        head_dim_(shape.head_dim),
        dropout_rate_(inputs.row_bits == nullptr ? 0 : inputs.dropout_rate),
        seen_by_any_{shape.keys, 0},
        seen_by_all_{0, shape.keys} {
    const int64_t sequence = head / shape.key_heads;
    const int64_t key_head = head % shape.key_heads;
    int64_t query = first / shape.group;
    int64_t member = first % shape.group;
    for (int64_t i = 0; i < size_; ++i) {
      const int64_t token = (sequence * shape.queries) + query;
      rows_[i] = (((token * shape.key_heads) + key_head) * shape.group) + member;
      first_keys_[i] = inputs.first_keys == nullptr ? 0 : std::max(inputs.first_keys[token], 0);
      last_keys_[i] =
          static_cast<int32_t>(std::min<int64_t>(inputs.positions[query], shape.keys - 1));
      if (drops()) bits_[i] = static_cast<uint32_t>(inputs.row_bits[rows_[i]]);
      const Range seen{first_keys_[i], int64_t{last_keys_[i]} + 1};
      seen_by_all_ = {std::max(seen_by_all_.begin, seen.begin),
                      std::min(seen_by_all_.end, seen.end)};
      if (SeesKeys(i)) {
        seen_by_any_ = {std::min(seen_by_any_.begin, seen.begin),
                        std::max(seen_by_any_.end, seen.end)};
      }
      if (++member == shape.group) {
        member = 0;
        ++query;
      }
    }
    seen_by_any_.begin = std::min(seen_by_any_.begin, seen_by_any_.end);
  }

  int64_t size() const { return size_; }
  int64_t row(int64_t i) const { return rows_[i]; }  // An index into lse.
  bool SeesKeys(int64_t i) const { return i < size_ && first_keys_[i] <= last_keys_[i]; }
  Range keys() const { return seen_by_any_; }
  bool drops() const { return dropout_rate_ > 0; }

  // to [kPanel, head_dim] = factor * these rows of `array`; zeros for a row that sees no key.
  HWY_INLINE void Gather(const float* array, float factor, Matrix to) const {
    for (int64_t i = 0; i < kPanel; ++i) {
      if (!SeesKeys(i)) {
        std::fill_n(to[i], head_dim_, 0.0F);
        continue;
      }
      const float* from = array + (rows_[i] * head_dim_);
      ForEachChunk(0, head_dim_, [&](auto chunk) WEFT_SIMD {
        chunk.Store(hn::Mul(chunk.Load(from), Splat(factor)), to[i]);
      });
    }
  }

  // These rows of `array` = the columns of `panel` [head_dim, kPanel], each times its factor; zeros
  // for a row that sees no key. `scratch` is [kPanel, head_dim rounded up to kPanel].
  HWY_INLINE void Scatter(ConstMatrix panel, const float* factors, Matrix scratch,
                          float* array) const {
    for (int64_t first = 0; first < head_dim_; first += kLanes) {
      const float* from[kLanes];
      for (int64_t j = 0; j < kLanes; ++j) from[j] = panel[std::min(first + j, head_dim_ - 1)];
      for (int64_t i = 0; i < size_; i += 4)
        TransposeFourColumns(from, i, {scratch[i] + first, scratch.stride});
    }
    for (int64_t i = 0; i < size_; ++i) {
      float* to = array + (rows_[i] * head_dim_);
      if (!SeesKeys(i)) {
        std::fill_n(to, head_dim_, 0.0F);
        continue;
      }
      const Floats factor = Splat(factors[i]);
      ForEachChunk(0, head_dim_, [&](auto chunk) WEFT_SIMD {
        chunk.Store(hn::Mul(chunk.Load(scratch[i]), factor), to);
      });
    }
  }

  void Announce(const float* array, UpcomingRows& upcoming) const {
    for (int64_t i = 0; i < size_; ++i) upcoming.Add(array + (rows_[i] * head_dim_));
  }

  // Sets the scores [keys.size(), kPanel] of hidden keys to -inf.
  HWY_INLINE void Mask(Range keys, Matrix scores) const {
    const auto mask = [&](int64_t begin, int64_t end) WEFT_SIMD {
      const hn::RebindToSigned<FloatTag> ints;
      for (int64_t key = begin; key < end; ++key) {
        const auto index = hn::Set(ints, static_cast<int32_t>(key));
        for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
          const auto hidden = hn::Or(hn::Lt(index, hn::LoadU(ints, first_keys_ + lane)),
                                     hn::Gt(index, hn::LoadU(ints, last_keys_ + lane)));
          float* score = scores[key - keys.begin] + lane;
          Store(hn::IfThenElse(hn::RebindMask(kFloats, hidden), Splat(-kInfinity), Load(score)),
                score);
        }
      }
    };
    mask(keys.begin, std::min(keys.end, seen_by_all_.begin));
    mask(std::max({keys.begin, seen_by_all_.begin, seen_by_all_.end}), keys.end);
  }

  // Applies dropout to values [keys.size(), kPanel].
  HWY_INLINE void Drop(Range keys, Matrix values) const {
    const DropoutFactor factor(dropout_rate_);
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      float* HWY_RESTRICT row = values[key - keys.begin];
      for (int64_t i = 0; i < kPanel; ++i)
        row[i] *= factor(DerivedBits(bits_[i], static_cast<uint32_t>(key)));
    }
  }

 private:
  int64_t size_;
  int64_t head_dim_;
  float dropout_rate_;
  Range seen_by_any_;
  Range seen_by_all_;
  int64_t rows_[kPanel] = {};
  int32_t first_keys_[kPanel] = {};
  int32_t last_keys_[kPanel] = {};
  uint32_t bits_[kPanel] = {};
};

// Calls body(panel, next) for every `shares`th panel of one head, starting with number `share`.
template <typename Body>
HWY_INLINE void ForEachPanel(const AttentionShape& shape, const AttentionInputs& inputs,
                             int64_t head, int64_t share, int64_t shares, Body body) {
  if (shape.group == 0) return;  // Even an empty panel would divide by `group`.
  int64_t first = share * kPanel;
  for (QueryPanel panel(shape, inputs, head, first); panel.size() > 0;) {
    first += shares * kPanel;
    const QueryPanel next(shape, inputs, head, first);
    body(panel, next);
    panel = next;
  }
}

}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
