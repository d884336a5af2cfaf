// How many tokens travel between ranks that share out experts, if the router spreads them evenly.
#pragma once

#include <cstdint>

#include "autograd/ir/graph.h"
#include "trainer/machine/machine.h"

namespace weft::trainer {

struct Routing {
  int64_t experts;
  int64_t held;   // By one rank.
  int64_t picks;  // Distinct experts for each token.
};

// The share of the others' tokens that a rank receives. On a CPU those are the ones that pick any
// of its experts. A GPU receives all, since NCCL takes its sizes from the host.
double ShareOfTokensSent(const Machine& machine, const Routing& routing);

// The same for a `dispatch` or a `combine`. Any other collective sends all, which is 1.
double ShareSent(const Machine& machine, const Node& collective);

}  // namespace weft::trainer
