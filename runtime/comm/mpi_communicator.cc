#include "runtime/comm/mpi_communicator.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "autograd/base/status.h"
#include "runtime/comm/collective.h"
#include "runtime/comm/mpi_channel.h"
#include "runtime/comm/mpi_job.h"
#include "runtime/comm/mpi_launch.h"
#include "runtime/comm/mpi_library.h"
#include "runtime/comm/process.h"
#include "runtime/comm/rank_guard.h"

namespace weft {
namespace runtime::comm {
namespace {

// How long to wait for the other ranks to start or to finish. Processes do so seconds apart, so
// this has a minimum even where collectives time out sooner.
absl::Duration TimeToMeet(absl::Duration timeout) { return std::max(timeout, absl::Seconds(10)); }

struct Neighbour {
  int rank;
  Process process;
};

// The ranks that share this host.
struct Host {
  int ranks = 1;
  int own_rank = 0;
  int own_cores = 1;
  std::vector<Neighbour> neighbours;  // The others, in a ring that starts after this one.
};

std::vector<Neighbour> FindNeighbours(const Host& host, MPI_Comm world, MPI_Comm local) {
  std::vector<std::array<int, 3>> entries(host.ranks);
  const Process self = Process::Find(getpid()).value_or(Process());
  entries[host.own_rank] = {0, self.id, self.birth};
  runtime::Mpi().comm_rank(world, entries[host.own_rank].data());
  runtime::Mpi().allreduce(MPI_IN_PLACE, entries.data(), 3 * host.ranks, runtime::Mpi().integer,
                           runtime::Mpi().sum, local);
  std::vector<Neighbour> neighbours;
  for (int offset = 1; offset < host.ranks; ++offset) {
    const auto [rank, id, birth] = entries[(host.own_rank + offset) % host.ranks];
    const Process process = {.id = id, .birth = birth};
    // A rank in a separate container is not visible from here.
    if (process.IsAlive()) neighbours.push_back({rank, process});
  }
  return neighbours;
}

Host SurveyHost(MPI_Comm world) {
  MPI_Comm local = runtime::Mpi().comm_null;
  runtime::Mpi().comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, runtime::Mpi().info_null, &local);
  Host host;
  runtime::Mpi().comm_size(local, &host.ranks);
  runtime::Mpi().comm_rank(local, &host.own_rank);

  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) CPU_ZERO(&allowed);
  std::array<int, CPU_SETSIZE> users{};
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &allowed) ? 1 : 0;
  runtime::Mpi().allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, runtime::Mpi().integer,
                           runtime::Mpi().sum, local);
  host.neighbours = FindNeighbours(host, world, local);
  runtime::Mpi().comm_free(&local);

  int most_users = 1;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) most_users = std::max(most_users, users[core]);
  }
  host.own_cores = std::max(CPU_COUNT(&allowed) / most_users, 1);
  return host;
}

class ProcessCommunicator final : public MpiCommunicator {
 public:
  ProcessCommunicator(MPI_Comm world, Host host, absl::Duration timeout,
                      std::unique_ptr<RankGuard> guard)
      : job_(world), host_(std::move(host)), timeout_(timeout), guard_(std::move(guard)) {
    if (host_.neighbours.empty()) return;
    // Each rank watches the next one on its host, so every death is noticed once.
    const Neighbour next = host_.neighbours.front();
    guard_->Watch(next.process, [this, next] { ReportDeath(next); });
  }

  ~ProcessCommunicator() override {
    if (MeetToLeave(/*failed=*/false)) Finalize();
  }

  int rank() const override { return job_.rank(); }
  int size() const override { return job_.size(); }
  int local_size() const override { return host_.ranks; }
  int local_rank() const override { return host_.own_rank; }
  absl::Duration timeout() const override { return timeout_; }
  int cores() const override { return host_.own_cores; }

  absl::StatusOr<Channel*> OpenChannel(int id, absl::Span<const int> ranks) override {
    WEFT_RETURN_IF_ERROR(CheckChannel(*this, id, ranks));
    const std::scoped_lock lock(mutex_);
    const std::pair key(id, std::vector(ranks.begin(), ranks.end()));
    return &channels_.try_emplace(key, *this, id, ranks, job_, timeout_).first->second;
  }

  void Abort(const absl::Status& status) override { job_.Abort(status); }
  absl::Status PollAbort() override { return job_.PollAbort(); }

  [[noreturn]] void FailJob(std::string_view line, int exit_status) override {
    Abort(absl::AbortedError(line));
    const bool all_met = MeetToLeave(/*failed=*/true);
    if (!all_met || lowest_failed_rank_ == rank())
      absl::FPrintF(stderr, "%s", absl::StrCat(line, all_met ? "" : NamingSilentRanks(), "\n"));
    std::fflush(nullptr);
    // A launcher ends the job when a rank exits without finalising. MPI_Abort would be noisier.
    if (!all_met) std::_Exit(exit_status);

    // The first failing exit makes the launcher kill the other ranks, which prints errors if they
    // are still finalising. So only one rank exits with the status, after the others on its host.
    // Ranks on other hosts ignore the signal.
    std::signal(SIGTERM, SIG_IGN);
    Finalize();
    if (lowest_failed_rank_ != rank()) std::_Exit(0);
    AwaitNeighboursExit();
    std::_Exit(exit_status);
  }

 private:
  void AwaitNeighboursExit() const {
    const absl::Time deadline = absl::Now() + absl::Seconds(5);
    for (const Neighbour& neighbour : host_.neighbours) {
      while (neighbour.process.IsAlive() && absl::Now() < deadline)
        absl::SleepFor(absl::Milliseconds(1));
    }
  }

  // A launcher kills the other ranks soon after one dies, so report it from here without waiting
  // for this rank's own threads to notice.
  void ReportDeath(const Neighbour& dead) {
    // The rank may have sent its reason for leaving. MPI receives messages only while it is polled.
    for (int poll = 0; poll < 100; ++poll) {
      if (!job_.PollAbort().ok()) return;
    }
    const std::string message =
        absl::StrCat("rank ", dead.rank, " (process ", dead.process.id, ") died; rank ", rank(),
                     " had reached ", job_.LastCall());
    PrintError(message);
    Abort(absl::AbortedError(message));
    std::_Exit(1);
  }

  // Lists the ranks that do not respond, for an error message. A timeout alone can blame the wrong
  // rank, since the one that it waited for may itself have been waiting.
  std::string NamingSilentRanks() {
    if (!absl::IsDeadlineExceeded(job_.PollAbort())) return "";
    const std::vector<int> silent = job_.SilentRanks();
    if (silent.empty()) return "";
    return absl::StrCat("; no answer from rank", silent.size() == 1 ? " " : "s ",
                        absl::StrJoin(silent, ", "));
  }

  // A barrier before finalising. Returns whether every rank reached it.
  bool MeetToLeave(bool failed) {
    guard_->StopWatching();
    lowest_failed_rank_ = failed ? rank() : size();
    std::array<MPI_Request, 1> request = {runtime::Mpi().request_null};
    if (runtime::Mpi().iallreduce(MPI_IN_PLACE, &lowest_failed_rank_, 1, runtime::Mpi().integer,
                                  runtime::Mpi().min, job_.world(),
                                  request.data()) != MPI_SUCCESS) {
      return false;
    }
    const absl::Span<MPI_Request> meeting = absl::MakeSpan(request);
    const absl::StatusOr<bool> met =
        job_.Await(meeting, TimeToMeet(timeout_), MpiJob::OnAbort::kStop);
    if (met.value_or(false)) return true;
    const bool timed_out = met.ok();
    if (timed_out) Abort(absl::DeadlineExceededError(TimedOutAtTheEnd()));
    if (absl::IsDeadlineExceeded(job_.PollAbort())) job_.Announce();

    // The first rank to give up ends the job. Stagger the deadlines, so that lower ranks go first,
    // and ranks with an error to report go before those without.
    constexpr int kTurns = 8;
    const int turn = failed || timed_out ? std::min(rank(), kTurns - 1) : kTurns;
    const absl::Duration grace = absl::Seconds(2) + turn * absl::Milliseconds(500);
    if (job_.Await(meeting, grace, MpiJob::OnAbort::kKeepWaiting).value_or(false)) return true;
    if (timed_out) ExitWithError(TimedOutAtTheEnd() + NamingSilentRanks());
    return false;
  }

  void Finalize() {
    guard_->SetDeadline(TimeToMeet(timeout_), TimedOutAtTheEnd());
    runtime::Mpi().finalize();
    guard_->ClearDeadline();
  }

  std::string TimedOutAtTheEnd() const {
    return absl::StrCat("rank ", rank(), " timed out after ",
                        absl::FormatDuration(TimeToMeet(timeout_)),
                        " at the end of the job, waiting for the other ranks");
  }

  MpiJob job_;
  Host host_;
  absl::Duration timeout_;
  std::unique_ptr<RankGuard> guard_;
  int lowest_failed_rank_ = 0;
  std::mutex mutex_;
  std::map<std::pair<int, std::vector<int>>, MpiChannel> channels_;
};

}  // namespace
}  // namespace runtime::comm

absl::StatusOr<std::unique_ptr<MpiCommunicator>> CreateMpiCommunicator(absl::Duration timeout) {
  WEFT_ASSIGN_OR_RETURN(const bool launched, LaunchedByMpi());
  if (!launched) {
    return absl::FailedPreconditionError("this process was not started by mpirun or srun");
  }
  auto guard = std::make_unique<runtime::comm::RankGuard>();
  WEFT_RETURN_IF_ERROR(guard->status());
  WEFT_RETURN_IF_ERROR(runtime::LoadMpi());
  int started = 0;
  runtime::Mpi().initialized(&started);
  if (started != 0) return absl::FailedPreconditionError("MPI can be started only once");

  // Weft sleeps between polls. If Open MPI yielded inside a poll too, each one would lose a whole
  // time slice to the compute thread.
  setenv("OMPI_MCA_mpi_yield_when_idle", "0", /*replace=*/0);
  // Open MPI names its files in /dev/shm after the launcher's process id, so jobs in containers
  // that share that folder would corrupt each other's messages. System V's segments need no name.
  setenv("OMPI_MCA_shmem_sysv_priority", "100", /*replace=*/0);
  const char* own_rank = std::getenv("PMIX_RANK");
  guard->SetDeadline(
      runtime::comm::TimeToMeet(timeout),
      absl::StrCat("rank ", own_rank == nullptr ? "?" : own_rank, " timed out after ",
                   absl::FormatDuration(runtime::comm::TimeToMeet(timeout)),
                   " in MPI_Init, waiting for the other ranks to start and connect"));
  int threading = MPI_THREAD_SINGLE;
  WEFT_RETURN_IF_ERROR(runtime::comm::MpiStatus(
      runtime::Mpi().init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading)));
  int size = 0;
  runtime::Mpi().comm_size(runtime::Mpi().comm_world, &size);
  absl::Status usable = runtime::comm::CheckAllTasksJoined(size);
  if (threading < MPI_THREAD_MULTIPLE) {
    usable.Update(absl::FailedPreconditionError("this MPI library lacks MPI_THREAD_MULTIPLE"));
  }
  if (!usable.ok()) {
    runtime::Mpi().finalize();
    return usable;
  }
  // Up to here an MPI error ends the job, since there is no way to recover from one.
  const runtime::comm::Host host = runtime::comm::SurveyHost(runtime::Mpi().comm_world);
  MPI_Comm world = runtime::Mpi().comm_null;
  runtime::Mpi().comm_dup(runtime::Mpi().comm_world, &world);
  runtime::Mpi().comm_set_errhandler(world, runtime::Mpi().errors_return);
  guard->ClearDeadline();
  return std::make_unique<runtime::comm::ProcessCommunicator>(world, host, timeout,
                                                              std::move(guard));
}

}  // namespace weft
