// Ops that only move elements about within a rank.
#include <array>

#include "autograd/base/status.h"
#include "runtime/cuda/general/binding.h"
#include "runtime/cuda/general/mover.h"
#include "runtime/plan/moves.h"

namespace weft::runtime::cuda {
namespace {

Kernel PrepareCopy(const BoundNode& bound) {
  const Rearrangement work = RearrangementOf(bound);
  return {[fill = work.fill ? Filling(bound.result(), *work.fill).run : nullptr,
           mover = Mover(work.moves)](const KernelCall& call) -> absl::Status {
    if (fill) WEFT_RETURN_IF_ERROR(fill(call));
    return mover.Launch(call.stream, call.operands, call.results);
  }};
}

const std::array kCopies = {
    RegisterStrided("transpose", PrepareCopy), RegisterStrided("broadcast", PrepareCopy),
    RegisterStrided("slice", PrepareCopy),     RegisterStrided("slice_scatter", PrepareCopy),
    RegisterStrided("concat", PrepareCopy),    RegisterStrided("split", PrepareCopy),
    RegisterStrided("assemble", PrepareCopy),  RegisterStrided("to_partial", PrepareCopy),
};

}  // namespace
}  // namespace weft::runtime::cuda
