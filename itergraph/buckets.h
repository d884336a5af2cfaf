// Sends small tensors together, so that they pay for one transfer's latency:
//
//   %a = all_reduce %ga
//   %b = all_reduce %gb     ->     %a, %b = all_reduce %ga, %gb
#pragma once

#include <cstdint>

#include "autograd/passes/pass.h"

namespace weft {

struct BucketOptions {
  // A bucket closes once it holds this much. The first of its kind is small, so that the link gets
  // work early.
  int64_t first_bucket_bytes = 1 << 20;
  int64_t bucket_bytes = 4 << 20;
  // A tensor of this size or more stays alone: a bucket would copy it in and out.
  int64_t alone_bytes = 256 << 10;
  // A bucket or lone tensor that sends less starts where it is waited for, on the compute stream.
  int64_t least_overlapped_bytes = 32 << 10;
};

// "bucket": merges gradients' reductions in the order in which they become ready, and the gathers
// of updated parameters in the order of their next use. A bucket has one op, group of ranks,
// element type, reduction, stage and microbatch. It also overlaps these two kinds of transfer, down
// to a smaller size than "overlap" does, because there is always work to hide them under.
Pass BucketPass(const BucketOptions& options = {});

}  // namespace weft
