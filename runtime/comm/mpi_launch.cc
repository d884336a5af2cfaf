#include "runtime/comm/mpi_launch.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/comm/mpi_library.h"
#include "runtime/comm/mpiexec.h"
#include "runtime/comm/rank_guard.h"

namespace weft {
namespace {

#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5
constexpr bool kOpenMpi5 = true;
#else
constexpr bool kOpenMpi5 = false;
#endif
// Open MPI 5 supports only PMIx, not the older PMI.
constexpr bool kSpeaksPmi = !kOpenMpi5;

constexpr auto kLocalSettings = std::to_array<std::pair<std::string_view, std::string_view>>({
    // Shared memory between ranks, and loopback to the launcher. Do not add prte_if_include = lo:
    // the launcher ignores loopback if the host has any other interface, and would not start.
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,sm"},
    {"OMPI_MCA_osc", "^ucx"},
    {"OMPI_MCA_coll", "^ucc,hcoll"},
    {"OMPI_MCA_accelerator", "null"},
    {"PMIX_MCA_ptl_base_if_include", "lo"},
    // Use only this host, even inside a batch allocation. The ssh agent must exist but is never
    // run.
    {"PRTE_MCA_ras", "^slurm,pbs,lsf,gridengine"},
    {"PRTE_MCA_plm", "ssh"},
    {"PRTE_MCA_plm_ssh_agent", "/bin/false"},
});

bool IsSet(const char* name) { return std::getenv(name) != nullptr; }

// Zero if the variable is unset or not a number.
int64_t NumberIn(const char* name) {
  const char* text = std::getenv(name);
  int64_t number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? number : 0;
}

bool UnderMpirun() { return IsSet("OMPI_COMM_WORLD_SIZE"); }

// Whether this runs in a shell of salloc, sbatch or `srun --pty`. Such a shell has Slurm's
// variables for several tasks, but is a single process.
bool InSlurmShell() {
  constexpr int64_t kFirstReservedStep = 0xfffffff0;
  if (NumberIn("SLURM_STEP_ID") >= kFirstReservedStep) return true;
  // Tasks that such a shell starts inherit its variables, but not its terminal.
  return IsSet("SLURM_PTY_PORT") &&
         (isatty(STDIN_FILENO) != 0 || isatty(STDOUT_FILENO) != 0 || isatty(STDERR_FILENO) != 0);
}

// Another MPI's launcher would start ranks that cannot find each other, so PATH comes last.
std::string FindMpiexec() {
  // The release archive (//trainer:dist) includes an mpiexec of its own.
  std::error_code error;
  const std::filesystem::path packed =
      std::filesystem::canonical("/proc/self/exe", error).parent_path() / "../mpi/bin/mpirun";
  if (!error && access(packed.c_str(), X_OK) == 0) return packed.lexically_normal();

  // Ranks on one host do not use UCX, so turn off its slow memory hooks here and in them.
  setenv("UCX_MEM_EVENTS", "no", /*replace=*/0);
  Dl_info library;
  if (runtime::LoadMpi().ok() &&
      dladdr(reinterpret_cast<void*>(runtime::Mpi().init_thread), &library) != 0) {
    const std::filesystem::path beside =
        std::filesystem::path(library.dli_fname).parent_path() / "../bin/mpiexec";
    if (access(beside.c_str(), X_OK) == 0) return beside.lexically_normal();
  }
  return "mpiexec";
}

// mpiexec reads even the words after the program's name: it splits jobs at ":", takes "--mca" for
// itself, and crashes on a last word that ends in "mca". So each word of `command` goes into a
// variable instead. Returns a shell script that runs the command from those variables.
std::string PassThroughEnvironment(absl::Span<const std::string> command) {
  std::string script = "exec";
  for (size_t i = 0; i < command.size(); ++i) {
    const std::string name = absl::StrCat("WEFT_ARGV_", i);
    setenv(name.c_str(), command[i].c_str(), /*replace=*/1);
    absl::StrAppend(&script, " \"$", name, "\"");
  }
  return script;
}

std::vector<std::string> LaunchEnvironment() {
  std::map<std::string_view, std::string_view> variables(kLocalSettings.begin(),
                                                         kLocalSettings.end());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      variables.try_emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  variables.try_emplace("HOME", "/");  // Only searched for settings, but required.
  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [name, value] : variables) environment.push_back(absl::StrCat(name, "=", value));
  return environment;
}

}  // namespace

absl::Status runtime::comm::CheckAllTasksJoined(int world_size) {
  if (UnderMpirun()) return absl::OkStatus();
  if (const int64_t tasks = NumberIn("SLURM_STEP_NUM_TASKS"); tasks > world_size) {
    return InvalidArgument("srun started ", tasks,
                           " tasks that MPI has no way to join: use srun --mpi=pmix, or mpirun");
  }
  if (const int64_t tasks = NumberIn("PMI_SIZE"); tasks > world_size) {
    return InvalidArgument("the launcher started ", tasks,
                           " processes that this MPI has no way to join: use ", FindMpiexec());
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LaunchedByMpi() {
  if (UnderMpirun()) return true;
  if (InSlurmShell()) return false;
  if (IsSet("PMIX_RANK") || (kSpeaksPmi && IsSet("PMI_RANK"))) return true;
  WEFT_RETURN_IF_ERROR(runtime::comm::CheckAllTasksJoined(1));
  return false;
}

absl::StatusOr<int> RelaunchUnderMpi(int ranks, absl::Span<const std::string> argv) {
  if (ranks < 1) return InvalidArgument("cannot start ", ranks, " processes");
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return absl::InternalError(absl::StrCat("cannot find this binary: ", error.message()));

  std::vector<std::string> command = {FindMpiexec(), "--allow-run-as-root", "--oversubscribe"};
  command.insert(command.end(), {"--bind-to", "none", "--stdin", "none"});
  // By default it holds back unfinished lines, such as a progress line that is being redrawn.
  if (kOpenMpi5) command.insert(command.end(), {"--output", ":raw"});
  // Declare a slot for each rank. If Open MPI thinks that there are too few, it yields in every
  // poll.
  command.insert(command.end(), {"--host", absl::StrCat("localhost:", ranks)});
  command.insert(command.end(), {"-n", absl::StrCat(ranks)});
  std::vector<std::string> rank_command = {self};
  if (!argv.empty()) rank_command.insert(rank_command.end(), argv.begin() + 1, argv.end());
  command.insert(command.end(), {"/bin/sh", "-c", PassThroughEnvironment(rank_command)});

  setenv(runtime::comm::kRelauncherVariable, absl::StrCat(getpid()).c_str(), /*replace=*/1);
  return runtime::comm::RunMpiexec(std::move(command), LaunchEnvironment());
}

}  // namespace weft
