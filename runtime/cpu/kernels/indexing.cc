// Gather and scatter. Updates of one element combine in row-major order, on any number of threads.
#include "autograd/ops/indexing.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "autograd/ops/element.h"
#include "autograd/ops/shapes.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/numbers.h"
#include "runtime/cpu/loops.h"

namespace weft::runtime {
namespace {

// Pairs each element of the `listed` array with the element of the `indexed` array that its index
// selects. The listed array has one element for each index, after broadcasting: it is a gather's
// result, or a scatter's updates.
class IndexedLoops {
 public:
  static constexpr int64_t kNotHeld = -1;

  IndexedLoops(const Window& listed, const Window& indices, const Window& indexed, int axis)
      : nest_(listed.shape,
              {RowMajorStrides(listed.shape), BroadcastStrides(indices.shape, listed.shape.size()),
               StridesAcross(indexed.shape, axis)}),
        first_(indexed.offset[axis]),
        lines_(indexed.shape, axis) {}

  int64_t size() const { return nest_.size(); }

  // Calls visit(in_listed, in_indexed) for the listed elements from `begin` up to `end`.
  template <typename Visit>
  void ForEach(const int32_t* indices, int64_t begin, int64_t end, Visit visit) const {
    const int64_t index_step = nest_.inner_stride(1);
    const int64_t step = nest_.inner_stride(2);
    nest_.ForEachRun(begin, end, [&](const LoopNest::Offsets& at, int64_t length) {
      const int64_t listed = at[0];
      const int64_t line = at[2];
      if (index_step == 0 && step == 1 && Holds(indices[at[1]])) {
        // Whole rows move, in a loop that vectorises.
        const int64_t row = line + Offset(indices[at[1]]);
        for (int64_t i = 0; i < length; ++i) visit(listed + i, row + i);
        return;
      }
      for (int64_t i = 0; i < length; ++i) {
        const int32_t index = indices[at[1] + (i * index_step)];
        visit(listed + i, Holds(index) ? line + (i * step) + Offset(index) : kNotHeld);
      }
    });
  }

 private:
  static Shape StridesAcross(ShapeView shape, int axis) {
    Shape strides = BroadcastStrides(shape, shape.size());
    strides[axis] = 0;
    return strides;
  }

  bool Holds(int32_t index) const { return index >= first_ && index - first_ < lines_.length; }
  int64_t Offset(int32_t index) const { return (index - first_) * lines_.inner; }

  LoopNest nest_;
  int64_t first_;
  AxisLines lines_;
};

template <typename Word>
Kernel GatherWords(const IndexedLoops& loops) {
  return Kernel([loops](const KernelCall& call) {
    const Word* x = call.operand<Word>(0);
    Word* out = call.result<Word>();
    call.pool.ParallelFor(loops.size(), kThreadGrain, [&](int64_t begin, int64_t end) {
      loops.ForEach(call.operand<int32_t>(1), begin, end, [=](int64_t to, int64_t from) {
        out[to] = from == IndexedLoops::kNotHeld ? 0 : x[from];
      });
    });
  });
}

Kernel PrepareGather(const KernelSetup& setup) {
  const IndexedLoops loops(setup.result(), setup.operand(1), setup.operand(0),
                           IndexedAxis(setup.node));
  if (setup.result().element_bytes() == 1) return GatherWords<uint8_t>(loops);
  return setup.result().element_bytes() == 2 ? GatherWords<uint16_t>(loops)
                                             : GatherWords<uint32_t>(loops);
}

template <Reduction kReduction, typename Number>
Number Scattered(Number total, Number update) {
  if constexpr (kReduction != Reduction::kSum) {
    const bool stays = kReduction == Reduction::kMax ? total > update : total < update;
    return stays || std::isnan(total) ? total : update;
  } else if constexpr (std::is_integral_v<Number>) {
    return static_cast<Number>(int64_t{total} + update);
  } else {
    return total + update;
  }
}

// Each thread owns some of the result's rows. bfloat16 is combined as float32, in the workspace.
template <Reduction kReduction, typename T>
Kernel ScatterRows(const KernelSetup& setup) {
  using Number = decltype(NumberOf(T()));
  constexpr bool kWidens = !std::is_same_v<T, Number>;
  const ShardType& out = setup.result();
  const int axis = IndexedAxis(setup.node);
  const IndexedLoops loops(setup.operand(0), setup.operand(1), out, axis);
  const int64_t rows = std::max<int64_t>(out.shape[0], 1);
  // In this case row i of the updates affects only row i of the result, so a thread reads only the
  // updates of its own rows.
  const bool same_rows = axis > 0 && setup.operand(0).shape[0] == rows;
  const auto identity = static_cast<Number>(RoundTo(out.dtype, ReductionIdentity(kReduction)));
  const int64_t width = out.size() / rows;
  const int64_t grain = CeilDiv(kThreadGrain * rows, loops.size() + out.size() + 1);
  return Kernel(
      [=](const KernelCall& call) {
        const T* updates = call.operand<T>(0);
        auto* totals = static_cast<Number*>(kWidens ? call.workspace : call.results[0]);
        call.pool.ParallelFor(rows, grain, [&](int64_t first_row, int64_t end_row) {
          const int64_t begin = first_row * width;
          const int64_t end = end_row * width;
          std::fill(totals + begin, totals + end, identity);
          loops.ForEach(call.operand<int32_t>(1), same_rows ? loops.size() / rows * first_row : 0,
                        same_rows ? loops.size() / rows * end_row : loops.size(),
                        [=](int64_t from, int64_t to) {
                          if (to < begin || to >= end) return;
                          totals[to] = Scattered<kReduction>(totals[to], NumberOf(updates[from]));
                        });
          if constexpr (kWidens) {
            std::transform(totals + begin, totals + end, call.result<T>() + begin,
                           ElementFrom<T, Number>);
          }
        });
      },
      kWidens ? out.size() * kFloatBytes : 0);
}

Kernel PrepareScatter(const KernelSetup& setup) {
  return WithNumberType(setup.result().dtype, [&]<typename T>(T) {
    const Reduction reduction = ScatterReduction(setup.node);
    if (reduction == Reduction::kSum) return ScatterRows<Reduction::kSum, T>(setup);
    return reduction == Reduction::kMax ? ScatterRows<Reduction::kMax, T>(setup)
                                        : ScatterRows<Reduction::kMin, T>(setup);
  });
}

const KernelRegistration kGather({.op = "gather", .prepare = PrepareGather, .handles_bf16 = true});
const KernelRegistration kScatter({.op = "scatter",
                                   .prepare = PrepareScatter,
                                   .handles_bf16 = true});

}  // namespace
}  // namespace weft::runtime
