// Plans the collectives and slices that turn any layout into any other.
//
//   <_, _ | sum dp>  to  <dp, _>     reduce_scatter
//   <dp, _>          to  <_, dp>     all_to_all
//   <dp, _>          to  <_, tp>     assemble (a local slice), then all_gather
#pragma once

#include <string_view>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/ir/layout.h"

namespace weft {

struct ReshardStep {
  std::string_view op;  // A collective, "assemble" or "to_partial".
  Layout layout;        // Of its result.
};

// Slices as early and gathers as late as it can, so that the least data moves. The microbatch axis
// moves only in all-reduces and all-gathers of its own, which unrolling turns into local work.
std::vector<ReshardStep> PlanReshard(const Layout& from, const Layout& to);

// In bytes that one rank sends, with a fixed charge for each collective.
double ReshardCost(const TensorType& type, const Layout& from, const Layout& to);

// Whether `cut` of a layout on `mesh` separates microbatches.
bool IsMicrobatchCut(const Mesh& mesh, const Cut& cut);

}  // namespace weft
