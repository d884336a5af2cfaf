// Tensor and context parallelism for a model that has no marks for them. Run these passes before
// differentiation: they only add marks, which "complete" and "partition" then act on.
//
// "tensor-parallel" joins the graph's axes into classes that the sharding rules split alike, such
// as an MLP's hidden units or attention's heads. Each class that reaches a weight is a candidate.
// Splitting it saves compute and memory, and costs a transfer wherever a value enters or leaves it.
// The candidates with the least cost for their saving are taken first. For an MLP, that gives
// Megatron's plan:
//
//   %up = parameter : f32[16,64]           %up = parameter : f32[16,64]<_, tp>
//   %down = parameter : f32[64,16]         %down = parameter : f32[64,16]<tp, _>
//                                          %x2 = identity %x : <?, ?>     # reduces its gradient
//   %h = matmul %x, %up              =>    %h = matmul %x2, %up
//   %g = gelu %h                           %g = gelu %h
//   %y = matmul %g, %down                  %y = matmul %g, %down
//                                          %y2 = identity %y : <?, ?>     # reduces the sum
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "autograd/analysis/cost_model.h"
#include "autograd/passes/pass.h"

namespace weft {

inline constexpr std::string_view kTensorAxis = "tp";
// ZeRO shards state over this axis too, as well as over `dp`.
inline constexpr std::string_view kContextAxis = "cp";

struct TensorParallelOptions {
  // For a parameter's name, the axis to split, or none to keep it whole. A parameter that is left
  // out is split only if it shares the class of one that is named. If this is empty, the pass
  // chooses by cost.
  std::map<std::string, std::optional<int>, std::less<>> splits;
  // Between the split parts of the model, split attention's sequence over tp too.
  bool sequence_parallel = false;
};

// "tensor-parallel": splits weights over the mesh's `tp` axis. It does nothing if a mark uses that
// axis or a sub-mesh, and a parameter with any other mark keeps it. `costs` must outlive the pass.
Pass TensorParallelPass(TensorParallelOptions options, const CostModel& costs);

// "context-parallel": splits the queries of every attention over the mesh's `cp` axis, unless a
// mark uses that axis or a sub-mesh. Completion spreads the split to the rest of the sequence.
Pass ContextParallelPass();

// Whether the graph has attention, and so a sequence to split.
bool HasSequence(const Graph& graph);

}  // namespace weft
