// Least squares for the three terms of an op's time.
#pragma once

#include <array>

#include "absl/types/span.h"

namespace weft::trainer {

using Terms = std::array<double, 3>;

struct Observation {
  Terms amounts;  // Such as calls, flops and bytes.
  double seconds;
  double weight;  // Its error counts this many times.
};

// The seconds for a unit of each amount, none negative.
Terms FitCosts(absl::Span<const Observation> observations);

}  // namespace weft::trainer
