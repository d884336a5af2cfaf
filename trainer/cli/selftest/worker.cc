#include "trainer/cli/selftest/worker.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <limits>

#include "absl/time/clock.h"
#include "autograd/base/status.h"

namespace weft::trainer::selftest {
namespace {

absl::Status SystemError(std::string_view what) {
  return absl::InternalError(absl::ErrnoToStatus(errno, what).message());
}

// The status code as a letter, the JSON or the message, and a zero byte.
std::string Encode(const absl::StatusOr<Json>& result) {
  std::string body = result.ok() ? result->Dump() : std::string(result.status().message());
  std::erase(body, '\0');
  return static_cast<char>('A' + result.status().raw_code()) + body + '\0';
}

absl::StatusOr<Json> Decode(std::string_view reply) {
  const auto code = static_cast<absl::StatusCode>(reply[0] - 'A');
  const std::string_view body = reply.substr(1, reply.size() - 2);
  if (code != absl::StatusCode::kOk) return absl::Status(code, body);
  return ParseJson(body);
}

std::string HowItEnded(int wait_status) {
  if (WIFEXITED(wait_status)) return absl::StrCat("exited with status ", WEXITSTATUS(wait_status));
  return absl::StrCat("died of signal ", WTERMSIG(wait_status), " (",
                      strsignal(WTERMSIG(wait_status)), ")");
}

}  // namespace

absl::StatusOr<Json> Worker::Run(size_t task) {
  if (child_ == 0) WEFT_RETURN_IF_ERROR(Start());
  send(socket_, &task, sizeof(task), MSG_NOSIGNAL);  // If the child has died, reading says how.
  absl::StatusOr<Json> result = ReadReply();
  if (!result.ok()) Stop();
  return result;
}

absl::Status Worker::Start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError("cannot connect to a child process");
  std::fflush(nullptr);  // Or the child would hold a copy of what is buffered.
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[0]);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // NCCL logs to standard output, which may hold JSON.
    Serve(ends[1]);
  }
  const absl::Status status = child < 0 ? SystemError("cannot fork") : absl::OkStatus();
  close(ends[1]);
  socket_ = ends[0];
  child_ = std::max(child, 0);
  if (!status.ok()) close(socket_);
  return status;
}

void Worker::Serve(int socket) const {
  size_t task = 0;
  while (TEMP_FAILURE_RETRY(recv(socket, &task, sizeof(task), MSG_WAITALL)) == sizeof(task)) {
    const std::string reply = Encode(tasks_[task]());
    if (send(socket, reply.data(), reply.size(), MSG_NOSIGNAL) != std::ssize(reply)) break;
  }
  _exit(1);
}

absl::StatusOr<Json> Worker::ReadReply() {
  const absl::Time deadline = absl::Now() + time_limit_;
  std::string reply;
  while (!reply.ends_with('\0')) {
    const int64_t left_ms = std::clamp<int64_t>(absl::ToInt64Milliseconds(deadline - absl::Now()),
                                                0, std::numeric_limits<int>::max());
    pollfd waiting = {.fd = socket_, .events = POLLIN};
    const auto ready = TEMP_FAILURE_RETRY(poll(&waiting, 1, static_cast<int>(left_ms)));
    if (ready < 0) return SystemError("cannot wait for a child process");
    if (ready == 0) {
      return absl::DeadlineExceededError(
          absl::StrCat("no result within ", absl::FormatDuration(time_limit_), " (--timeout_s)"));
    }
    std::array<char, 4096> chunk{};
    const ssize_t length = TEMP_FAILURE_RETRY(read(socket_, chunk.data(), chunk.size()));
    if (length <= 0) return absl::InternalError("its process " + HowItEnded(Stop()));
    reply.append(chunk.data(), length);
  }
  return Decode(reply);
}

int Worker::Stop() {
  if (child_ == 0) return 0;
  kill(child_, SIGKILL);
  int wait_status = 0;
  TEMP_FAILURE_RETRY(waitpid(child_, &wait_status, 0));
  close(socket_);
  child_ = 0;
  return wait_status;
}

}  // namespace weft::trainer::selftest
