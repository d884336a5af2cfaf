// The passes from a model written for one device to the program that every rank runs.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "autograd/analysis/cost_model.h"
#include "autograd/passes/chunk_loss.h"
#include "autograd/passes/pass.h"
#include "autograd/passes/precision.h"
#include "itergraph/buckets.h"
#include "itergraph/overlap.h"
#include "pipeline/pipeline.h"
#include "runtime/cpu/device.h"
#include "sharding/notes.h"
#include "sharding/params/placement.h"
#include "trainer/engine/options.h"

namespace weft {

// For a graph that belongs to no job: any number of ranks on one CPU host, with a core each.
std::shared_ptr<const CostModel> DefaultCosts();

// Every choice that the passes need. The options must outlive the passes that are made from them.
struct CompileOptions {
  // What the user asked for. The fields below are worked out from it, or chosen by the fitter.
  EngineOptions settings;
  // A node that has no kernel is decomposed.
  std::function<bool(const Node&)> has_kernel = HasCpuKernel;
  PrecisionPolicy precision;
  // The pipeline rank of each stage, from the schedule. With one stage there is no pipeline.
  std::vector<int> placement = {0};
  Homes homes;
  bool whole_accumulators = false;  // As in ZeroOptions.
  int64_t offloaded_update_bytes = 4 << 20;
  // The amount on each pipeline rank. Empty: none.
  std::vector<double> recompute;
  // Its `overlap` holds for all collectives.
  PlacementOptions transfers;
  LossChunking loss_chunking;
  int64_t least_overlapped_bytes = kLeastOverlappedBytes;
  BucketOptions buckets;
  // Whether the end of a step may move into the next, after the passes.
  bool moves = false;
  std::shared_ptr<const CostModel> costs = DefaultCosts();
  ShardingNotes* notes = nullptr;

  bool pipelined() const { return placement.size() > 1; }
  int pipeline_ranks() const;
};

// Replaces the sizes that suit a CPU.
void TuneForGpu(CompileOptions& options);

// Before differentiation: gives the model its stages.
std::vector<Pass> StagePasses(const CompileOptions& options);
// After it: gives every value a layout. Nothing here depends on the memory limit.
std::vector<Pass> LayoutPasses(const CompileOptions& options);
// The first of the rest, which leave one microbatch's nodes as they will run.
std::vector<Pass> BodyPasses(const CompileOptions& options);
// All of the rest.
std::vector<Pass> ProgramPasses(const CompileOptions& options);
// The layout and program passes together.
std::vector<Pass> LoweringPasses(const CompileOptions& options);

}  // namespace weft
