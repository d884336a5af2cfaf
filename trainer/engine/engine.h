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
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"
#include "runtime/profile.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/engine/batch.h"
#include "trainer/engine/initializers.h"
#include "trainer/engine/options.h"

namespace weft {

// A whole tensor, in row-major order.
struct HostTensor {
  TensorType type;
  std::vector<float> floats;      // For f32 and bf16.
  std::vector<int32_t> integers;  // For i32 and bool.
};

using Outputs = std::map<std::string, HostTensor, std::less<>>;

struct StepResult {
  double loss = 0;
  // Before clipping. If no update needs the norm, its sum may be left to the next step. It is then
  // NaN here, and arrives as the next step's `previous_grad_norm`, or from `Flush`.
  double grad_norm = 0;
  bool grad_norm_is_late = false;
  double previous_grad_norm = 0;
  // The gradients were not finite, so no rank updated its parameters or moments.
  bool skipped = false;
  // How long compute waited for transfers, on the rank that waited longest. GPUs measure it only
  // while profiling or tracing, and otherwise give 0.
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
  // The same, but returns the builder's error if building the graph failed.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const Builder& model,
                                                        const EngineOptions& options = {});
  ~Engine();

  // One update from one global batch. Its end may be left to run inside the next step.
  absl::StatusOr<StepResult> Step(const Batch& batch, double learning_rate = 0);
  // Finishes what the latest step left pending, and returns that step's gradient norm. The calls
  // that read or write do this first, so they never see a step half done.
  absl::StatusOr<double> Flush();
  // All the graph's outputs, without dropout. Changes nothing.
  absl::StatusOr<Outputs> Evaluate(const Batch& batch);

  // A parameter or state, whole, whatever its layout. A frozen one may be bf16: see FrozenStorage.
  absl::StatusOr<HostTensor> Read(std::string_view name);
  // One window of it. This needs no more memory than the window takes.
  absl::StatusOr<HostTensor> Read(std::string_view name, const Window& part);
  absl::Status Write(std::string_view name, ArrayRef values);

  // Writes the parameters, the state and the count of steps to the folder `path`, which appears
  // only once it is complete and on the disk. It replaces a checkpoint at that path, and refuses to
  // replace anything else.
  absl::Status Save(const std::string& path, Attachments attachments = {});
  // The same in the background, while steps go on. It first finishes any earlier save.
  absl::Status StartSave(const std::string& path, SaveOptions options = {});
  // Waits for that, and gives its result.
  absl::Status FinishSave();
  // Resumes from a checkpoint of the same graph, saved under any layout, and returns its
  // attachments. If the checkpoint is damaged or is of another graph, nothing changes.
  absl::StatusOr<Attachments> Restore(const std::string& path);
  absl::Status Restore(const Checkpoint& checkpoint, const RestoreOptions& options = {});

  // "cuda (NVIDIA H100)" or "cpu".
  const std::string& device() const;
  int64_t steps() const;
  int64_t ranks() const;
  // The size of the largest rank's arena, which holds all of its tensors.
  int64_t planned_bytes() const;
  // Every process gives a value, and each gets the largest.
  absl::StatusOr<double> MaxOverProcesses(double value);

  // From now on, times each op on this process's first rank.
  void StartProfiling();
  std::vector<OpProfile> OpProfiles() const;  // The slowest first.
  std::string Profile() const;                // The same as a table.
  // While this is on, every op of every rank is recorded.
  absl::Status SetTracing(bool on);
  // What has been recorded, as a file for Perfetto.
  absl::StatusOr<std::string> Trace();

 private:
  class Impl;

  explicit Engine(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
