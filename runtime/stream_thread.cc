#include "runtime/stream_thread.h"

#include <utility>

#include "autograd/base/status.h"
#include "runtime/comm/start_thread.h"

namespace weft::runtime {

void Events::Reset() {
  const std::scoped_lock lock(mutex_);
  for (Event& event : events_) event.recorded = false;
}

void Events::Record(int event) {
  {
    const std::scoped_lock lock(mutex_);
    events_[event].recorded = true;
  }
  events_[event].changed.notify_all();
}

bool Events::Await(int event) {
  Event& awaited = events_[event];
  std::unique_lock lock(mutex_);
  awaited.changed.wait(lock, [&] { return awaited.recorded || !status_.ok(); });
  return status_.ok();
}

void Events::Fail(const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  status_.Update(status);
  for (Event& event : events_) event.changed.notify_all();
}

absl::Status Events::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

absl::StatusOr<std::unique_ptr<StreamThread>> StreamThread::Create(std::function<void(int)> run) {
  std::unique_ptr<StreamThread> stream(new StreamThread);
  WEFT_ASSIGN_OR_RETURN(stream->thread_, StartThread([self = stream.get(), run = std::move(run)] {
                          self->Work(run);
                        }));
  stream->Finish();
  return stream;
}

StreamThread::~StreamThread() {
  Order(kQuit);
  if (thread_.joinable()) thread_.join();
}

void StreamThread::Start(int program) { Order(program); }

void StreamThread::Finish() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return order_ == kIdle; });
}

void StreamThread::Order(int order) {
  {
    const std::scoped_lock lock(mutex_);
    order_ = order;
  }
  changed_.notify_all();
}

void StreamThread::Work(const std::function<void(int)>& run) {
  while (true) {
    Order(kIdle);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return order_ != kIdle; });
    const int program = order_;
    lock.unlock();
    if (program == kQuit) return;
    run(program);
  }
}

}  // namespace weft::runtime
