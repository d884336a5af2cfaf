// The ranks of a pipeline stage are a slice of the mesh. They all run the same nodes.
#pragma once

#include "autograd/ir/graph.h"

namespace weft::autograd {

// 1 if the mesh does not start with a pipeline axis.
inline int PipelineRanks(const Mesh& mesh) {
  return mesh.FindAxis(kPipelineAxis) == 0 ? static_cast<int>(mesh.axes()[0].size) : 1;
}

// The first rank of a slice, which holds its largest shards.
inline int FirstRankOf(const Mesh& mesh, int pipeline_rank) {
  return static_cast<int>(mesh.size() / PipelineRanks(mesh)) * pipeline_rank;
}

// The first rank that holds the value.
inline int64_t FirstRankOf(const Value& value) {
  return (value.layout() ? value.layout()->mesh : value.graph().mesh()).RankAt(0);
}

// The first slice that holds the value.
inline int PipelineRankOf(const Value& value) {
  const Mesh& mesh = value.graph().mesh();
  if (!value.layout() || PipelineRanks(mesh) == 1) return 0;
  return static_cast<int>(FirstRankOf(value) / FirstRankOf(mesh, 1));
}

}  // namespace weft::autograd
