#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/status.h"
#include "pipeline/schedule/dependencies.h"
#include "pipeline/schedule/schedule.h"

namespace weft {
namespace {

using enum ActionKind;
using Fault = std::optional<ScheduleFault>;

// Each check relies on those before it. Until the schedule is known to be complete, no array is
// sized by a stage's or a microbatch's number, since a typing error could make that huge.
class Validator {
 public:
  explicit Validator(const Schedule& schedule) : schedule_(schedule) {}

  Fault Run() {
    if (schedule_.rows.empty()) return ScheduleFault{0, std::nullopt, "it has no actions"};
    for (int rank = 0; rank < schedule_.ranks(); ++rank) {
      if (schedule_.rows[rank].empty())
        return ScheduleFault{rank, std::nullopt, "it has no F, I, W or B"};
    }
    if (Fault fault = CheckEachAction(&Validator::Record)) return fault;
    if (Fault fault = CheckEachAction(&Validator::CheckSiblings)) return fault;
    if (Fault fault = FindGap()) return fault;
    return FindCycle();
  }

 private:
  struct Place {
    int rank;
    int index;
  };
  using Reason = std::optional<std::string>;

  static Fault FaultAt(Place place, std::string reason) {
    return ScheduleFault{place.rank, place.index, std::move(reason)};
  }

  const Action& At(Place place) const { return schedule_.rows[place.rank][place.index]; }

  std::optional<int> IndexOf(const Action& action) const {
    const auto found = indices_.find({action.stage, action.microbatch});
    if (found == indices_.end()) return std::nullopt;
    return found->second[static_cast<size_t>(action.kind)];
  }

  Fault CheckEachAction(Reason (Validator::*check)(const Action&, Place)) {
    for (int rank = 0; rank < schedule_.ranks(); ++rank) {
      for (Place place = {rank, 0}; place.index < std::ssize(schedule_.rows[rank]); ++place.index) {
        if (Reason reason = (this->*check)(At(place), place))
          return FaultAt(place, *std::move(reason));
      }
    }
    return std::nullopt;
  }

  Reason Record(const Action& action, Place place) {
    if (action.stage < 0 || action.stage >= kMaxStages)
      return absl::StrCat("stages go from 0 to at most ", kMaxStages - 1);
    if (action.microbatch < 0 || action.microbatch >= kMaxForwards)
      return absl::StrCat("microbatches go from 0 to at most ", kMaxForwards - 1);
    const Place first = first_of_stage_.try_emplace(action.stage, place).first->second;
    if (first.rank != place.rank) {
      return absl::StrCat("stage ", action.stage, " is on two ranks, ", first.rank, " (",
                          At(first).ToString(), ") and ", place.rank);
    }
    std::optional<int>& index =
        indices_[{action.stage, action.microbatch}][static_cast<size_t>(action.kind)];
    if (index) return absl::StrCat(action.ToString(), " appears twice");
    index = place.index;
    return std::nullopt;
  }

  // Siblings are the actions of one stage on one microbatch.
  Reason CheckSiblings(const Action& action, Place place) {
    const auto sibling = [&](ActionKind kind) {
      return Action{action.stage, kind, action.microbatch};
    };
    const auto has = [&](ActionKind kind) { return IndexOf(sibling(kind)).has_value(); };
    const auto name = [&](ActionKind kind) { return sibling(kind).ToString(); };
    if (action.kind == kForward) {
      if (has(kBackward) || has(kInput) || has(kWeight)) return std::nullopt;
      return absl::StrCat("its backward is missing: add ", name(kBackward), ", or ", name(kInput),
                          " and ", name(kWeight));
    }
    if (action.kind != kBackward && has(kBackward))
      return absl::StrCat(name(kBackward), " does this too: B is both I and W");
    const ActionKind needed = action.kind == kWeight ? kInput : kForward;
    if (!has(needed)) return absl::StrCat("it needs ", name(needed), ", which is missing");
    if (*IndexOf(sibling(needed)) > place.index)
      return absl::StrCat("it comes before ", name(needed), ", which it needs");
    if (action.kind == kInput && !has(kWeight))
      return absl::StrCat("its other half, ", name(kWeight), ", is missing");
    return std::nullopt;
  }

  Fault FindGap() const {
    const int microbatches = schedule_.microbatches();
    int expected = 0;
    for (const auto& [stage, first] : first_of_stage_) {
      if (stage != expected)
        return FaultAt(first, absl::StrCat("stage ", expected, " is missing: no rank runs it"));
      ++expected;
      Place previous = first;
      for (int microbatch = 0; microbatch < microbatches; ++microbatch) {
        const Action forward = {stage, kForward, microbatch};
        const std::optional<int> index = IndexOf(forward);
        if (!index) {
          return FaultAt(
              previous, absl::StrCat("stage ", stage, " is missing microbatch ", microbatch, " of ",
                                     microbatches, ": there is no ", forward.ToString()));
        }
        previous.index = *index;
      }
    }
    return std::nullopt;
  }

  // The place of the action that the blocked `action` is waiting for.
  Place Awaited(Action action) const {
    action.stage += action.kind == kForward ? -1 : 1;
    if (!IndexOf(action)) action.kind = action.kind == kInput ? kBackward : kInput;
    return {first_of_stage_.at(action.stage).rank, *IndexOf(action)};
  }

  Fault FindCycle() const {
    std::vector<int> done(schedule_.ranks());
    for (const int rank : pipeline::ExecutionOrder(schedule_)) ++done[rank];
    int rank = 0;
    while (done[rank] == std::ssize(schedule_.rows[rank])) {
      if (++rank == schedule_.ranks()) return std::nullopt;
    }
    // This rank may be waiting on a cycle without being part of it. Following the waits once for
    // each rank is sure to end inside the cycle.
    const auto stuck = [&](int on) { return Place{on, done[on]}; };
    for (int step = 0; step < schedule_.ranks(); ++step) rank = Awaited(At(stuck(rank))).rank;
    std::vector<int> cycle;
    for (; cycle.empty() || rank != cycle[0]; rank = Awaited(At(stuck(rank))).rank)
      cycle.push_back(rank);
    std::ranges::rotate(cycle, std::ranges::min_element(cycle));

    constexpr size_t kLinksShown = 6;
    std::string reason = "a cycle would hang here: ";
    for (size_t link = 0; link < std::min(cycle.size(), kLinksShown); ++link) {
      const Action& waiter = At(stuck(cycle[link]));
      const Place awaited = Awaited(waiter);
      absl::StrAppend(&reason, link == 0 ? "" : "; ", waiter.ToString(), " needs ",
                      At(awaited).ToString());
      if (awaited.index != done[awaited.rank])
        absl::StrAppend(&reason, ", which comes after ", At(stuck(awaited.rank)).ToString());
    }
    if (cycle.size() > kLinksShown) reason += "; and so on";
    return FaultAt(stuck(cycle[0]), std::move(reason));
  }

  const Schedule& schedule_;
  std::map<int, Place> first_of_stage_;
  // For a stage and a microbatch, where each kind of action is in its row.
  absl::flat_hash_map<std::pair<int, int>, std::array<std::optional<int>, 4>> indices_;
};

}  // namespace

std::optional<ScheduleFault> FindFault(const Schedule& schedule) {
  return Validator(schedule).Run();
}

absl::Status ValidateSchedule(const Schedule& schedule) {
  const Fault fault = FindFault(schedule);
  if (!fault) return absl::OkStatus();
  if (!fault->index) return InvalidArgument("rank ", fault->rank, ": ", fault->reason);
  return InvalidArgument("rank ", fault->rank, ", action ",
                         schedule.rows[fault->rank][*fault->index].ToString(), ": ", fault->reason);
}

}  // namespace weft
