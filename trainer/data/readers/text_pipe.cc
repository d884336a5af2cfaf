#include "trainer/data/readers/text_pipe.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <string_view>
#include <thread>
#include <utility>

#include "autograd/base/status.h"
#include "runtime/comm/start_thread.h"

namespace weft::trainer {
namespace {

absl::Status WriteAll(const Descriptor& pipe, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(pipe.get(), bytes.data(), bytes.size()));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot write to a pipe");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

void Drain(const Descriptor& pipe) {
  std::array<char, 16 << 10> bytes;
  while (TEMP_FAILURE_RETRY(read(pipe.get(), bytes.data(), bytes.size())) > 0) {
  }
}

}  // namespace

absl::Status PipeText(absl::FunctionRef<absl::Status(TextSink)> write,
                      absl::FunctionRef<absl::Status(const Descriptor&)> read) {
  std::array<int, 2> ends;
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const Descriptor read_end(ends[0]);
  Descriptor write_end(ends[1]);
  std::atomic<bool> is_reading = true;
  absl::Status written;
  const auto feed = [&] {
    const Descriptor pipe = std::move(write_end);  // Closing it tells the reader of the end.
    written = write([&](std::string_view text) {
      return is_reading ? WriteAll(pipe, text) : absl::CancelledError();
    });
  };
  WEFT_ASSIGN_OR_RETURN(std::thread writer, runtime::StartThread(feed));
  const absl::Status status = read(read_end);
  // Closing the pipe on a writer that is blocked would raise SIGPIPE.
  is_reading = false;
  Drain(read_end);
  writer.join();
  return written.ok() || absl::IsCancelled(written) ? status : written;
}

}  // namespace weft::trainer
