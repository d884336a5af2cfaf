// Schedules whose order is a fixed pattern. Each is valid for any positive arguments.
#pragma once

#include "pipeline/schedule/schedule.h"

namespace weft::pipeline {

// In these two, stage s is on rank s % ranks.
Schedule GPipe(int ranks, int microbatches, int chunks);
// With one chunk, this is plain 1F1B.
Schedule Interleaved1F1B(int ranks, int microbatches, int chunks);

// The least memory of all: one microbatch at a time, and nothing kept for a W.
Schedule OneAtATime(int ranks, int microbatches);

// From Qi et al., "Zero Bubble Pipeline Parallelism".
Schedule ZeroBubbleH1(int ranks, int microbatches);
Schedule ZeroBubbleH2(int ranks, int microbatches);

// In these two, the stages go down the ranks and back up.
Schedule ZeroBubbleV(int ranks, int microbatches);
// From DeepSeek's DualPipe. Where it overlaps a forward with a backward, one follows the other.
Schedule DualPipeV(int ranks, int microbatches);

}  // namespace weft::pipeline
