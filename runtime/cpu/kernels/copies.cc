// Ops that only move elements about within a rank.
#include <array>
#include <string>
#include <utility>

#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/mover.h"
#include "runtime/cpu/loops.h"
#include "runtime/plan/moves.h"

namespace weft {
namespace {

Kernel Prepare(const KernelSetup& setup) {
  const Rearrangement work = RearrangementOf(setup);
  return Kernel([fill = work.fill, mover = Mover(work.moves), dtype = setup.result().dtype,
                 count = setup.result().size()](const KernelCall& call) {
    if (fill) FillWith(dtype, *fill, count, call.results[0]);
    mover.Run(call.pool, call.operands, call.results);
  });
}

KernelRegistration Register(std::string op) {
  return KernelRegistration({.op = std::move(op), .prepare = Prepare, .handles_bf16 = true});
}

const std::array kCopies = {
    Register("transpose"), Register("broadcast"), Register("slice"),    Register("slice_scatter"),
    Register("concat"),    Register("split"),     Register("assemble"), Register("to_partial"),
};

}  // namespace
}  // namespace weft
