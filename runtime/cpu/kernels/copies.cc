// Ops that only move elements about within a rank.
#include <array>
#include <string>
#include <utility>

#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/mover.h"
#include "runtime/cpu/loops.h"
#include "runtime/plan/moves.h"

namespace weft::runtime {
namespace {

Kernel PrepareCopy(const KernelSetup& setup) {
  const Rearrangement work = RearrangementOf(setup);
  return Kernel([fill = work.fill, mover = Mover(work.moves), dtype = setup.result().dtype,
                 count = setup.result().size()](const KernelCall& call) {
    if (fill) FillWith(dtype, *fill, count, call.results[0]);
    mover.Run(call.pool, call.operands, call.results);
  });
}

KernelRegistration RegisterCopy(std::string op) {
  return KernelRegistration({.op = std::move(op), .prepare = PrepareCopy, .handles_bf16 = true});
}

const std::array kCopies = {
    RegisterCopy("transpose"),     RegisterCopy("broadcast"),  RegisterCopy("slice"),
    RegisterCopy("slice_scatter"), RegisterCopy("concat"),     RegisterCopy("split"),
    RegisterCopy("assemble"),      RegisterCopy("to_partial"),
};

}  // namespace
}  // namespace weft::runtime
