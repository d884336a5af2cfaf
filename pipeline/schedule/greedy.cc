#include "pipeline/schedule/greedy.h"

#include <algorithm>

namespace weft::pipeline {
namespace {

using enum ActionKind;

class GreedyScheduler {
 public:
  GreedyScheduler(const PipelineCosts& costs, int microbatches, double memory_limit,
                  const Policy& policy, Schedule* schedule)
      : costs_(costs),
        microbatches_(microbatches),
        memory_limit_(memory_limit),
        policy_(policy),
        schedule_(schedule),
        last_(static_cast<int>(costs.stages.size()) - 1),
        ranks_(last_ + 1),
        forward_ends_((last_ + 1) * microbatches),
        longest_span_(policy.span_allowed) {
    for (int r = 0; r <= last_; ++r) {
      const StageCost& cost = costs.stages[r];
      ranks_[r].span = microbatches * (cost.f + cost.i + cost.w);
      longest_span_ = std::max(longest_span_, ranks_[r].span);
    }
    if (schedule) schedule->rows.assign(last_ + 1, {});
  }

  Score Run() {
    for (int r = 0; r <= last_; ++r) {
      while (ranks_[r].forwards < policy_.ranks[r].warmup) Forward(r);
    }
    for (int round = 0; round < microbatches_; ++round) {
      if (round > 0) {
        for (int r = FirstToGoForward(); r <= last_; ++r) Forward(r);
      }
      for (int r = last_; r >= 0; --r) Input(r);
    }
    Score score;
    for (int r = 0; r <= last_; ++r) {
      while (HasPendingW(r)) Weight(r);
      score.span = std::max(score.span, ranks_[r].span);
      score.makespan = std::max(score.makespan, ranks_[r].now);
      score.total_span += ranks_[r].span;
    }
    return score;
  }

 private:
  struct Rank {
    int forwards = 0;
    int inputs = 0;
    int weights = 0;
    double now = 0;
    double input_end = 0;  // Of the latest I.
    double span = 0;       // The rank's span, supposing that it never waits again.
  };

  bool HasPendingW(int r) const { return ranks_[r].weights < ranks_[r].inputs; }

  // The first rank that runs a forward in this round. Those before it skip theirs, so that no rank
  // gets further ahead than the one before it.
  int FirstToGoForward() const {
    for (int r = last_; r >= 0; --r) {
      if (ranks_[r].forwards == microbatches_ || SkipsForward(r)) return r + 1;
    }
    return 0;
  }

  // Whether this rank should skip a forward: the next rank has enough to go on with, and one more
  // here would delay an I.
  bool SkipsForward(int r) const {
    if (!policy_.may_skip_forwards || r == last_ || ranks_[r].forwards < ranks_[r + 1].forwards + 2)
      return false;
    const Rank& rank = ranks_[r];
    const StageCost& cost = costs_.stages[r];
    const StageCost& next = costs_.stages[r + 1];
    const double gap = ranks_[r + 1].now + next.f + next.i + costs_.comm - rank.now;
    return gap < cost.f + WeightsToFit(r, 1, 0) * cost.w && rank.span + gap <= longest_span_;
  }

  // How many Ws must run before the rank has memory for this many more Fs and Is.
  int WeightsToFit(int r, int forwards, int inputs) const {
    const Rank& rank = ranks_[r];
    const int before_i = rank.forwards + forwards - rank.inputs - inputs;
    const int pending = rank.inputs - rank.weights;
    int count = 0;
    while (count < pending &&
           costs_.stages[r].Held(before_i, pending + inputs - count) > memory_limit_)
      ++count;
    return count;
  }

  void WaitUntil(int r, double ready) {
    Rank& rank = ranks_[r];
    const double w = costs_.stages[r].w;
    while (HasPendingW(r) && rank.now + w <= ready) Weight(r);
    const double gap = ready - rank.now;
    if (gap <= 0) return;
    // Once the first rank has no forwards left, nobody waits for it.
    const bool holds_up_nobody = r == 0 && rank.forwards == microbatches_;
    if (HasPendingW(r) && (holds_up_nobody || gap >= policy_.ranks[r].idle_threshold * w ||
                           rank.span + gap > longest_span_)) {
      return Weight(r);
    }
    if (rank.forwards > 0) rank.span += gap;
    longest_span_ = std::max(longest_span_, rank.span);
    rank.now = ready;
  }

  void Forward(int r) {
    Rank& rank = ranks_[r];
    for (int count = WeightsToFit(r, 1, 0); count > 0; --count) Weight(r);
    const int slot = rank.forwards * (last_ + 1) + r;
    if (r > 0) WaitUntil(r, forward_ends_[slot - 1] + costs_.comm);
    forward_ends_[slot] = rank.now += costs_.stages[r].f;
    Emit({r, kForward, rank.forwards++});
  }

  void Input(int r) {
    Rank& rank = ranks_[r];
    for (int count = WeightsToFit(r, 0, 1); count > 0; --count) Weight(r);
    if (r < last_) WaitUntil(r, ranks_[r + 1].input_end + costs_.comm);
    rank.input_end = rank.now += costs_.stages[r].i;
    Emit({r, kInput, rank.inputs++});
    if (costs_.stages[r].w == 0) Weight(r);
  }

  void Weight(int r) {
    ranks_[r].now += costs_.stages[r].w;
    Emit({r, kWeight, ranks_[r].weights++});
  }

  void Emit(const Action& action) {
    if (schedule_) schedule_->rows[action.stage].push_back(action);
  }

  const PipelineCosts& costs_;
  const int microbatches_;
  const double memory_limit_;
  const Policy& policy_;
  Schedule* const schedule_;
  const int last_;
  std::vector<Rank> ranks_;
  std::vector<double> forward_ends_;  // By microbatch, then rank.
  double longest_span_;
};

}  // namespace

Score ScheduleGreedily(const PipelineCosts& costs, int microbatches, double memory_limit,
                       const Policy& policy, Schedule* schedule) {
  return GreedyScheduler(costs, microbatches, memory_limit, policy, schedule).Run();
}

}  // namespace weft::pipeline
