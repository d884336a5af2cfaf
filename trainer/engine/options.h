// How an engine trains a model, and on which ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ir/mesh.h"
#include "autograd/passes/pass.h"
#include "pipeline/pipeline.h"
#include "runtime/comm/communicator.h"
#include "runtime/link.h"
#include "sharding/params/offload.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/engine/initializers.h"
#include "trainer/machine/machine.h"

namespace weft {

enum class DeviceKind : uint8_t {
  kAuto,  // The CPU if the host has no GPU. GPUs that the ranks cannot use are an error.
  kCpu,
  kCuda,  // The program must link //runtime/cuda:gpu.
};

enum class Recompute : uint8_t {
  kNone,
  kFull,
  kAuto,  // As little as fits the memory limit.
};

enum class Precision : uint8_t {
  kAuto,  // bfloat16 on a GPU.
  kFloat32,
  kBFloat16,  // With float32 parameters and optimizer state.
};

enum class Overlap : uint8_t {
  kNone,  // Compute waits for each collective where it starts.
  kStep,  // Collectives run beside the compute of their own step.
  kFull,  // And the end of a step beside the start of the next.
};

struct EngineOptions {
  // The loss and the optimizer. If absent, a step only runs the graph and its own updates.
  std::optional<TrainingSpec> training = TrainingSpec();
  // The batch is split over its `dp` axis, and the stages are dealt out along `pp`, which is put
  // first. Marks follow their axes by name. Absent: the graph's.
  std::optional<Mesh> mesh;
  int microbatches = 1;
  ScheduleChoice schedule;
  // As in ZeroOptions.
  int zero = 0;
  int64_t zero_group = 0;
  Offload offload;
  Recompute recompute = Recompute::kNone;
  Precision precision = Precision::kAuto;
  Overlap overlap = Overlap::kFull;
  // Unset: DefaultInitializer(seed). State starts as zeros.
  Initializer initializer;
  uint64_t seed = 0;
  // Outputs that `Step` returns besides the loss. It computes no others.
  std::vector<std::string> step_outputs;

  DeviceKind device = DeviceKind::kAuto;
  // The passes decide by its costs, so all processes must give the same. One with GPUs needs them
  // here too, unless `device` is kCpu. Absent, or for the other kind of device: round figures.
  std::optional<Machine> machine;
  // For each rank. 0 shares out the cores.
  int threads = 0;
  // For each rank, in bytes. Absent: its share of the machine's memory, or of what is free.
  std::optional<int64_t> memory_limit;
  // Null: the ranks are threads of this process. Otherwise this process is one rank, all make the
  // same calls with the same batches, and the communicator must outlive the engine.
  Communicator* communicator = nullptr;
  // How long a thread waits for another rank. On GPUs, for the end of a step with transfers.
  absl::Duration timeout = absl::Minutes(5);
  LinkEmulation link;
  PassOptions passes;
};

struct SaveOptions {
  // Kept with the checkpoint, such as the place in the data. Those of the first process count.
  Attachments attachments;
  // Called on the writing thread, once the checkpoint is visible or has failed.
  std::function<void(const absl::Status&)> done;
};

struct RestoreOptions {
  // State that the checkpoint lacks, such as the moments of a weight that was frozen, starts as
  // zeros. Otherwise it is an error.
  bool allow_new_state = false;
};

}  // namespace weft
