#include <iostream>
#include <optional>
#include <sstream>
#include <string>

#include "autograd/base/status.h"
#include "runtime/comm/mpi_launch.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/launch.h"
#include "trainer/compiler/device.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"
#include "trainer/machine/known.h"
#include "trainer/machine/machine_file.h"
#include "trainer/planner/calibrate/calibrate.h"
#include "trainer/planner/calibrate/links.h"
#include "trainer/planner/run_machine.h"

namespace weft::trainer {
namespace {

std::string FileOf(const Machine& machine) {
  return "# From `weft calibrate`. It measures [between_hosts] only under a launcher, and never "
         "[offload].\n" +
         MachineToText(machine);
}

// A launcher may join an unfinished line to a note on standard error. So this writes whole lines,
// and is called after the last note.
void PrintFile(const Machine& machine) {
  std::istringstream file(FileOf(machine));
  for (std::string line; std::getline(file, line);) std::cout << line << '\n' << std::flush;
}

absl::Status KeepCopy(const Calibration& calibration) {
  const std::string path = CalibrationPath(calibration.gpu_name);
  WEFT_RETURN_IF_ERROR(CreateFolder(std::string(FolderOf(path))));
  WEFT_RETURN_IF_ERROR(WriteFile(path, FileOf(calibration.machine)));
  std::cerr << "weft plan and weft train will find a copy in " << path << '\n';
  return absl::OkStatus();
}

void WarnUnlessKept(const absl::Status& kept) {
  if (!kept.ok())
    std::cerr << "warning: " << kept.message()
              << "; no copy is kept, so save the output and pass it with --machine\n";
}

// The kept copy takes only the network. It also serves runs whose ranks are threads, which have
// other links and all share a host.
absl::Status KeepNetwork(const Machine& measured, const EngineOptions& options, const Mesh& mesh) {
  Calibration kept;
  if (measured.gpu) {
    WEFT_ASSIGN_OR_RETURN(const GpuOffer gpu, FindGpus(options, mesh));
    kept.gpu_name = gpu.name;
  }
  WEFT_ASSIGN_OR_RETURN(kept.machine, CalibratedOrNearest(kept.gpu_name));
  kept.machine.between_hosts = measured.between_hosts;
  return KeepCopy(kept);
}

absl::Status CalibrateHost(DeviceKind device, bool quick) {
  std::cerr << "timing some small training runs; keep the host otherwise idle\n";
  WEFT_ASSIGN_OR_RETURN(const Calibration calibration, Calibrate(device, quick));
  if (!quick) WarnUnlessKept(KeepCopy(calibration));
  PrintFile(calibration.machine);
  return absl::OkStatus();
}

absl::Status CalibrateLinks(DeviceKind device, bool quick, MpiCommunicator& communicator) {
  RunConfig config;
  config.engine = {.device = device, .threads = communicator.cores()};
  const EngineOptions options = {.device = device, .communicator = &communicator};
  const Mesh mesh({{"all", communicator.size()}});
  WEFT_RETURN_IF_ERROR(CheckGpusUsable(options, mesh, "--device=cpu"));
  WEFT_ASSIGN_OR_RETURN(Machine machine, MachineToRunOn(config, &communicator));
  WEFT_RETURN_IF_ERROR(MeasureLinks(communicator, quick, machine));
  if (communicator.rank() != 0) return absl::OkStatus();

  const int hosts = communicator.size() / communicator.local_size();
  std::cerr << "measured the links of " << hosts << " x " << communicator.local_size()
            << " ranks; weft calibrate without a launcher measures the ops\n";
  if (hosts == 1) std::cerr << "note: all ranks are on one host, so the network is not measured\n";
  if (hosts > 1 && !quick) WarnUnlessKept(KeepNetwork(machine, options, mesh));
  PrintFile(machine);
  return absl::OkStatus();
}

}  // namespace

absl::Status CalibrateCommand(Arguments& arguments) {
  const bool quick = arguments.TakeSwitch("quick");
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> shown, arguments.TakeText("show"));
  WEFT_ASSIGN_OR_RETURN(const DeviceKind device, TakeDevice(arguments));
  WEFT_RETURN_IF_ERROR(arguments.Finish());
  if (shown) {
    const std::optional<std::string_view> text = BuiltInMachineText(*shown);
    if (!text) return InvalidArgument("--show=", *shown, ": expected h100, h200, a100 or cpu");
    std::cout << *text;
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(const bool launched, LaunchedByMpi());
  if (!launched) return CalibrateHost(device, quick);
  return RunAsLaunchedRank(RunConfig().parallel.timeout_s, [&](MpiCommunicator& communicator) {
    // `srun -n 1` is how a cluster runs any command on one of its hosts.
    return communicator.size() == 1 ? CalibrateHost(device, quick)
                                    : CalibrateLinks(device, quick, communicator);
  });
}

}  // namespace weft::trainer
