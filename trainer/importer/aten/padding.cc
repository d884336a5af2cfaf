// Padding, flipping and rolling.
#include <algorithm>
#include <string_view>
#include <utility>

#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// The amounts come in pairs, from the last axis backwards.
Tensor PaddedBy(AtenCall& c, std::string_view name, PadMode mode) {
  Tensor x = c.Get();
  const Shape amounts = c.Ints(name);
  double value = c.Number("value", 0);
  if (x.dtype() == DType::kBool) value = value != 0 ? 1 : 0;
  for (int64_t i = 0; i + 1 < std::ssize(amounts); i += 2) {
    const int64_t axis = -1 - (i / 2);
    auto [before, after] = std::pair(amounts[i], amounts[i + 1]);
    if (mode == PadMode::kCircular) {
      // Negative amounts crop the tensor first, and the padding then wraps around what is left.
      x = Pad(x, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
      before = std::max<int64_t>(before, 0);
      after = std::max<int64_t>(after, 0);
    }
    x = Pad(x, axis, before, after, mode, value);
  }
  return x;
}

Tensor PaddedInMode(AtenCall& c) {
  const std::string_view name = c.Text("mode", "constant");
  for (const auto& [known, mode] : {std::pair{"constant", PadMode::kConstant},
                                    {"reflect", PadMode::kReflect},
                                    {"replicate", PadMode::kReplicate},
                                    {"circular", PadMode::kCircular}}) {
    if (name == known) return PaddedBy(c, "pad", mode);
  }
  return c.Refuse("in this mode");
}

Tensor Rolled(AtenCall& c) {
  const Shape shifts = c.Ints("shifts");
  const Shape given = c.Ints("dims");
  const Shape axes = given.empty() ? Shape{0} : given;
  if (shifts.size() != axes.size()) return c.Refuse("without a shift for each axis");
  Tensor x = given.empty() ? Flattened(c.Get()) : AtLeastVector(c.Get());
  for (size_t i = 0; i < axes.size(); ++i) x = Roll(x, axes[i], shifts[i]);
  return Reshape(x, c.Get().shape());
}

Tensor Turned(AtenCall& c) {
  Tensor x = c.Get();
  const Shape axes = c.Ints("dims", {0, 1});
  const int64_t turns = ((c.Int("k", 1) % 4) + 4) % 4;
  if (axes.size() != 2 || !CheckAxis(axes[0], x.rank()).ok() || !CheckAxis(axes[1], x.rank()).ok())
    return c.Refuse("with these axes");
  Shape order = AxisRange(0, x.rank());
  if (turns % 2 == 1)
    std::swap(order[WrapAxis(axes[0], x.rank())], order[WrapAxis(axes[1], x.rank())]);
  if (turns >= 2) x = Flip(x, axes[0]);
  if (turns == 1 || turns == 2) x = Flip(x, axes[1]);
  return Permuted(x, order);
}

const AtenOps kPadding({
    {"pad constant_pad_nd", PaddedInMode},
    {"reflection_pad1d reflection_pad2d reflection_pad3d",
     [](AtenCall& c) { return PaddedBy(c, "padding", PadMode::kReflect); }},
    {"replication_pad1d replication_pad2d replication_pad3d",
     [](AtenCall& c) { return PaddedBy(c, "padding", PadMode::kReplicate); }},
    {"flip",
     [](AtenCall& c) {
       Tensor x = AtLeastVector(c.Get());
       for (const int64_t axis : c.Ints("dims")) x = Flip(x, axis);
       return Reshape(x, c.Get().shape());
     }},
    {"fliplr", [](AtenCall& c) { return Flip(c.Get(), 1); }},
    {"flipud", [](AtenCall& c) { return Flip(c.Get(), 0); }},
    {"roll", Rolled},
    {"rot90", Turned},
});

}  // namespace
}  // namespace weft::trainer
