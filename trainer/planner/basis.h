// What a prediction assumes: the kernels that it prices, and how far it has been checked.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "autograd/ir/graph.h"
#include "trainer/io/json.h"
#include "trainer/machine/machine_costs.h"

namespace weft::trainer {

struct PricedAttention {
  std::string_view pass;      // "forward" or "backward".
  std::string_view kernel;    // "cudnn", "tiled" or "cpu".
  std::string_view why_slow;  // Why a GPU does not use cuDNN.
  double flops_per_s = 0;     // Of one GPU or core.

  bool operator==(const PricedAttention&) const = default;
  Json ToJson() const;
  std::string ToString() const;
};

// Each kernel that takes some of a step's attention.
std::vector<PricedAttention> AttentionKernelsOf(const Graph& step, const MachineCosts& costs);

// How predictions for a machine have compared with measured steps.
struct Evidence {
  std::string_view level;  // "unchecked", or "other_host" if they were checked on a similar one.
  std::string_view summary;
};

Evidence EvidenceFor(const Machine& machine);

}  // namespace weft::trainer
