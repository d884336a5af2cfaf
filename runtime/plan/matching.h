// The last check before launch: that the collectives cannot deadlock or pair up wrongly.
#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {

// Simulates the streams of the planned ranks, with each collective blocking until every member has
// reached it. The error says which ranks wait for what.
//
// A rank without a plan is assumed to make the same calls as its peers. So one rank of each
// pipeline stage is enough: the others run the same nodes in the same order, and send only to the
// ranks at the same position in other stages.
absl::Status CheckCollectivesMatch(absl::Span<const Plan> plans);

}  // namespace weft::runtime
