// Machine files.

#include "trainer/machine/machine_file.h"

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzMachineFile(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const Machine machine, ParseMachine(input));
  CHECK(ParseMachine(MachineToText(machine)).value() == machine);
  return absl::OkStatus();
}

const FuzzTarget kFuzzMachineFile("machine_file", FuzzMachineFile);

}  // namespace
}  // namespace weft::trainer
