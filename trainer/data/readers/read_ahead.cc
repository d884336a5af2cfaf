#include "trainer/data/readers/read_ahead.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "autograd/base/status.h"
#include "runtime/comm/start_thread.h"

namespace weft::trainer {
namespace {

// From one thread to another. Either may close it.
class BlockQueue {
 public:
  absl::Status Push(std::string_view block) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || bytes_ < kMaxBytes; });
    if (is_closed_) return absl::CancelledError();
    bytes_ += blocks_.emplace_back(block).size();
    changed_.notify_all();
    return absl::OkStatus();
  }

  // Absent once the queue is closed and empty.
  std::optional<std::string> Pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !blocks_.empty(); });
    if (blocks_.empty()) return std::nullopt;
    std::string block = std::move(blocks_.front());
    blocks_.pop_front();
    bytes_ -= block.size();
    changed_.notify_all();
    return block;
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  static constexpr size_t kMaxBytes = size_t{16} << 20;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> blocks_;
  size_t bytes_ = 0;
  bool is_closed_ = false;
};

}  // namespace

absl::Status ReadAhead(absl::FunctionRef<absl::Status(TextSink)> read, TextSink sink) {
  BlockQueue queue;
  absl::Status read_status;
  const auto fill = [&] {
    read_status = read([&](std::string_view block) { return queue.Push(block); });
    queue.Close();
  };
  WEFT_ASSIGN_OR_RETURN(std::thread reader, runtime::StartThread(fill));
  absl::Status status;
  while (const std::optional<std::string> block = queue.Pop()) {
    status = sink(*block);
    if (!status.ok()) break;
  }
  queue.Close();
  reader.join();
  return status.ok() ? read_status : status;
}

}  // namespace weft::trainer
