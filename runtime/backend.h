// The interface between a kind of device, and the compiler and executor.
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

  // Between runs, these call `fill` or `read` with a host pointer to the bytes at an offset of the
  // plan. `fill` must set all of them.
  virtual absl::Status Write(int64_t offset, int64_t bytes, Filler fill) = 0;
  virtual absl::Status Read(int64_t offset, int64_t bytes, Reader read) = 0;

  // Returns once the program has ended. A failure aborts the communicator, and later runs fail too.
  virtual absl::Status Run(int program, bool timed) = 0;

  // These report what the Executor's functions of the same names do.
  virtual double stall_seconds() const = 0;
  virtual std::vector<TimedSpan> Timeline(int program) const = 0;
  virtual void AddProfile(std::map<std::string, OpProfile>& by_op) const = 0;
};

// Only `Load` needs the device to be present.
class Backend : public Device {
 public:
  // Whether the device runs `node` as it is; if not, decompose it.
  virtual bool HasKernel(const Node& node) const = 0;

  // All ranks must call this together. Both arguments must outlive the result.
  virtual absl::StatusOr<std::unique_ptr<LoadedPlan>> Load(const Plan& plan,
                                                           Communicator& communicator) const = 0;
};

// Each rank on a host uses the GPU that has its local rank's number.
struct GpuRequest {
  int64_t ranks = 1;  // Of the whole job.
  int64_t ranks_on_host = 1;
  int only_local_rank = -1;  // Set if this process runs only one of the host's ranks.
};

struct GpuOffer {
  std::string name;
  int64_t arena_bytes = 0;  // What each rank can have, after a margin for the libraries.
  double compute_capability = 0;
  int visible_gpus = 0;  // How many GPUs this process can see, whether or not its ranks use them.
};

class GpuBackend : public Backend {
 public:
  // Checks the driver, GPUs and libraries, and fails with what is missing. Only a host with no
  // driver or no GPU at all gives kNotFound.
  virtual absl::StatusOr<GpuOffer> Survey(const GpuRequest& request) const = 0;

  // Loads the libraries that make training faster but are not required, such as cuDNN.
  virtual absl::Status LoadOptionalLibraries() const { return absl::OkStatus(); }
  // Why a plan that was loaded since the last call fell back to slower kernels, or OK if none did.
  virtual absl::Status TakeFallback() const { return absl::OkStatus(); }
};

// Linking //runtime/cuda:gpu registers one, so that nothing else depends on CUDA.
class GpuBackendRegistration {
 public:
  explicit GpuBackendRegistration(std::shared_ptr<const GpuBackend> backend);
};

// Null in a program that was built without a GPU back end.
std::shared_ptr<const GpuBackend> FindGpuBackend();

}  // namespace weft
