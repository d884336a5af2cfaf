// Packs large blocks first, each at the lowest address that is free for its whole lifetime. Unlike
// the skyline it fills holes, which matters where a pipeline's microbatches overlap in time and
// have blocks of very different sizes.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "runtime/plan/packing.h"

namespace weft::runtime {

// No block is in use after `end`. Leaves `live_bytes` unset.
Packing PackFirstFit(absl::Span<const Block> blocks, int64_t end);

}  // namespace weft::runtime
