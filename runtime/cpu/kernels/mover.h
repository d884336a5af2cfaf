#pragma once

#include <vector>

#include "absl/types/span.h"
#include "runtime/cpu/loops.h"
#include "runtime/plan/moves.h"

namespace weft::runtime {

// Runs a list of strided copies on the CPU.
class Mover {
 public:
  explicit Mover(absl::Span<const Move> moves) {
    for (const auto& [source, destination, shape, from, to, element_bytes] : moves)
      steps_.push_back({source, destination, BoxCopy(shape, from, to, element_bytes)});
  }

  void Run(ThreadPool& pool, absl::Span<void* const> sources,
           absl::Span<void* const> destinations) const {
    for (const auto& [source, destination, copy] : steps_) {
      if (sources[source] == destinations[destination]) continue;  // In place.
      copy.Run(pool, sources[source], destinations[destination]);
    }
  }

 private:
  struct Step {
    int source;
    int destination;
    BoxCopy copy;
  };

  std::vector<Step> steps_;
};

}  // namespace weft::runtime
