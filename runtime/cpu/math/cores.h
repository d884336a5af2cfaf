// The processor time that Linux control groups allow a process.
#pragma once

#include <optional>
#include <string>

namespace weft::runtime::inline math {

// The tightest quota, in cores rounded up, of the groups listed in the file `membership` (laid out
// as /proc/self/cgroup) and of their ancestors, under `mount`. Reads versions 1 and 2.
std::optional<int> CgroupCores(const std::string& membership, const std::string& mount);

}  // namespace weft::runtime::inline math
