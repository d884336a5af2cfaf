#include "pipeline/schedule/pairs.h"

#include <algorithm>
#include <utility>

#include "pipeline/schedule/dependencies.h"

namespace weft::pipeline {
namespace {

class Pairer {
 public:
  Pairer(const Schedule& schedule, const PipelineCosts& costs)
      : schedule_(schedule),
        costs_(costs),
        handoffs_(schedule),
        placement_(schedule.Placement()),
        made_at_(handoffs_.size()),
        ranks_(schedule.ranks()) {}

  std::vector<Turn> Run() && {
    while (AdvanceAnyRank(/*may_split=*/false) || AdvanceAnyRank(/*may_split=*/true)) {
    }
    // No turn ends before one that it needs, and a stable sort keeps ties in that order.
    std::ranges::stable_sort(taken_, {}, &std::pair<double, Turn>::first);
    std::vector<Turn> turns;
    turns.reserve(taken_.size());
    for (const auto& [end, turn] : taken_) turns.push_back(turn);
    return turns;
  }

 private:
  struct Progress {
    size_t next = 0;  // In the rank's row.
    double free_at = 0;
  };

  // Splits at most one pair, since that may be enough to let the others go on.
  bool AdvanceAnyRank(bool may_split) {
    bool advanced = false;
    for (int rank = 0; rank < schedule_.ranks(); ++rank) {
      while (ranks_[rank].next < schedule_.rows[rank].size()) {
        Turn turn = NextTurn(rank);
        if (may_split) turn.partner.reset();
        if (!TryToTake(rank, turn)) break;
        if (may_split) return true;
        advanced = true;
      }
    }
    return advanced;
  }

  Turn NextTurn(int rank) const {
    const std::vector<Action>& row = schedule_.rows[rank];
    const size_t next = ranks_[rank].next;
    const bool pairs = next + 1 < row.size() && row[next].kind == ActionKind::kForward &&
                       row[next + 1].kind == ActionKind::kBackward &&
                       row[next].microbatch != row[next + 1].microbatch;
    return {row[next], pairs ? std::optional(row[next + 1]) : std::nullopt};
  }

  bool TryToTake(int rank, const Turn& turn) {
    std::vector<Action> actions = {turn.action};
    if (turn.partner) actions.push_back(*turn.partner);
    double start = ranks_[rank].free_at;
    double duration = 0;
    for (const Action& action : actions) {
      duration += costs_.stages[action.stage].TimeOf(action.kind);
      const std::optional<int> input = handoffs_.NeededBy(action);
      if (!input) continue;
      if (!made_at_[*input]) return false;
      const bool is_local = placement_[handoffs_.StageOf(*input)] == rank;
      start = std::max(start, *made_at_[*input] + (is_local ? 0 : costs_.comm));
    }
    const double end = start + duration;
    for (const Action& action : actions) {
      if (const std::optional<int> output = handoffs_.MadeBy(action)) made_at_[*output] = end;
    }
    ranks_[rank] = {ranks_[rank].next + actions.size(), end};
    taken_.emplace_back(end, turn);
    return true;
  }

  const Schedule& schedule_;
  const PipelineCosts& costs_;
  Handoffs handoffs_;
  std::vector<int> placement_;
  std::vector<std::optional<double>> made_at_;  // By handoff.
  std::vector<Progress> ranks_;
  std::vector<std::pair<double, Turn>> taken_;  // With their ends.
};

}  // namespace

std::vector<Turn> PairedTurns(const Schedule& schedule, const PipelineCosts& costs) {
  return Pairer(schedule, costs).Run();
}

}  // namespace weft::pipeline
