// The sections of the self-test, and what they share.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/backend.h"
#include "trainer/compiler/device.h"
#include "trainer/engine/engine.h"
#include "trainer/io/json.h"

namespace weft::trainer::selftest {

// The devices under test.
struct Testbed {
  bool on_gpu() const { return device == DeviceKind::kCuda; }
  std::shared_ptr<const Backend> BackendFor(int sharing_ranks) const {
    return BackendOf({.device = device}, Mesh({{"dp", sharing_ranks}}));
  }

  DeviceKind device;
  int ranks;  // The GPUs, or two threads.
  bool quick;
};

// What a case saw, in words and for --json.
struct Finding {
  std::string text;
  Json::Object figures;
};

struct Case {
  std::string name;  // May be empty if it is its check's only one.
  // Runs in a child process. Only this may use a device or start threads.
  std::function<absl::StatusOr<Finding>()> run;
};

// One line of the report.
struct Check {
  std::string name;
  std::vector<Case> cases;
  std::string why_skipped;  // If there are no cases.
};

inline Check SingleCheck(std::string name, std::function<absl::StatusOr<Finding>()> run) {
  return {std::move(name), {{"", std::move(run)}}};
}

// The largest relative error of a loss or a gradient norm, if it is within the type's tolerance.
absl::StatusOr<double> CompareSteps(std::span<const StepResult> expected,
                                    std::span<const StepResult> actual, bool bfloat16);

std::vector<Check> KernelChecks(const Testbed& testbed);
std::vector<Check> RealSizeChecks(const Testbed& testbed);
std::vector<Check> CollectiveChecks(const Testbed& testbed);
std::vector<Check> TrainingChecks(const Testbed& testbed);
std::vector<Check> SpeedChecks(const Testbed& testbed);

}  // namespace weft::trainer::selftest
