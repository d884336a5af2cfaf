// What Weft's attention kernels share: where a block's vectors lie, and the arithmetic of one
// score.
//
// A block works on one key head of one sequence. It has a *row* of scores for each query and each
// query head in that key head's group, so the whole group shares each tile of keys that is loaded.
#pragma once

#include <limits>

#include "autograd/base/random.h"
#include "runtime/cuda/attention/problem.h"
#include "runtime/cuda/device/device.cuh"

namespace weft::runtime::cuda {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <typename T>
__host__ __device__ __forceinline__ T Min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
__host__ __device__ __forceinline__ T Max(T a, T b) {
  return a < b ? b : a;
}

// The vectors of one key head of one sequence, in one tensor.
struct Head {
  __device__ int64_t Offset(unsigned vector) const {
    return first + vector / group * token + vector % group * width;
  }

  int64_t first;
  int64_t token;
  unsigned group;
  int width;
  int count;
};

// The tile, head and sequence that this block works on. Blocks start roughly in the order of
// blockIdx.x, so consecutive ones share a few heads, whose vectors then stay in the L2 cache. Tile
// 0 of each of those heads comes first. Kernels make that the tile with the most work under a
// causal mask, so that the longest blocks start earliest.
struct Place {
  __device__ explicit Place(const AttentionProblem& p) {
    constexpr unsigned kHeadsAtATime = 8;
    const auto heads = static_cast<unsigned>(p.batch * p.key_heads);
    tiles = gridDim.x / heads;
    const unsigned earlier = blockIdx.x / tiles / kHeadsAtATime * kHeadsAtATime;
    const unsigned together = Min(kHeadsAtATime, heads - earlier);
    const unsigned within = blockIdx.x - earlier * tiles;
    tile = within / together;
    sequence = (earlier + within % together) / static_cast<unsigned>(p.key_heads);
    head = (earlier + within % together) % static_cast<unsigned>(p.key_heads);
  }

  __device__ Head Rows(const AttentionProblem& p, const VectorStrides& strides) const {
    return {sequence * strides.batch + head * strides.key_head, strides.token,
            static_cast<unsigned>(p.group), static_cast<int>(p.head_dim),
            static_cast<int>(p.queries * p.group)};
  }
  __device__ Head Keys(const AttentionProblem& p, const VectorStrides& strides) const {
    return {sequence * strides.batch + head * strides.key_head, strides.token, 1,
            static_cast<int>(p.head_dim), static_cast<int>(p.keys)};
  }
  // Where this head's rows lie in `lse` or `row_bits`.
  __device__ Head Statistics(const AttentionProblem& p) const {
    Head rows = Rows(p, {p.queries * p.key_heads * p.group, p.key_heads * p.group, p.group});
    rows.width = 1;
    return rows;
  }

  int tile;
  int tiles;
  int sequence;
  int head;
};

// Whether there are few enough vectors and blocks to count in an int, with room for padding.
inline bool FitsGrid(const AttentionProblem& p, int64_t blocks) {
  constexpr int64_t kMostVectors = int64_t{1} << 30;
  return blocks <= INT32_MAX && p.queries * p.group <= kMostVectors && p.keys <= kMostVectors;
}

// The position of a key past the end. No row sees it.
inline constexpr int kNoKey = INT32_MAX;

__device__ __forceinline__ int PositionOfKey(const AttentionProblem& p, const AttentionTensors& x,
                                             int key) {
  if (key >= p.keys) return kNoKey;
  return x.key_positions == nullptr ? key : x.key_positions[key];
}

// A range of key positions, including both ends.
struct Interval {
  __device__ static Interval None() { return {INT32_MAX, INT32_MIN}; }
  __device__ static Interval All() { return {INT32_MIN, INT32_MAX}; }

  __device__ bool Holds(int position) const { return first <= position && position <= last; }
  __device__ bool empty() const { return last < first; }
  __device__ Interval Intersection(Interval other) const {
    return {Max(first, other.first), Min(last, other.last)};
  }
  // The smallest interval that contains both. An empty interval must be None().
  __device__ Interval Hull(Interval other) const {
    return {Min(first, other.first), Max(last, other.last)};
  }

  int first;
  int last;
};

__device__ __forceinline__ Interval VisibleTo(const AttentionProblem& p, const AttentionTensors& x,
                                              int sequence, int query) {
  const int64_t at = x.positions[query];
  Interval visible = {INT32_MIN, kNoKey - 1};
  if (p.window > 0) {
    visible = {static_cast<int>(Max<int64_t>(at - p.window + 1, visible.first)),
               static_cast<int>(Min<int64_t>(at + p.window - 1, visible.last))};
  }
  if (p.causal) visible.last = Min(visible.last, static_cast<int>(at));
  const int64_t index = sequence * p.queries + query;
  if (x.first_keys != nullptr) visible.first = Max(visible.first, x.first_keys[index]);
  if (x.last_keys != nullptr) visible.last = Min(visible.last, x.last_keys[index]);
  return visible.empty() ? Interval::None() : visible;
}

// One row of scores.
struct alignas(8) Row {
  Interval visible;
  // These two are for the backward pass.
  float lse;   // 0 in place of -inf, so that the row's probabilities come out as 0.
  float mean;  // out · d_out: the mean of the probabilities' gradients, under the probabilities.
  uint32_t bits;
  int query;
};

// A row past the end sees nothing.
__device__ __forceinline__ Row RowOf(const AttentionProblem& p, const AttentionTensors& x,
                                     const Place& place, int index) {
  const Head rows = place.Statistics(p);
  if (index >= rows.count) return {.visible = Interval::None()};
  const int query = index / rows.group;
  return {.visible = VisibleTo(p, x, place.sequence, query),
          .bits = p.dropout_rate > 0 ? static_cast<uint32_t>(x.row_bits[rows.Offset(index)]) : 0,
          .query = query};
}

__device__ __forceinline__ float FiniteOrZero(float logarithm) {
  return logarithm == -kInfinity ? 0 : logarithm;
}

// One score of a block's head.
struct Cell {
  __device__ bool visible() const { return row.visible.Holds(position); }
  // Gives -inf for a hidden key. Written with `visible()`, it compiles to seven instructions and
  // not three.
  __device__ float Masked(float score) const {
    const float from_first = position < row.visible.first ? -kInfinity : score;
    return position > row.visible.last ? -kInfinity : from_first;
  }

  const Row& row;
  int row_index;
  int key;
  int position;
};

// DropoutKeeps, without its conversion to a float.
class Dropout {
 public:
  __device__ explicit Dropout(float rate)
      : rate_(rate),
        most_dropped_((static_cast<uint32_t>(ceilf(rate * 0x1p24F)) << 8) - 1),
        gain_(1 / (1 - rate)) {}

  __device__ bool active() const { return rate_ > 0; }
  // What a probability is multiplied by, if `active`.
  __device__ float Factor(const Cell& cell) const {
    return DerivedBits(cell.row.bits, cell.position) > most_dropped_ ? gain_ : 0;
  }

 private:
  float rate_;
  uint32_t most_dropped_;
  float gain_;
};

// The arithmetic of a score, with every feature that the op has.
class Scoring {
 public:
  __device__ Scoring(const AttentionProblem& p, const AttentionTensors& x, const Place& place)
      : p_(p),
        x_(x),
        place_(place),
        dropout_(p.dropout_rate),
        scale_(p.soft_cap > 0 ? p.scale / p.soft_cap : p.scale) {}

  __device__ const Dropout& dropout() const { return dropout_; }
  // Whether a score is only q · k times a positive scale, so that -inf for q · k hides it.
  __device__ bool plain() const { return !p_.biased && p_.soft_cap == 0 && p_.scale > 0; }

  // The score for `dot` = q · k, or -inf if the key is hidden. Sets `slope` to the score's
  // derivative with respect to q · k, divided by the scale.
  __device__ __forceinline__ float Score(const Cell& cell, float dot, float& slope) const {
    float score = dot * scale_;
    slope = 1;
    if (p_.soft_cap > 0) {
      const float tangent = tanhf(score);
      score = p_.soft_cap * tangent;
      slope = 1 - tangent * tangent;
    }
    if (!cell.visible()) return -kInfinity;
    return p_.biased ? score + x_.bias[Offset(p_.bias, cell)] : score;
  }
  __device__ __forceinline__ float Score(const Cell& cell, float dot) const {
    float slope;
    return Score(cell, dot, slope);
  }

  // The backward pass for one score. `dot` goes in as q · k and comes out as the weight that v had.
  // `gradient` goes in as d_out · v and comes out as the gradient of q · k, divided by the scale.
  // Two kernels call this for each score, and only the one with `reports` set writes `d_scores`.
  __device__ __forceinline__ void Differentiate(const Cell& cell, bool reports, float& dot,
                                                float& gradient) const {
    float slope;
    const float probability = expf(Score(cell, dot, slope) - cell.row.lse);
    const float kept = dropout_.active() ? dropout_.Factor(cell) : 1;
    const float d_score = probability * (gradient * kept - cell.row.mean);
    if (reports && x_.d_scores != nullptr && cell.visible()) {
      x_.d_scores[Offset(p_.d_scores, cell)] = d_score;
    }
    dot = probability * kept;
    gradient = d_score * slope;
  }

 private:
  __device__ int64_t Offset(const ScoreStrides& strides, const Cell& cell) const {
    const int member = cell.row_index - cell.row.query * static_cast<int>(p_.group);
    return place_.sequence * strides.batch + place_.head * strides.key_head +
           member * strides.group + cell.row.query * strides.query + cell.key;
  }

  const AttentionProblem& p_;
  const AttentionTensors& x_;
  const Place& place_;
  Dropout dropout_;
  float scale_;
};

}  // namespace weft::runtime::cuda
