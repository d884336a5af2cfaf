// Reductions over any axes. The order in which elements combine is fixed by the shapes.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>

#include "autograd/ops/shapes.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/loops.h"
#include "runtime/cpu/math/softmax.h"
#include "runtime/cpu/math/sums.h"

namespace weft::runtime {
namespace {

// Each of these monoids is one way to reduce. It has an Element type, a State that an element
// converts to, and the three members below.
template <typename T, typename Accumulator>
struct SumOf {
  using Element = T;
  using State = Accumulator;

  static constexpr State kIdentity = 0;
  static State Merge(State a, State b) { return a + b; }
  static T Finish(State state) { return static_cast<T>(state); }
};

template <typename T, bool kMax>
struct ExtremeOf {
  using Element = T;
  using State = T;
  using Limits = std::numeric_limits<T>;

  static constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  static constexpr T kIdentity = kMax ? kLowest : kHighest;
  static T Merge(T a, T b) { return (kMax ? a > b : a < b) || std::isnan(a) ? a : b; }
  static T Finish(T state) { return state; }
};

struct LogSumExpOf {
  using Element = float;
  // Represents high + log(sum), which keeps the exponentials from overflowing.
  struct State {
    double high;
    double sum = 1;
  };

  static constexpr State kIdentity = {-std::numeric_limits<double>::infinity(), 1};
  static State Merge(State a, State b) {
    if (b.high > a.high || std::isnan(b.high)) std::swap(a, b);
    if (std::isfinite(a.high)) a.sum += b.sum * std::exp(b.high - a.high);
    return a;
  }
  static float Finish(State state) { return static_cast<float>(state.high + std::log(state.sum)); }
};

// The loops of a reduction, and how they are cut into tasks.
struct ReductionLoops {
  LoopNest kept;     // Over the operand and the result.
  LoopNest reduced;  // Over the operand.
  // With few results, the reduced loop is cut into parts whose states are merged at the end.
  int64_t parts = 1;
  // With many, the kept loop is cut instead.
  int64_t slices = 1;
};

ReductionLoops LoopsOf(const KernelSetup& setup) {
  constexpr int64_t kFewResults = 1024;
  constexpr int64_t kMaxParts = 32;
  const Shape& shape = setup.operand(0).shape;
  const Shape kept = KeptShape(setup.node, shape);
  Shape reduced = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (kept[axis] == shape[axis]) reduced[axis] = 1;
  }
  ReductionLoops loops = {LoopNest(kept, {RowMajorStrides(shape), RowMajorStrides(kept)}),
                          LoopNest(reduced, {RowMajorStrides(shape)})};
  const int64_t grains = NumElements(shape) / kThreadGrain;
  if (loops.kept.size() <= kFewResults) {
    loops.parts = std::clamp<int64_t>(grains, 1, kMaxParts);
  } else {
    loops.slices = std::clamp<int64_t>(grains, 1, setup.threads);
  }
  return loops;
}

template <typename T>
T Widened(T x) {
  return x;
}
float Widened(BF16 x) { return std::bit_cast<float>(static_cast<uint32_t>(x) << 16); }

template <typename Result, typename T>
Result Rounded(T x) {
  if constexpr (std::is_same_v<Result, BF16>) {
    return BF16{FloatToBF16(x)};
  } else {
    return x;
  }
}

// Where the monoid's elements are float, those of the operand and of the result may be BF16.
template <typename Monoid, typename Element = typename Monoid::Element, typename Result = Element>
class Reducer {
 public:
  using State = Monoid::State;

  static Kernel Prepare(ReductionLoops loops) {
    const int64_t states = loops.parts > 1 ? loops.parts * loops.kept.size() : 0;
    return Kernel(Reducer(std::move(loops)), states * sizeof(State));
  }

  void operator()(const KernelCall& call) const {
    const int64_t results = loops_.kept.size();
    const int64_t length = loops_.reduced.size();
    auto* const states = reinterpret_cast<State*>(call.workspace);
    call.pool.ForEachTask(loops_.parts * loops_.slices, [&](int /*worker*/, int64_t task) {
      const int64_t part = task % loops_.parts;
      const int64_t slice = task / loops_.parts;
      const Part job = {length * part / loops_.parts, length * (part + 1) / loops_.parts,
                        call.result<Result>(),
                        loops_.parts > 1 ? states + (part * results) : nullptr};
      loops_.kept.ForEachRun(results * slice / loops_.slices, results * (slice + 1) / loops_.slices,
                             [&](const LoopNest::Offsets& at, int64_t count) {
                               Reduce(job, call.operand<Element>(0) + at[0], at[1], count);
                             });
    });
    if (loops_.parts == 1) return;
    for (int64_t i = 0; i < results; ++i) {
      State state = states[i];
      for (int64_t part = 1; part < loops_.parts; ++part) {
        state = Monoid::Merge(state, states[(part * results) + i]);
      }
      call.result<Result>()[i] = Rounded<Result>(Monoid::Finish(state));
    }
  }

 private:
  static constexpr int64_t kLanes = 16;
  static constexpr int64_t kColumns = 512;

  // A range of the reduced loop, and where its outcomes go.
  struct Part {
    int64_t begin;
    int64_t end;
    Result* results;
    State* states;  // Gets the partial results. Null if the range is the whole loop.

    void Store(int64_t index, State state) const {
      if (states != nullptr) states[index] = state;
      if (states == nullptr) results[index] = Rounded<Result>(Monoid::Finish(state));
    }
  };

  explicit Reducer(ReductionLoops loops) : loops_(std::move(loops)) {}

  static void Accumulate(State* __restrict states, const Element* x, int64_t count) {
    for (int64_t i = 0; i < count; ++i) states[i] = Monoid::Merge(states[i], State{Widened(x[i])});
  }

  static State Fold(State state, const Element* x, int64_t count) {
    int64_t done = 0;
    if (count >= 2 * kLanes) {
      std::array<State, kLanes> lanes;
      lanes.fill(Monoid::kIdentity);
      for (; done + kLanes <= count; done += kLanes) Accumulate(lanes.data(), x + done, kLanes);
      for (const State& lane : lanes) state = Monoid::Merge(state, lane);
    }
    for (; done < count; ++done) state = Monoid::Merge(state, State{Widened(x[done])});
    return state;
  }

  // Makes `count` results from `first` on. Whichever loop is contiguous goes innermost.
  void Reduce(const Part& part, const Element* x, int64_t first, int64_t count) const {
    const int64_t step = loops_.reduced.inner_stride(0);
    if (step == 1) {
      for (int64_t i = 0; i < count; ++i) {
        State state = Monoid::kIdentity;
        loops_.reduced.ForEachRun(
            part.begin, part.end, [&](const LoopNest::Offsets& at, int64_t length) {
              state = Fold(state, x + (i * loops_.kept.inner_stride(0)) + at[0], length);
            });
        part.Store(first + i, state);
      }
      return;
    }
    std::array<State, kColumns> states;
    for (int64_t column = 0; column < count; column += kColumns) {
      const int64_t width = std::min(kColumns, count - column);
      std::fill_n(states.begin(), width, Monoid::kIdentity);
      loops_.reduced.ForEachRun(
          part.begin, part.end, [&](const LoopNest::Offsets& at, int64_t rows) {
            for (int64_t row = 0; row < rows; ++row) {
              Accumulate(states.data(), x + column + at[0] + (row * step), width);
            }
          });
      for (int64_t i = 0; i < width; ++i) part.Store(first + column + i, states[i]);
    }
  }

  ReductionLoops loops_;
};

template <typename Monoid>
Kernel PrepareOnFloats(const KernelSetup& setup) {
  if (setup.operand(0).dtype == DType::kF32) return Reducer<Monoid>::Prepare(LoopsOf(setup));
  return WithFloatType(setup.result().dtype, [&]<typename Result>(Result) {
    return Reducer<Monoid, BF16, Result>::Prepare(LoopsOf(setup));
  });
}

template <bool kMax>
Kernel PrepareExtreme(const KernelSetup& setup) {
  return IsFloat(setup.result().dtype) ? PrepareOnFloats<ExtremeOf<float, kMax>>(setup)
                                       : Reducer<ExtremeOf<int32_t, kMax>>::Prepare(LoopsOf(setup));
}

Kernel PrepareSum(const KernelSetup& setup) {
  // SumOfRows adds in float32, which is accurate enough for up to this many rows.
  constexpr int64_t kMaxFastRows = 8192;
  ReductionLoops loops = LoopsOf(setup);
  if (setup.result().dtype == DType::kI32)
    return Reducer<SumOf<uint32_t, uint32_t>>::Prepare(std::move(loops));
  const int64_t rows = loops.reduced.size();
  const int64_t width = loops.kept.size();
  const bool leading =
      loops.reduced.flat() && loops.kept.flat() && loops.reduced.inner_stride(0) == width;
  if (!leading || width == 1 || rows > kMaxFastRows)
    return PrepareOnFloats<SumOf<float, double>>(setup);
  return Kernel(
      [=, terms = setup.operand(0).dtype, totals = setup.result().dtype](const KernelCall& call) {
        SumOfRows(call.pool, rows, width, {terms, call.operands[0]}, {totals, call.results[0]},
                  call.workspace);
      },
      SumOfRowsWorkspaceBytes(width, setup.threads));
}

Kernel PrepareLogSumExp(const KernelSetup& setup) {
  const ReductionLoops loops = LoopsOf(setup);
  const bool trailing = loops.reduced.flat() && loops.reduced.inner_stride(0) == 1;
  if (!trailing || setup.result().dtype != DType::kF32) return PrepareOnFloats<LogSumExpOf>(setup);
  return Kernel([rows = loops.kept.size(), width = loops.reduced.size()](const KernelCall& call) {
    SoftmaxStats(call.pool, rows, width, /*first_class=*/0, call.operand(0), /*targets=*/nullptr,
                 call.result(), /*picked=*/nullptr);
  });
}

Kernel PrepareSumSquares(const KernelSetup& setup) {
  return Kernel([count = setup.operand(0).size(),
                 dtype = setup.result().dtype](const KernelCall& call) {
    WriteElement(dtype, SumOfSquares(call.pool, count, {dtype, call.operands[0]}), call.results[0]);
  });
}

KernelRegistration RegisterReduction(std::string op, Kernel (*prepare)(const KernelSetup&)) {
  return KernelRegistration({.op = std::move(op), .prepare = prepare, .handles_bf16 = true});
}

const std::array kReductions = {
    RegisterReduction("reduce_sum", PrepareSum),
    RegisterReduction("reduce_max", PrepareExtreme<true>),
    RegisterReduction("reduce_min", PrepareExtreme<false>),
    RegisterReduction("reduce_logsumexp", PrepareLogSumExp),
    RegisterReduction("sum_squares", PrepareSumSquares),
};

}  // namespace
}  // namespace weft::runtime
