// The compile driver: from a model written for one device to the program that every rank runs.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ir/graph.h"
#include "autograd/passes/chunk_loss.h"
#include "autograd/passes/pass.h"
#include "itergraph/overlap.h"
#include "sharding/notes.h"

namespace weft {

struct CompileOptions {
  // If set, backward and the update are added.
  std::optional<TrainingSpec> training;
  int microbatches = 1;
  LossChunking loss_chunking;
  int64_t least_overlapped_bytes = kLeastOverlappedBytes;
  PassOptions passes;
  ShardingNotes* notes = nullptr;
};

// The passes that follow differentiation, in order.
std::vector<Pass> LoweringPasses(const CompileOptions& options);

// Compiles `graph`, for its own mesh, in place.
absl::Status Compile(Graph& graph, const CompileOptions& options);

}  // namespace weft
