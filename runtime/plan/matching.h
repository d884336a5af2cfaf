// The last check before launch: no order of collectives that could hang or pair up wrongly.
#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "runtime/plan/plan.h"

namespace weft {

// Plays out the streams of all ranks, whose plans are given in rank order, taking each collective
// to block until every member has reached it. The error says who waits for what.
absl::Status CheckCollectivesMatch(absl::Span<const Plan> plans);

}  // namespace weft
