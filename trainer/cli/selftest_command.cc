#include <iostream>
#include <optional>
#include <string>

#include "autograd/base/status.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/selftest/selftest.h"

namespace weft::trainer {

absl::Status SelfTestCommand(Arguments& arguments) {
  SelfTestOptions options = {.quick = arguments.TakeSwitch("quick")};
  WEFT_ASSIGN_OR_RETURN(options.device, TakeDevice(arguments));
  const bool json = arguments.TakeSwitch("json");
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> only, arguments.TakeText("only"));
  if (only == "") return InvalidArgument("name a section or a check, as in --only=kernels");
  options.only = only.value_or("");
  double timeout_s = absl::ToDoubleSeconds(options.case_time_limit);
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("timeout_s", timeout_s));
  if (timeout_s == 0) return InvalidArgument("--timeout_s must be more than 0");
  options.case_time_limit = absl::Seconds(timeout_s);
  WEFT_RETURN_IF_ERROR(arguments.Finish());
  return json ? SelfTest(options, std::cerr, &std::cout) : SelfTest(options, std::cout, nullptr);
}

}  // namespace weft::trainer
