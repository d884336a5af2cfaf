// Ops that only move elements about within a rank.
#include <array>

#include "autograd/base/status.h"
#include "runtime/cuda/general/binding.h"
#include "runtime/cuda/general/mover.h"
#include "runtime/plan/moves.h"

namespace weft::cuda {
namespace {

Kernel Prepare(const BoundNode& bound) {
  const Rearrangement work = RearrangementOf(bound);
  return {[fill = work.fill ? Filling(bound.result(), *work.fill).run : nullptr,
           mover = Mover(work.moves)](const KernelCall& call) -> absl::Status {
    if (fill) WEFT_RETURN_IF_ERROR(fill(call));
    return mover.Launch(call.stream, call.operands, call.results);
  }};
}

const std::array kCopies = {
    RegisterStrided("transpose", Prepare), RegisterStrided("broadcast", Prepare),
    RegisterStrided("slice", Prepare),     RegisterStrided("slice_scatter", Prepare),
    RegisterStrided("concat", Prepare),    RegisterStrided("split", Prepare),
    RegisterStrided("assemble", Prepare),  RegisterStrided("to_partial", Prepare),
};

}  // namespace
}  // namespace weft::cuda
