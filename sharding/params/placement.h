// Decides when parameters are gathered and released, when gradients must have been reduced, and
// what is offloaded for how long. All of these draw on one memory budget. With two layers:
//
//   no room     gather 1, layer 1, gather 2, layer 2, ..., gather 1 again, backward of layer 1
//   some room   gather 2 starts before layer 1, which hides it
//   more room   parameter 1 is also kept until its backward, and so is gathered only once
#pragma once

#include <cstdint>
#include <vector>

#include "autograd/analysis/cost_model.h"
#include "autograd/passes/pass.h"

namespace weft {

struct PlacementOptions {
  // In bytes, for all that a rank holds, state included: one figure, or one for each pipeline rank.
  // The pass only estimates what a runtime will need. If a budget is too small, the result is the
  // program that needs the least memory.
  std::vector<int64_t> budgets = {0};
  // If not, each transfer is waited for where it starts.
  bool overlap = true;
  bool offload_activations = false;
  // Whether offloaded values stay in memory between their uses, where the budget has room.
  bool retain_offloaded = true;
  // A value is released only if at least this many nodes pass before its next use.
  int64_t shortest_release = 16;
  // Gathers smaller than this are merged, into buckets of up to four times this size.
  int64_t least_lone_gather_bytes = 256 << 10;
};

// "place-transfers": starts from a gather or reload before each use and a release after it. Then it
// spends what is left of the budget, in this order: on the head start that each transfer needs to
// be hidden; on keeping values, the most time saved per byte first; on starting earlier still.
// Runs last, on the unrolled graph. `costs` must outlive the pass.
Pass PlaceTransfersPass(PlacementOptions options, const CostModel& costs);

}  // namespace weft
