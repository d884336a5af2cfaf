// Weft as a library: build a graph for the whole batch as if for one device, then drive it from
// your own loop.
//
//   Graph graph;
//   Builder b(&graph);
//   Tensor logits = MatMul(b.Input("x", F32({64, 10})), b.Parameter("w", F32({10, 3})));
//   b.Output("loss", CrossEntropy(logits, b.Input("labels", I32({64}))));
//
//   auto engine = Engine::Create(b, {.mesh = Mesh({{"dp", 2}})});
//   auto result = (*engine)->Step({{"x", x}, {"labels", labels}}, /*learning_rate=*/1e-2);
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"
#include "runtime/comm/communicator.h"
#include "trainer/engine/batch.h"
#include "trainer/engine/initializers.h"

namespace weft {

struct EngineOptions {
  // The loss and the optimizer. If absent, a step only runs the graph and its own updates.
  std::optional<TrainingSpec> training = TrainingSpec();
  // The batch is split over its `dp` axis. Marks follow their axes by name. Absent: the graph's.
  std::optional<Mesh> mesh;
  int microbatches = 1;
  // Unset: DefaultInitializer(seed). State starts as zeros.
  Initializer initializer;
  uint64_t seed = 0;
  // Outputs that `Step` returns besides the loss. It computes no others.
  std::vector<std::string> step_outputs;

  // For each rank. 0 shares out the cores.
  int threads = 0;
  // For each rank, in bytes. Absent: its share of what is available.
  std::optional<int64_t> memory_limit;
  // Null: the ranks are threads of this process. Otherwise this process is one rank, all make the
  // same calls with the same batches, and the communicator must outlive the engine.
  Communicator* communicator = nullptr;
  // How long a thread waits for another rank.
  absl::Duration timeout = absl::Minutes(5);
  PassOptions passes;
};

// A whole tensor, in row-major order.
struct HostTensor {
  TensorType type;
  std::vector<float> floats;      // For f32 and bf16.
  std::vector<int32_t> integers;  // For i32 and bool.
};

using Outputs = std::map<std::string, HostTensor, std::less<>>;

struct StepResult {
  double loss = 0;
  double grad_norm = 0;  // Before clipping.
  // How long compute stood still for transfers; the largest over the ranks.
  double stall_seconds = 0;
  Outputs outputs;
};

// One thread at a time may call an engine. A batch that is refused changes nothing.
class Engine {
 public:
  // Compiles, plans, allocates and initialises. A plan that does not fit the memory limit fails
  // with kResourceExhausted before anything is allocated.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const Graph& model,
                                                        const EngineOptions& options = {});
  // The same, unless building the graph failed.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const Builder& model,
                                                        const EngineOptions& options = {});
  ~Engine();

  // One update from one global batch.
  absl::StatusOr<StepResult> Step(const Batch& batch, double learning_rate = 0);
  // All the graph's outputs, without dropout. Changes nothing.
  absl::StatusOr<Outputs> Evaluate(const Batch& batch);

  // A parameter or state, whole, whatever its layout.
  absl::StatusOr<HostTensor> Read(std::string_view name);
  absl::Status Write(std::string_view name, ArrayRef values);

  int64_t steps() const;
  int64_t ranks() const;
  // The arena of the largest rank.
  int64_t planned_bytes() const;
  // The largest of a figure that each process gives.
  absl::StatusOr<double> MaxOverProcesses(double value);

  // From now on, times each op on this process's first rank.
  void StartProfiling();
  std::string Profile() const;

 private:
  class Impl;

  explicit Engine(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
