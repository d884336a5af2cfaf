// Other processes of this host, as /proc shows them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

namespace weft::runtime::comm {

struct Process {
  // Nothing if there is none, or it has ended. Allocates nothing.
  static std::optional<Process> Find(pid_t id);

  bool IsAlive() const;
  std::vector<pid_t> Children() const;

  pid_t id = 0;
  pid_t parent = 0;
  // Its start time. This distinguishes it from another process with the same id: a later one, or
  // one in another container.
  int birth = 0;
};

}  // namespace weft::runtime::comm
