// Each collective call is a round of three steps:
//
// 1. Every member joins.
// 2. The work is done. It is divided into one share for each member.
// 3. All members leave, once every share is finished.
//
// A member can time out or abort only in step 1. So either no member touches another's buffers, or
// all stay until the work is done, and no buffer is freed while it is in use.
#include "runtime/comm/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "hwy/cache_control.h"
#include "runtime/comm/abort_flag.h"
#include "runtime/comm/collective.h"
#include "runtime/comm/countdown.h"
#include "runtime/comm/reduce.h"
#include "runtime/comm/watchdog.h"

namespace weft {
namespace runtime::comm {
namespace {

using ChannelKey = std::pair<int, std::vector<int>>;

// Up to this size, doing a sleeping member's share is quicker than waking it.
constexpr int64_t kSmallCallBytes = 64 << 10;

// How long a wait spins before it sleeps. If every rank has a spare core for its communication
// thread, spinning takes nothing from compute. Otherwise it spins only for about as long as
// sleeping and waking would take.
Clock::duration SpinTime(int ranks) {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  if (cores < ranks) return Clock::duration::zero();
  return std::chrono::microseconds(cores >= 2 * ranks ? 50 : 10);
}

// How long a wait spins after AllowBusyWaits. It covers the time by which ranks arrive apart, which
// is up to the duration of one op.
constexpr std::chrono::milliseconds kBusyWaitTime(5);

// Lets threads wait for a condition on sequentially consistent atomics.
class SpinCondition {
 public:
  // Returns false if the timeout came first.
  template <typename Condition>
  bool Await(Clock::duration spin_time, bool busy, absl::Duration timeout, Condition ready) {
    if (ready()) return true;
    const Clock::time_point start = Clock::now();
    while (Clock::now() - start < spin_time) {
      hwy::Pause();
      if (ready()) return true;
    }
    while (busy && Clock::now() - start < kBusyWaitTime) {
      std::this_thread::yield();
      if (ready()) return true;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    bool is_ready = ready();
    for (Countdown countdown(timeout, start); !is_ready && !countdown.IsOver();)
      is_ready =
          changed_.wait_for(lock, std::min(countdown.Left(), Countdown::kLongestSleep), ready);
    --sleepers_;
    return is_ready;
  }

  void WakeAll() {
    if (sleepers_ == 0) return;
    // A waiter holds the mutex from checking the condition until it sleeps, so it cannot miss this.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

// The shared state of one channel's members. The counters are never reset between rounds.
struct Group {
  struct alignas(64) Member {
    const Collective* call = nullptr;
    std::atomic<uint64_t> joined_round = 0;
    std::atomic<uint64_t> claimed_round = 0;  // The last round in which its share was claimed.
  };

  // Set in `joins` by a member that gives up, after which no one can join.
  static constexpr uint64_t kClosed = uint64_t{1} << 63;

  explicit Group(size_t size) : members(size) {}

  std::vector<Member> members;
  std::atomic<uint64_t> joins = 0;
  std::atomic<uint64_t> finished_shares = 0;
  std::atomic<uint64_t> mismatched_round = 0;
  SpinCondition changed;
};

// Set by OnStuckThreadRank.
struct StuckRankPolicy {
  absl::Duration grace;
  std::function<void(const absl::Status&)> handler;
};

StuckRankPolicy& Policy() {
  static auto* const kPolicy = new StuckRankPolicy();
  return *kPolicy;
}

// What all ranks share.
class Job {
 public:
  Job(int ranks, absl::Duration timeout)
      : ranks_(ranks), timeout_(timeout), spin_time_(SpinTime(ranks)) {}

  int ranks() const { return ranks_; }
  absl::Duration timeout() const { return timeout_; }
  Clock::duration spin_time() const { return spin_time_; }
  const AbortFlag& aborted() const { return aborted_; }

  Group& GroupFor(const ChannelKey& key) {
    const std::scoped_lock lock(mutex_);
    return groups_.try_emplace(key, key.second.size()).first->second;
  }

  void Abort(const absl::Status& status) {
    if (!aborted_.Set(status)) return;
    const std::scoped_lock lock(mutex_);
    for (auto& [key, group] : groups_) group.changed.WakeAll();
    if (!absl::IsDeadlineExceeded(status) || !Policy().handler) return;
    watchdog_.emplace([status, countdown = Countdown(Policy().grace)]() mutable {
      if (countdown.IsOver()) Policy().handler(status);
    });
  }

 private:
  int ranks_;
  absl::Duration timeout_;
  Clock::duration spin_time_;
  AbortFlag aborted_;
  std::mutex mutex_;
  std::map<ChannelKey, Group> groups_;
  // Runs from a timeout until the last rank has released the job.
  std::optional<Watchdog> watchdog_;
};

class ThreadChannel final : public BasicChannel {
 public:
  ThreadChannel(Communicator& owner, const ChannelKey& key, Job& job)
      : BasicChannel(owner, key.first, key.second),
        job_(job),
        group_(job.GroupFor(key)),
        sources_(key.second.size()),
        destinations_(key.second.size()) {}

  // Busy waits stay off if there are more ranks than cores.
  void AllowBusyWaits() override { busy_waits_ = job_.spin_time() > Clock::duration::zero(); }

 private:
  absl::Status Run(Collective& call) override {
    WEFT_RETURN_IF_ERROR(job_.aborted().status());
    ++round_;
    if (!Join(call)) return job_.aborted().status();
    // A member does its own share first, and then those of members that have not woken up yet.
    for (int i = 0; i < size(); ++i) TryShare((index() + i) % size());
    group_.changed.Await(job_.spin_time(), busy_waits_, absl::InfiniteDuration(),
                         [&] { return group_.finished_shares >= round_end(); });
    return group_.mismatched_round == round_ ? job_.aborted().status() : absl::OkStatus();
  }

  // The value of the group's counters once every member has incremented them in this round.
  uint64_t round_end() const { return round_ * size(); }
  bool AllJoined(uint64_t joins) const { return (joins & ~Group::kClosed) >= round_end(); }

  // Returns whether the round takes place. If not, the job has been aborted.
  bool Join(const Collective& call) {
    Group::Member& self = group_.members[index()];
    self.call = &call;
    self.joined_round = round_;
    uint64_t joins = group_.joins;
    do {
      if ((joins & Group::kClosed) != 0) return false;
    } while (!group_.joins.compare_exchange_weak(joins, joins + 1));

    if (AllJoined(joins + 1)) {
      const Part sent = call.sends.back();
      const Part received = call.receives.back();
      if (std::max(sent.offset + sent.size, received.offset + received.size) > kSmallCallBytes) {
        group_.changed.WakeAll();
      }
      return true;
    }
    const bool in_time = group_.changed.Await(job_.spin_time(), busy_waits_, job_.timeout(), [&] {
      return AllJoined(group_.joins) || job_.aborted().is_set();
    });
    if (AllJoined(group_.joins)) return true;
    if (!in_time) job_.Abort(TimedOut(call.signature, job_.timeout(), AbsentMembers()));
    return AllJoined(group_.joins.fetch_or(Group::kClosed));
  }

  std::vector<int> AbsentMembers() const {
    std::vector<int> absent;
    for (int member = 0; member < size(); ++member) {
      if (group_.members[member].joined_round < round_) absent.push_back(member);
    }
    return absent;
  }

  void TryShare(int member) {
    uint64_t unclaimed = round_ - 1;
    if (!group_.members[member].claimed_round.compare_exchange_strong(unclaimed, round_)) return;
    if (const absl::Status status = DoShare(member); !status.ok()) {
      job_.Abort(status);
      group_.mismatched_round = round_;
    }
    if (++group_.finished_shares == round_end()) group_.changed.WakeAll();
  }

  // Does `member`'s share of the round's work, which is to produce all the data that it receives.
  absl::Status DoShare(int member) {
    const Collective& call = *group_.members[member].call;
    for (int sender = 0; sender < size(); ++sender) {
      const Collective& sent = *group_.members[sender].call;
      const Part part = sent.sends[member];
      WEFT_RETURN_IF_ERROR(CheckMatch(sender, sent.signature, part.size, member, call));
      sources_[sender] = sent.in + part.offset;
    }
    const Signature& signature = call.signature;
    const Part own = call.receives[member];
    const int64_t count = own.size / SizeOf(signature.dtype);
    switch (signature.kind) {
      case CollectiveKind::kAllReduce:
        // No other share touches this slice of any buffer, so it goes straight to every member.
        for (int i = 0; i < size(); ++i)
          destinations_[i] = group_.members[i].call->out + own.offset;
        Reduce(signature.dtype, signature.reduction, sources_, destinations_, count);
        break;
      case CollectiveKind::kReduceScatter:
        Reduce(signature.dtype, signature.reduction, sources_, {call.out}, count);
        break;
      case CollectiveKind::kAllGather:
      case CollectiveKind::kAllToAll:
        for (int i = 0; i < size(); ++i) {
          Copy(sources_[i], call.out + call.receives[i].offset, call.receives[i].size);
        }
        break;
    }
    return absl::OkStatus();
  }

  Job& job_;
  Group& group_;
  bool busy_waits_ = false;
  uint64_t round_ = 0;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> destinations_;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(std::shared_ptr<Job> job, int rank) : job_(std::move(job)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return job_->ranks(); }
  int local_size() const override { return size(); }
  int local_rank() const override { return rank_; }
  absl::Duration timeout() const override { return job_->timeout(); }

  absl::StatusOr<Channel*> OpenChannel(int id, absl::Span<const int> ranks) override {
    WEFT_RETURN_IF_ERROR(CheckChannel(*this, id, ranks));
    const ChannelKey key(id, std::vector(ranks.begin(), ranks.end()));
    const std::scoped_lock lock(mutex_);
    return &channels_.try_emplace(key, *this, key, *job_).first->second;
  }

  void Abort(const absl::Status& status) override { job_->Abort(status); }
  absl::Status PollAbort() override { return job_->aborted().status(); }

 private:
  std::shared_ptr<Job> job_;
  int rank_;
  std::mutex mutex_;
  std::map<ChannelKey, ThreadChannel> channels_;
};

}  // namespace
}  // namespace runtime::comm

std::vector<std::unique_ptr<Communicator>> CreateThreadCommunicators(int ranks,
                                                                     absl::Duration timeout) {
  CHECK_GT(ranks, 0);
  const auto job = std::make_shared<runtime::comm::Job>(ranks, timeout);
  std::vector<std::unique_ptr<Communicator>> communicators;
  communicators.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    communicators.push_back(std::make_unique<runtime::comm::ThreadCommunicator>(job, rank));
  }
  return communicators;
}

void OnStuckThreadRank(absl::Duration grace, std::function<void(const absl::Status&)> handler) {
  runtime::comm::Policy() = {grace, std::move(handler)};
}

}  // namespace weft
