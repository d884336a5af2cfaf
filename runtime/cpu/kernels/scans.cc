// Cumulative sums. Floats are summed in float64, so that rounding errors do not build up along a
// long axis.
#include <algorithm>
#include <array>
#include <type_traits>

#include "autograd/ops/indexing.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/numbers.h"
#include "runtime/cpu/loops.h"

namespace weft::runtime {
namespace {

// This many adjacent lines advance together, so that whole cache lines are used.
constexpr int64_t kLinesAtOnce = 64;

template <typename T>
void SumAlong(const AxisLines& lines, bool reverse, int64_t count, const T* x, T* out) {
  std::array<std::conditional_t<std::is_integral_v<T>, int64_t, double>, kLinesAtOnce> totals;
  std::fill_n(totals.begin(), count, 0);
  for (int64_t step = 0; step < lines.length; ++step) {
    const int64_t at = (reverse ? lines.length - 1 - step : step) * lines.inner;
    for (int64_t i = 0; i < count; ++i)
      out[at + i] = ElementFrom<T>(totals[i] += NumberOf(x[at + i]));
  }
}

Kernel PrepareCumSum(const KernelSetup& setup) {
  const AxisLines lines(setup.result().shape, IndexedAxis(setup.node));
  const bool reverse = setup.node.attr<bool>("reverse");
  return WithNumberType(setup.result().dtype, [&]<typename T>(T) {
    return Kernel([=](const KernelCall& call) {
      const auto sum_lines = [&](int64_t line, int64_t end) {
        while (line < end) {
          const int64_t count =
              std::min({kLinesAtOnce, end - line, lines.inner - (line % lines.inner)});
          const int64_t first = lines.At(line, 0);
          SumAlong(lines, reverse, count, call.operand<T>(0) + first, call.result<T>() + first);
          line += count;
        }
      };
      call.pool.ParallelFor(lines.count(), CeilDiv(kThreadGrain, lines.length), sum_lines);
    });
  });
}

const KernelRegistration kCumSum({.op = "cumsum", .prepare = PrepareCumSum, .handles_bf16 = true});

}  // namespace
}  // namespace weft::runtime
