// Who writes what: each element once, by a rank that holds it, and the ranks about equally.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "trainer/checkpoint/manifest.h"

namespace weft::trainer {

class Shares {
 public:
  explicit Shares(int ranks) : bytes_(ranks) {}

  // `held` has each rank's window of the next tensor; any two are equal or disjoint. Each piece is
  // some whole rows of its rank's window, and follows that rank's earlier pieces in its file.
  std::vector<Piece> Add(DType dtype, absl::Span<const std::optional<Window>> held);

 private:
  std::vector<int64_t> bytes_;  // So far, by rank.
};

}  // namespace weft::trainer
