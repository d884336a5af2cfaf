#include "trainer/machine/host.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <string_view>

namespace weft::trainer {
namespace {

// What follows `prefix` on the first line that starts with it.
std::optional<std::string> LineAfter(const std::string& path, std::string_view prefix) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return std::nullopt;
}

std::optional<int64_t> NumberAfter(const std::string& path, std::string_view prefix) {
  int64_t number = 0;
  if (std::istringstream(LineAfter(path, prefix).value_or("")) >> number) return number;
  return std::nullopt;
}

constexpr char kLaunchVariable[] = "WEFT_LAUNCH_TICKS";

std::string LaunchTicks() {
  if (const char* inherited = std::getenv(kLaunchVariable)) return inherited;
  // The start time is the 20th field after the command's name, which may itself hold spaces.
  const std::string stat = LineAfter("/proc/self/stat", "").value_or("");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string field;
  for (int i = 0; i < 20; ++i) fields >> field;
  return field;
}

}  // namespace

int64_t AvailableMemoryBytes() {
  const std::optional<int64_t> kib = NumberAfter("/proc/meminfo", "MemAvailable:");
  int64_t bytes = kib ? *kib * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const auto cap = [&](const std::string& path) {
    bytes = std::min(bytes, NumberAfter(path, "").value_or(bytes));
  };
  cap("/sys/fs/cgroup/memory/memory.limit_in_bytes");
  // Under cgroup v2 every ancestor's limit applies.
  std::filesystem::path group = LineAfter("/proc/self/cgroup", "0::").value_or("/");
  for (;; group = group.parent_path()) {
    cap("/sys/fs/cgroup" + (group / "memory.max").string());
    if (!group.has_relative_path()) return bytes;
  }
}

// Not getrusage, whose figure survives exec and so may be the parent's.
int64_t PeakResidentBytes() {
  return NumberAfter("/proc/self/status", "VmHWM:").value_or(0) * 1024;
}

int PhysicalCores() {
  std::set<std::string> cores;
  const auto threads = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  for (int thread = 0; thread < threads; ++thread) {
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(thread);
    cores.insert(LineAfter(folder + "/topology/thread_siblings_list", "").value_or(folder));
  }
  return std::max(static_cast<int>(cores.size()), 1);
}

double SecondsSinceLaunch() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec) -
         std::strtod(LaunchTicks().c_str(), nullptr) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

void PassOnLaunchTime() { setenv(kLaunchVariable, LaunchTicks().c_str(), /*replace=*/1); }

}  // namespace weft::trainer
