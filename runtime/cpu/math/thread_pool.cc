#include "runtime/cpu/math/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "glog/logging.h"
#include "runtime/cpu/math/cores.h"
#include "runtime/cpu/math/sizes.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace weft {
namespace {

// A waiting thread spins, then offers its core to others, and only then sleeps: waking it takes
// longer than most ops of a small model.
constexpr int kSpins = 1000;
constexpr std::chrono::microseconds kYieldTime(1000);

constexpr int kCacheLine = 64;

// The threads of all the pools of this process.
std::atomic<int> pooled_threads = 0;

// The pool whose job this thread is running.
thread_local const ThreadPool* current_pool = nullptr;

bool Oversubscribed() {
  static const int cores = AvailableCores();
  return pooled_threads.load(std::memory_order_relaxed) > cores;
}

#ifdef __SSE2__
constexpr unsigned kFlushDenormals = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
unsigned FloatMode() { return _mm_getcsr(); }
void SetFloatMode(unsigned mode) { _mm_setcsr(mode); }
void Pause() { _mm_pause(); }
#else
constexpr unsigned kFlushDenormals = 0;
unsigned FloatMode() { return 0; }
void SetFloatMode(unsigned /*mode*/) {}
void Pause() {}
#endif

// Marks this thread as running a job of `pool`. Denormals can slow a kernel down many times, and
// must be treated alike by every worker.
class JobScope {
 public:
  explicit JobScope(const ThreadPool* pool) {
    current_pool = pool;
    SetFloatMode(outer_mode_ | kFlushDenormals);
  }
  ~JobScope() {
    SetFloatMode(outer_mode_);
    current_pool = outer_pool_;
  }
  JobScope(const JobScope&) = delete;
  JobScope& operator=(const JobScope&) = delete;

 private:
  const ThreadPool* const outer_pool_ = current_pool;
  const unsigned outer_mode_ = FloatMode();
};

// A rising count that threads can wait for.
class Counter {
 public:
  void Increment() {
    // Both atomics are sequentially consistent, so either this sees the sleeper or it sees the
    // count.
    ++count_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void WaitFor(uint64_t count) {
    const auto reached = [&] { return count_ >= count; };
    for (int spins = Oversubscribed() ? 1 : kSpins; spins > 0; --spins) {
      if (reached()) return;
      Pause();
    }
    const auto deadline = std::chrono::steady_clock::now() + kYieldTime;
    while (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
      if (reached()) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, reached);
    --sleepers_;
  }

 private:
  alignas(kCacheLine) std::atomic<uint64_t> count_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace

int AvailableCores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  const int quota = runtime::CgroupCores("/proc/self/cgroup", "/sys/fs/cgroup").value_or(cores);
  return std::max(1, std::min(cores, quota));
}

// Workers 1 and up.
class ThreadPool::Team {
 public:
  explicit Team(const ThreadPool* pool) {
    for (int worker = 1; worker < pool->threads(); ++worker) {
      try {
        threads_.emplace_back([this, pool, worker] { Work(pool, worker); });
      } catch (const std::system_error& error) {
        // Fewer threads give the same results. Warn only once, since every rank may hit this.
        LOG_FIRST_N(WARNING, 1) << "Computing on " << worker << " of " << pool->threads()
                                << " threads: " << error.what();
        break;
      }
    }
    pooled_threads += size() + 1;
  }

  ~Team() {
    Start(nullptr);
    for (std::thread& thread : threads_) thread.join();
    pooled_threads -= size() + 1;
  }

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return static_cast<int>(threads_.size()); }

  // Wakes the workers to run `job`, or to exit if it is null.
  void Start(const absl::FunctionRef<void(int)>* job) {
    job_ = job;
    shares_started_ += threads_.size();
    jobs_.Increment();
  }

  void Finish() { shares_done_.WaitFor(shares_started_); }

 private:
  void Work(const ThreadPool* pool, int worker) {
    const JobScope scope(pool);
    for (uint64_t job = 1;; ++job) {
      jobs_.WaitFor(job);
      if (job_ == nullptr) return;
      (*job_)(worker);
      shares_done_.Increment();
    }
  }

  Counter jobs_;
  Counter shares_done_;
  const absl::FunctionRef<void(int)>* job_ = nullptr;
  uint64_t shares_started_ = 0;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads), team_(std::make_unique<Team>(this)) {
  CHECK_GE(threads, 1);
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::Run(absl::FunctionRef<void(int)> job) {
  const int others = current_pool == this ? 0 : team_->size();
  const JobScope scope(this);
  if (others > 0) team_->Start(&job);
  job(0);
  for (int worker = others + 1; worker < threads_; ++worker) job(worker);
  if (others > 0) team_->Finish();
}

void ThreadPool::ParallelFor(int64_t count, int64_t grain,
                             absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  grain = std::clamp<int64_t>(grain, 1, count);
  const int64_t parts = std::min<int64_t>(threads_, CeilDiv(count, grain));
  ForEachTask(parts, [&](int /*worker*/, int64_t part) {
    const runtime::Range range = runtime::EvenPart(count, grain, parts, part);
    body(range.begin, range.end);
  });
}

void ThreadPool::ForEachTask(int64_t count, absl::FunctionRef<void(int, int64_t)> body) {
  if (count <= 1) {
    const JobScope scope(this);
    if (count == 1) body(0, 0);
    return;
  }
  // Worker i starts with task i, so that the same rows stay in the same cache from op to op.
  alignas(kCacheLine) std::atomic<int64_t> next = threads_;
  Run([&](int worker) {
    for (int64_t task = worker; task < count; task = next.fetch_add(1, std::memory_order_relaxed)) {
      body(worker, task);
      if (count <= threads_) break;
    }
  });
}

}  // namespace weft
