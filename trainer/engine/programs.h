// The two programs of an engine, which share their parameters and state.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "trainer/engine/engine.h"

namespace weft {

struct Programs {
  std::unique_ptr<Graph> step;
  std::unique_ptr<Graph> evaluate;
};

absl::StatusOr<Programs> CompilePrograms(const Graph& model, const EngineOptions& options);

}  // namespace weft
