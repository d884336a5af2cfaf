// What a kind of device gives the compiler and the executor.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/comm/communicator.h"
#include "runtime/plan/plan.h"
#include "runtime/plan/planner.h"
#include "runtime/profile.h"

namespace weft {

// One rank's plan on its device: the memory, which starts as zeros, the streams and the kernels.
class LoadedPlan {
 public:
  using Filler = absl::FunctionRef<absl::Status(void* host)>;
  using Reader = absl::FunctionRef<absl::Status(const void* host)>;

  virtual ~LoadedPlan() = default;

  // Between runs, these lend the host the bytes at an offset of the plan. `fill` sets them all.
  virtual absl::Status Write(int64_t offset, int64_t bytes, Filler fill) = 0;
  virtual absl::Status Read(int64_t offset, int64_t bytes, Reader read) = 0;

  // Returns once the program has ended. A failure aborts the communicator, and is final.
  virtual absl::Status Run(int program, bool timed) = 0;

  // As the executor's functions of these names.
  virtual double stall_seconds() const = 0;
  virtual std::vector<TimedSpan> Timeline(int program) const = 0;
  virtual void AddProfile(std::map<std::string, OpProfile>& by_op) const = 0;
};

// Only `Load` needs the device to be present.
class Backend : public Device {
 public:
  // Whether the device runs `node` as it is; if not, decompose it.
  virtual bool HasKernel(const Node& node) const = 0;

  // Collective. Both arguments must outlive the result.
  virtual absl::StatusOr<std::unique_ptr<LoadedPlan>> Load(const Plan& plan,
                                                           Communicator& communicator) const = 0;
};

// Each rank on a host uses the GPU that has its local rank's number.
struct GpuRequest {
  int64_t ranks = 1;  // Of the whole job.
  int64_t ranks_on_host = 1;
  int only_local_rank = -1;  // If this process is just one of them.
};

struct GpuOffer {
  std::string name;
  int64_t arena_bytes = 0;  // What each rank can have, after a margin for the libraries.
  double compute_capability = 0;
  int visible_gpus = 0;  // To this process, whether or not its ranks take them.
};

class GpuBackend : public Backend {
 public:
  // Says what is missing, if anything. Only a host with no driver or no GPU at all gives kNotFound.
  virtual absl::StatusOr<GpuOffer> Survey(const GpuRequest& request) const = 0;

  // Whether the libraries load that training can do without, but is faster with.
  virtual absl::Status LoadOptionalLibraries() const { return absl::OkStatus(); }
  // Why a plan that was loaded since the last call fell back to slower kernels, or OK if none did.
  virtual absl::Status TakeFallback() const { return absl::OkStatus(); }
};

// Linking //runtime/cuda:gpu registers one, so that nothing else depends on CUDA.
class GpuBackendRegistration {
 public:
  explicit GpuBackendRegistration(std::shared_ptr<const GpuBackend> backend);
};

// Null in a program that was built without.
std::shared_ptr<const GpuBackend> FindGpuBackend();

}  // namespace weft
