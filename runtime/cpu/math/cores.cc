#include "runtime/cpu/math/cores.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>

#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int>::max();

int64_t GroupCores(const std::string& folder) {
  int64_t quota = 0;  // Without a limit, the file says "max" or -1.
  int64_t period = 0;
  if (std::ifstream version2(folder + "/cpu.max"); version2) {
    version2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? CeilDiv(quota, period) : kUnlimited;
}

}  // namespace

std::optional<int> CgroupCores(const std::string& membership, const std::string& mount) {
  int64_t cores = kUnlimited;
  std::ifstream lines(membership);
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = version2 ? mount : mount + "/cpu";
    // In a container the named group is often missing, and the root group has its quota.
    cores = std::min(cores, GroupCores(root));
    for (; group.starts_with('/'); group.resize(group.rfind('/'))) {
      cores = std::min(cores, GroupCores(root + group));
    }
  }
  if (cores == kUnlimited) return std::nullopt;
  return static_cast<int>(cores);
}

}  // namespace weft::runtime::inline math
