// Sorting, and top-k selection.
#include <algorithm>
#include <bit>
#include <type_traits>

#include "autograd/ops/indexing.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/numbers.h"
#include "runtime/cpu/loops.h"
#include "runtime/sort_key.h"

namespace weft::runtime {
namespace {

// Moves the `count` smallest keys to the front, in order.
void SortLeast(SortKey* keys, int64_t length, int64_t count) {
  // partial_sort uses a heap, which is fastest when `count` is a small part of `length`.
  if (count <= std::max<int64_t>(length / 32, 1))
    return std::partial_sort(keys, keys + count, keys + length);
  std::nth_element(keys, keys + count, keys + length);
  std::sort(keys, keys + count);
}

Kernel PrepareArgSort(const KernelSetup& setup) {
  const AxisLines lines(setup.operand(0).shape, IndexedAxis(setup.node));
  const AxisLines picks(setup.result().shape, IndexedAxis(setup.node));
  const uint32_t flip = setup.node.attr<bool>("descending") ? UINT32_MAX : 0;
  const int64_t parts = std::clamp<int64_t>(
      std::min(setup.operand(0).size() / kThreadGrain, lines.count()), 1, setup.threads);
  return WithNumberType(setup.operand(0).dtype, [&]<typename T>(T) {
    const auto sort_line = [=](int64_t line, const T* x, SortKey* keys, int32_t* out) {
      x += lines.At(line, 0);
      out += picks.At(line, 0);
      for (int64_t i = 0; i < lines.length; ++i) {
        const auto bits = std::bit_cast<uint32_t>(NumberOf(x[i * lines.inner]));
        keys[i] = MakeSortKey(OrderOfBits(bits, !std::is_integral_v<T>) ^ flip, i);
      }
      SortLeast(keys, lines.length, picks.length);
      for (int64_t i = 0; i < picks.length; ++i)
        out[i * picks.inner] = static_cast<int32_t>(PositionOf(keys[i]));
    };
    return Kernel(
        [=](const KernelCall& call) {
          call.pool.ForEachTask(parts, [&](int /*worker*/, int64_t part) {
            SortKey* keys = reinterpret_cast<SortKey*>(call.workspace) + (part * lines.length);
            const Range mine = EvenPart(lines.count(), 1, parts, part);
            for (int64_t line = mine.begin; line < mine.end; ++line)
              sort_line(line, call.operand<T>(0), keys, call.result<int32_t>());
          });
        },
        parts * lines.length * int64_t{sizeof(SortKey)});
  });
}

const KernelRegistration kArgSort({.op = "argsort",
                                   .prepare = PrepareArgSort,
                                   .handles_bf16 = true});

}  // namespace
}  // namespace weft::runtime
