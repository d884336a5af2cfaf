#include "trainer/engine/rank_threads.h"

#include <utility>

#include "autograd/base/status.h"
#include "runtime/comm/start_thread.h"

namespace weft::trainer {

RankThreads::RankThreads(int count) {
  for (int index = 1; index < count; ++index) {
    absl::StatusOr<std::thread> thread = runtime::StartThread([this, index] { Serve(index); });
    if (!thread.ok()) {
      start_status_ = WithContext(thread.status(), absl::StrCat("rank ", index, " of ", count));
      return;
    }
    threads_.push_back(*std::move(thread));
  }
}

RankThreads::~RankThreads() {
  {
    const std::scoped_lock lock(mutex_);
    job_.reset();
    ++round_;
  }
  started_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

absl::Status RankThreads::Run(Job job) {
  WEFT_RETURN_IF_ERROR(start_status_);
  {
    const std::scoped_lock lock(mutex_);
    job_.emplace(job);
    running_ = threads_.size() + 1;
    ++round_;
  }
  started_.notify_all();
  Finish(job(0));
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return running_ == 0; });
  return std::exchange(status_, absl::OkStatus());
}

void RankThreads::Serve(int index) {
  for (int64_t served = 0;; ++served) {
    std::unique_lock lock(mutex_);
    started_.wait(lock, [&] { return round_ > served; });
    if (!job_) return;
    const Job job = *job_;
    lock.unlock();
    Finish(job(index));
  }
}

void RankThreads::Finish(const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  status_.Update(status);
  if (--running_ == 0) finished_.notify_one();
}

}  // namespace weft::trainer
