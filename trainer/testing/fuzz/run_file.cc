// Run files.

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/config/run_config.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzRunFile(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const RunConfig config, LoadRunConfig(FuzzFile("run.toml", input), {}));
  CHECK_GE(LearningRate(config.optim, 1, TotalSteps(config.train, 1000)), 0);
  return absl::OkStatus();
}

const FuzzTarget kFuzzRunFile("run_file", FuzzRunFile);

}  // namespace
}  // namespace weft::trainer
