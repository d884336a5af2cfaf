// Fits a program to the memory limit. Passes only estimate memory, so this compiles and plans it
// for real, and gives up speed a step at a time until the arena fits.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "trainer/compiler/compile.h"

namespace weft {

// What the fitter gives up, in order, starting with `rung` itself. Each rung is slower than the one
// before, and should be leaner. None has a budget for transfers.
std::vector<CompileOptions> MemoryLadder(CompileOptions rung, bool may_recompute);
// On a rung, all pipeline ranks recompute this much.
double AmountRecomputed(const CompileOptions& rung);

// The bytes that each pipeline rank needs under some choices.
using MeasureMemory =
    absl::FunctionRef<absl::StatusOr<std::vector<int64_t>>(const CompileOptions&)>;

struct FitRequest {
  int64_t limit = 0;
  bool may_recompute = false;
  // About how large the step is. A large one may leave some memory unused.
  int64_t nodes = 0;
};

// A large step is first fitted by `sketch`, which is quick but leaves some memory out.
// The result is the last that was measured to fit. If nothing does, it is the leanest that was
// tried, and with that one's size as the limit, the search succeeds.
absl::StatusOr<CompileOptions> FitToMemory(const CompileOptions& fastest, FitRequest request,
                                           MeasureMemory measure, MeasureMemory sketch);

}  // namespace weft
