#include "runtime/cpu/math/experts.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/functional/function_ref.h"
#include "runtime/cpu/math/gating.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {
namespace {

// The rows in one round. That is enough to keep many threads busy, and few enough that what one
// step writes is still in the processor's caches when the next step reads it.
constexpr int64_t kRoundRows = 1024;

}  // namespace

// The steps that the three ops are made of, for one call's operands.
class GatedExperts::Call {
 public:
  Call(const GatedExperts& layer, ThreadPool& pool, const ExpertsOperands& in, void* workspace)
      : layer_(layer),
        shape_(layer.shape_),
        kernel_(layer.gemm_.kernel()),
        pool_(pool),
        in_(in),
        workspace_(static_cast<std::byte*>(workspace)),
        routing_(shape_.routing, in.choices, workspace) {}

  void Forward(void* y, void* g_cache, void* u_cache) const {
    SumByToken(y, [&](const RowGroups& round, AnyMatrix terms) {
      const AnyMatrix g = CacheOr(g_cache, layer_.g_at_, round);
      const AnyMatrix u = CacheOr(u_cache, layer_.u_at_, round);
      const AnyMatrix h = Scratch(layer_.h_at_);
      Expand(round, g, u);
      Gate(pool_, round, in_.weights, {.g = g, .u = u, .h = h});
      Multiply(round, {h}, {in_.down, shape_.hidden, shape_.width, true, shape_.narrow_down}, {},
               terms);
    });
  }

  void InputGrad(const InputGradArrays& arrays) const {
    std::fill_n(arrays.dweights, shape_.routing.choices(), 0.0F);
    SumByToken(arrays.dx, [&](const RowGroups& round, AnyMatrix terms) {
      const GatedUnits units = !IsCached(round) ? Recomputed(round)
                                                : GatedUnits{.g = Cached(arrays.g, round),
                                                             .u = Cached(arrays.u, round),
                                                             .h = Cached(arrays.h, round),
                                                             .dg = Cached(arrays.dg, round),
                                                             .du = Cached(arrays.du, round)};
      Differentiate(round, units, arrays.dweights);
      Multiply(round, {units.dg},
               {in_.gate, shape_.hidden, shape_.width, false, shape_.narrow_gate}, {}, terms);
      Multiply(round, {units.du}, {in_.up, shape_.hidden, shape_.width, false, shape_.narrow_up},
               terms, terms);
    });
  }

  void WeightGrad(const WeightGradArrays& arrays) const {
    const int64_t experts = shape_.routing.experts.size();
    const int64_t size = shape_.hidden * shape_.width;
    const int64_t columns = arrays.of == ExpertMatrix::kDown ? shape_.hidden : shape_.width;
    const ConstAnyMatrix addends = {arrays.addend, columns, arrays.result_dtype};
    const AnyMatrix results = {arrays.result, columns, arrays.result_dtype};

    // The leading experts, whose rows are all in the op's cache of hidden units, run in one call.
    int64_t expert = 0;
    while (expert < experts && routing_.FirstRowOf(expert + 1) <= shape_.capacity) ++expert;
    const RowGroups cached = routing_.Groups({0, routing_.FirstRowOf(expert)}, {0, expert});
    AddToMatrices(arrays.of, cached, Cached(arrays.cache, cached), addends, results);

    for (; expert < experts; ++expert) {
      const AnyMatrix result = results.From(0, expert * size);
      const AnyMatrix totals = TotalsFor(result);
      ConstAnyMatrix addend = addends.From(0, expert * size);
      const int64_t end = routing_.FirstRowOf(expert + 1);
      Range rows = {.end = routing_.FirstRowOf(expert)};
      do {  // Once even without rows, since the result must be written.
        rows = RoundAt(rows.end, end);
        AddToMatrices(arrays.of, routing_.Groups(rows, {expert, expert + 1}),
                      HiddenFactor(arrays, routing_.Groups(rows)), addend,
                      rows.end == end ? result : totals);
        addend = totals;
      } while (rows.end < end);
    }
  }

 private:
  Range RoundAt(int64_t row, int64_t end) const {
    if (row < shape_.capacity) end = std::min(end, shape_.capacity);
    return {row, std::min(row + layer_.round_rows_, end)};
  }

  bool IsCached(const RowGroups& round) const { return round.first < shape_.capacity; }

  template <typename Void>
  AnyMatrixView<Void> Cached(Void* cache, const RowGroups& round) const {
    return AnyMatrixView<Void>{cache, shape_.hidden, kernel_.dtype}.From(round.first, 0);
  }
  AnyMatrix Scratch(int64_t at) const { return {workspace_ + at, shape_.hidden, kernel_.dtype}; }
  AnyMatrix CacheOr(void* cache, int64_t scratch_at, const RowGroups& round) const {
    return IsCached(round) ? Cached(cache, round) : Scratch(scratch_at);
  }

  AnyMatrix Products(int64_t columns) const { return {workspace_ + layer_.products_at_, columns}; }

  // Where a result is accumulated in float32: in the result itself, or in the workspace if the
  // result is bfloat16.
  AnyMatrix TotalsFor(AnyMatrix result) const {
    if (result.dtype == DType::kF32) return result;
    return {workspace_ + layer_.totals_at_, result.stride};
  }

  ConstIndexedRows OfTokens(const void* array, const RowGroups& round) const {
    return {{array, shape_.width, kernel_.dtype}, round.tokens};
  }

  void Multiply(const RowGroups& round, ConstIndexedRows a, ExpertMatrices b, ConstAnyMatrix addend,
                AnyMatrix c) const {
    layer_.gemm_.Multiply(pool_, round, a, b, addend, {c}, workspace_ + layer_.gemm_at_);
  }

  void Expand(const RowGroups& round, AnyMatrix g, AnyMatrix u) const {
    Multiply(round, OfTokens(in_.x, round),
             {in_.gate, shape_.width, shape_.hidden, true, shape_.narrow_gate}, {}, g);
    Multiply(round, OfTokens(in_.x, round),
             {in_.up, shape_.width, shape_.hidden, true, shape_.narrow_up}, {}, u);
  }

  // Computes g and u in the workspace, where their gradients will replace them.
  GatedUnits Recomputed(const RowGroups& round) const {
    const AnyMatrix g = Scratch(layer_.g_at_);
    const AnyMatrix u = Scratch(layer_.u_at_);
    Expand(round, g, u);
    return {.g = g, .u = u, .h = Scratch(layer_.h_at_), .dg = g, .du = u};
  }

  void Differentiate(const RowGroups& round, const GatedUnits& units, float* dweights) const {
    const AnyMatrix dh = Products(shape_.hidden);
    Multiply(round, OfTokens(in_.dy, round),
             {in_.down, shape_.width, shape_.hidden, false, shape_.narrow_down}, {}, dh);
    GateGrad(pool_, round, in_.weights, units, dh.As<float>(), dweights);
  }

  // The round's rows of dg, du or h.
  ConstAnyMatrix HiddenFactor(const WeightGradArrays& arrays, const RowGroups& round) const {
    if (IsCached(round)) return Cached(arrays.cache, round);
    const GatedUnits units = Recomputed(round);
    if (arrays.of == ExpertMatrix::kDown) {
      Gate(pool_, round, in_.weights, units);
      return units.h;
    }
    Differentiate(round, units, nullptr);
    return arrays.of == ExpertMatrix::kGate ? units.dg : units.du;
  }

  void AddToMatrices(ExpertMatrix of, const RowGroups& round, ConstAnyMatrix hidden,
                     ConstAnyMatrix addend, AnyMatrix result) const {
    ConstIndexedRows a = {hidden};
    ConstIndexedRows b = OfTokens(of == ExpertMatrix::kDown ? in_.dy : in_.x, round);
    if (of == ExpertMatrix::kDown) std::swap(a, b);
    layer_.gemm_.SumOuterProducts(pool_, round, a, b, addend, result, workspace_ + layer_.gemm_at_);
  }

  // result[token] = the sum of its rows of the terms that `compute` writes for each round.
  void SumByToken(void* result,
                  absl::FunctionRef<void(const RowGroups&, AnyMatrix terms)> compute) const {
    const int64_t tokens = shape_.routing.tokens;
    const int64_t width = shape_.width;
    const AnyMatrix sums = {result, width, kernel_.dtype};
    const AnyMatrix totals = TotalsFor(sums);
    const AnyMatrix terms = Products(width);
    const auto share_tokens = [&](auto body) { pool_.ParallelFor(tokens, RowGrain(width), body); };
    share_tokens([&](int64_t begin, int64_t end) {
      std::fill(totals.As<float>()[begin], totals.As<float>()[end], 0.0F);
    });
    for (Range rows; rows.end < routing_.rows();) {
      rows = RoundAt(rows.end, routing_.rows());
      const RowGroups round = routing_.Groups(rows);
      compute(round, terms);
      share_tokens([&](int64_t begin, int64_t end) {
        for (int64_t row = 0; row < round.rows; ++row) {
          if (round.tokens[row] < begin || round.tokens[row] >= end) continue;
          const AnyMatrix total = totals.From(round.tokens[row], 0);
          kernel_.store(1, width, terms.As<float>().From(row, 0), total, total);
        }
      });
    }
    if (totals.data == result) return;
    share_tokens([&](int64_t begin, int64_t end) {
      kernel_.store(end - begin, width, totals.As<float>().From(begin, 0), {}, sums.From(begin, 0));
    });
  }

  const GatedExperts& layer_;
  const ExpertsShape& shape_;
  const Microkernel& kernel_;
  ThreadPool& pool_;
  const ExpertsOperands& in_;
  std::byte* const workspace_;
  const Routing routing_;
};

GatedExperts::GatedExperts(const Microkernel& kernel, const ExpertsShape& shape, int threads)
    : shape_(shape),
      gemm_(kernel, shape.routing.choices(), std::max(shape.width, shape.hidden), threads),
      round_rows_(std::min(kRoundRows, shape.routing.choices())) {
  const auto round_bytes = [&](int64_t columns, DType dtype) {
    return RoundUp(round_rows_ * columns * SizeOf(dtype), kWorkspaceAlignment);
  };
  gemm_at_ = Routing::WorkspaceBytes(shape.routing);
  g_at_ = gemm_at_ + gemm_.workspace_bytes();
  u_at_ = g_at_ + round_bytes(shape.hidden, kernel.dtype);
  h_at_ = u_at_ + round_bytes(shape.hidden, kernel.dtype);
  products_at_ = h_at_ + round_bytes(shape.hidden, kernel.dtype);
  totals_at_ = products_at_ + round_bytes(std::max(shape.width, shape.hidden), DType::kF32);
}

int64_t GatedExperts::WorkspaceBytes() const {
  if (gemm_.kernel().dtype == DType::kF32) return totals_at_;
  return totals_at_ + (shape_.routing.tokens * shape_.width * kFloatBytes);
}

int64_t GatedExperts::WeightGradWorkspaceBytes(DType result_dtype) const {
  if (result_dtype == DType::kF32) return totals_at_;
  return totals_at_ + (shape_.hidden * shape_.width * kFloatBytes);
}

void GatedExperts::Forward(ThreadPool& pool, const ExpertsOperands& in, void* y, void* g, void* u,
                           void* workspace) const {
  Call(*this, pool, in, workspace).Forward(y, g, u);
}

void GatedExperts::InputGrad(ThreadPool& pool, const ExpertsOperands& in,
                             const InputGradArrays& arrays, void* workspace) const {
  Call(*this, pool, in, workspace).InputGrad(arrays);
}

void GatedExperts::WeightGrad(ThreadPool& pool, const ExpertsOperands& in,
                              const WeightGradArrays& arrays, void* workspace) const {
  Call(*this, pool, in, workspace).WeightGrad(arrays);
}

}  // namespace weft::runtime::inline math
