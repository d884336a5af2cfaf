#include "trainer/engine/rank_threads.h"

#include <utility>

namespace weft {

RankThreads::RankThreads(int count) {
  for (int index = 1; index < count; ++index)
    threads_.emplace_back([this, index] { Serve(index); });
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

}  // namespace weft
