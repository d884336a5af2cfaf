#include "runtime/plan/matching.h"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"

namespace weft::runtime {
namespace {

// Nodes of different graphs match if they move the same thing in the same way.
bool SameCall(const Node& a, const Node& b) {
  const auto alike = [](const Value* x, const Value* y) {
    return x->type() == y->type() && x->layout() == y->layout();
  };
  return &a == &b || (&a.op() == &b.op() && std::ranges::equal(a.operands(), b.operands(), alike) &&
                      std::ranges::equal(a.results(), b.results(), alike));
}

class DeadlockChecker {
 public:
  DeadlockChecker(absl::Span<const Plan> plans, size_t program)
      : plans_(plans), program_(program), ranks_(plans.size()) {
    for (int rank = 0; rank < std::ssize(plans); ++rank) {
      ranks_[rank].recorded.resize(plans[rank].programs[program].events);
      ranks_[rank].next.resize(plans[rank].programs[program].streams.size());
      runnable_.push_back(rank);
      index_of_[plans[rank].rank] = rank;
    }
  }

  absl::Status Run() {
    while (!runnable_.empty()) {
      const int rank = runnable_.back();
      runnable_.pop_back();
      for (bool advanced = true; std::exchange(advanced, false);) {
        for (Stream stream = 0; stream < Streams(rank); ++stream)
          advanced |= AdvanceAlone(rank, stream) > 0;
      }
      for (Stream stream = 0; stream < Streams(rank); ++stream)
        WEFT_RETURN_IF_ERROR(TryCollective(rank, stream));
    }
    std::vector<std::string> stuck;
    for (int rank = 0; rank < std::ssize(ranks_) && stuck.size() < kMaxNamed; ++rank) {
      for (Stream stream = 0; stream < Streams(rank); ++stream) {
        if (const LaunchKernel* call = PendingCall(rank, stream))
          stuck.push_back(Describe(rank, *call));
      }
    }
    if (stuck.empty()) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("the ranks would hang: ", absl::StrJoin(stuck, "; ")));
  }

 private:
  static constexpr size_t kMaxNamed = 4;

  struct Progress {
    std::vector<size_t> next;  // By stream.
    std::vector<bool> recorded;
  };

  int Streams(int rank) const { return static_cast<int>(ranks_[rank].next.size()); }

  const Instruction* Next(int rank, Stream stream) const {
    if (stream >= Streams(rank)) return nullptr;
    const std::vector<Instruction>& list = plans_[rank].programs[program_].streams[stream];
    const size_t next = ranks_[rank].next[stream];
    return next < list.size() ? &list[next] : nullptr;
  }

  const LaunchKernel* PendingCall(int rank, Stream stream) const {
    const auto* launch = std::get_if<LaunchKernel>(Next(rank, stream));
    return launch != nullptr && launch->channel != LaunchKernel::kNoChannel ? launch : nullptr;
  }

  const std::vector<int>& Members(int rank, const LaunchKernel& call) const {
    return plans_[rank].channels[call.channel].ranks;
  }

  std::string Describe(int rank, const LaunchKernel& call) const {
    return absl::StrCat("rank ", plans_[rank].rank, " is in ", call.node->Describe(),
                        " with ranks ", absl::StrJoin(Members(rank, call), ","));
  }

  // Runs what needs no other rank, and returns how many instructions that was.
  int64_t AdvanceAlone(int rank, Stream stream) {
    Progress& progress = ranks_[rank];
    for (int64_t count = 0;; ++count, ++progress.next[stream]) {
      const Instruction* next = Next(rank, stream);
      if (next == nullptr || PendingCall(rank, stream) != nullptr) return count;
      if (const auto* await = std::get_if<AwaitEvent>(next);
          await != nullptr && !progress.recorded[await->event])
        return count;
      if (const auto* record = std::get_if<RecordEvent>(next))
        progress.recorded[record->event] = true;
    }
  }

  absl::Status TryCollective(int rank, Stream stream) {
    const LaunchKernel* call = PendingCall(rank, stream);
    if (call == nullptr) return absl::OkStatus();
    const std::vector<int>& members = Members(rank, *call);
    std::vector<int> planned;
    for (const int member : members) {
      const auto found = index_of_.find(member);
      if (found == index_of_.end()) continue;
      const LaunchKernel* theirs = PendingCall(found->second, stream);
      if (theirs == nullptr || Members(found->second, *theirs) != members) return absl::OkStatus();
      planned.push_back(found->second);
    }
    for (const int member : planned) {
      const LaunchKernel& theirs = *PendingCall(member, stream);
      if (!SameCall(*call->node, *theirs.node)) {
        return absl::InternalError(absl::StrCat("collectives do not match: ", Describe(rank, *call),
                                                ", but ", Describe(member, theirs)));
      }
      ++ranks_[member].next[stream];
      runnable_.push_back(member);
    }
    return absl::OkStatus();
  }

  absl::Span<const Plan> plans_;
  size_t program_;
  std::vector<Progress> ranks_;  // Indexed like `plans_`, as is every `rank` in this class.
  absl::flat_hash_map<int, int> index_of_;
  std::vector<int> runnable_;
};

}  // namespace

absl::Status CheckCollectivesMatch(absl::Span<const Plan> plans) {
  for (size_t program = 0; !plans.empty() && program < plans[0].programs.size(); ++program) {
    WEFT_RETURN_IF_ERROR(DeadlockChecker(plans, program).Run());
  }
  return absl::OkStatus();
}

}  // namespace weft::runtime
