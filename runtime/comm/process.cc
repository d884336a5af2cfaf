#include "runtime/comm/process.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace weft::runtime::comm {
namespace {

// Returns 0, or the number of the error: ESRCH or ENOENT for a process that has ended.
int ReadProcess(pid_t id, Process& process) {
  std::array<char, 1024> buffer{};
  absl::SNPrintF(buffer.data(), buffer.size(), "/proc/%d/stat", id);
  const int file = open(buffer.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return errno;
  const ssize_t size = read(file, buffer.data(), buffer.size());
  close(file);
  if (size <= 0) return ESRCH;

  // Field numbers of /proc/PID/stat, from proc_pid_stat(5). Field 2 is the process's name, which
  // may contain any character.
  constexpr int kState = 3;
  constexpr int kParent = 4;
  constexpr int kStartTime = 22;
  const std::string_view line(buffer.data(), size);
  int number = kState;
  for (const std::string_view field : absl::StrSplit(line.substr(line.rfind(')') + 2), ' ')) {
    if (number == kState && (field == "Z" || field == "X")) return ESRCH;
    if (number == kParent && !absl::SimpleAtoi(field, &process.parent)) break;
    if (int64_t ticks = 0; number++ == kStartTime && absl::SimpleAtoi(field, &ticks)) {
      process.id = id;
      process.birth = static_cast<int>(ticks % (1 << 30));
      return 0;
    }
  }
  return EINVAL;
}

}  // namespace

std::optional<Process> Process::Find(pid_t id) {
  Process process;
  return ReadProcess(id, process) == 0 ? std::optional(process) : std::nullopt;
}

bool Process::IsAlive() const {
  Process now;
  const int error = ReadProcess(id, now);
  // Other errors, such as running out of descriptors, do not show that the process has ended.
  return error == 0 ? now.birth == birth : error != ESRCH && error != ENOENT;
}

std::vector<pid_t> Process::Children() const {
  std::vector<pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    pid_t other = 0;
    if (absl::SimpleAtoi(entry->path().filename().string(), &other) &&
        Find(other).value_or(Process()).parent == id) {
      children.push_back(other);
    }
  }
  return children;
}

}  // namespace weft::runtime::comm
