#pragma once

#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "autograd/base/status.h"
#include "runtime/cuda/general/parts.h"
#include "runtime/cuda/kernel.h"
#include "runtime/plan/moves.h"

namespace weft::runtime::cuda {

// Runs a list of strided copies on a GPU. Each has at most kMaxAxes axes.
class Mover {
 public:
  explicit Mover(absl::Span<const Move> moves) {
    for (const auto& [source, destination, shape, from, to, element_bytes] : moves) {
      const Walk<2> walk(shape, {from.strides, to.strides});
      steps_.push_back({source, destination, {walk, from.first, to.first, element_bytes}});
    }
  }

  absl::Status Launch(cudaStream_t stream, absl::Span<void* const> sources,
                      absl::Span<void* const> destinations) const {
    for (const auto& [source, destination, copy] : steps_) {
      if (sources[source] == destinations[destination]) continue;  // In place.
      WEFT_RETURN_IF_ERROR(
          ToStatus(LaunchBoxCopy(stream, copy, sources[source], destinations[destination])));
    }
    return absl::OkStatus();
  }

 private:
  struct Step {
    int source;
    int destination;
    BoxCopy copy;
  };

  std::vector<Step> steps_;
};

}  // namespace weft::runtime::cuda
