#include "pipeline/schedule/dependencies.h"

#include <numeric>

namespace weft::pipeline {

std::vector<int> ExecutionOrder(const Schedule& schedule) {
  constexpr int kNobody = -1;
  const Handoffs handoffs(schedule);
  std::vector<bool> made(handoffs.size());
  std::vector<int> waiting_rank(handoffs.size(), kNobody);
  std::vector<size_t> next(schedule.ranks());
  std::vector<int> runnable(schedule.ranks());
  std::iota(runnable.rbegin(), runnable.rend(), 0);

  std::vector<int> turns;
  while (!runnable.empty()) {
    const int rank = runnable.back();
    runnable.pop_back();
    for (const std::vector<Action>& row = schedule.rows[rank]; next[rank] < row.size();
         ++next[rank]) {
      const Action& action = row[next[rank]];
      if (const std::optional<int> input = handoffs.NeededBy(action); input && !made[*input]) {
        waiting_rank[*input] = rank;
        break;
      }
      turns.push_back(rank);
      if (const std::optional<int> output = handoffs.MadeBy(action)) {
        made[*output] = true;
        if (waiting_rank[*output] != kNobody) runnable.push_back(waiting_rank[*output]);
      }
    }
  }
  return turns;
}

}  // namespace weft::pipeline
