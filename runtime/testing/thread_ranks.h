// Runs graphs on thread ranks, with tensors as the reference interpreter has them.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "autograd/reference/interpreter.h"
#include "runtime/cpu_backend.h"
#include "runtime/executor.h"

namespace weft::runtime {

// Calls `body` on all ranks of the programs' mesh at once. Returns the error of the lowest rank.
absl::Status OnAllRanks(absl::Span<const Graph* const> programs, const Backend& backend,
                        absl::FunctionRef<absl::Status(Executor&)> body,
                        absl::Duration timeout = absl::Minutes(1));
inline absl::Status OnAllRanks(absl::Span<const Graph* const> programs, int threads,
                               absl::FunctionRef<absl::Status(Executor&)> body) {
  return OnAllRanks(programs, CpuBackend(threads), body);
}

// Writes each input of the program that `inputs` has.
absl::Status WriteInputs(Executor& executor, int program, const Literals& inputs);

// Collective: the program's outputs, and the parameters and state that it updates.
absl::StatusOr<Evaluation> ReadResults(Executor& executor, int program);

// Runs the graph twice on `inputs`, the second time in an arena that is no longer zero. Every rank
// must gather what the interpreter gives, both times.
absl::Status CheckAgainstInterpreter(const Graph& graph, const Literals& inputs,
                                     const Backend& backend, double tolerance = 1e-5);
inline absl::Status CheckAgainstInterpreter(const Graph& graph, const Literals& inputs, int threads,
                                            double tolerance = 1e-5) {
  return CheckAgainstInterpreter(graph, inputs, CpuBackend(threads), tolerance);
}

}  // namespace weft::runtime
