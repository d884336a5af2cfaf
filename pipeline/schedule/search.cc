#include "pipeline/schedule/search.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "pipeline/schedule/greedy.h"
#include "pipeline/schedule/handcrafted.h"

namespace weft::pipeline {
namespace {

// The search ends after trying so many policies, or placing so many forwards.
constexpr int kMaxTrials = 4000;
constexpr int kMaxForwardsPlaced = 8'000'000;

bool IsBetter(const Score& a, const Score& b) {
  for (const auto field : {&Score::span, &Score::makespan, &Score::total_span}) {
    if (std::abs(a.*field - b.*field) > 1e-9 * a.*field) return a.*field < b.*field;
  }
  return false;
}

// Tries a grid of policies that treat all ranks alike, then improves the best one by hill climbing.
class PolicySearch {
 public:
  PolicySearch(const PipelineCosts& costs, int microbatches, double memory_limit)
      : costs_(costs),
        ranks_(static_cast<int>(costs.stages.size())),
        microbatches_(microbatches),
        memory_limit_(memory_limit),
        trials_left_(std::min(kMaxTrials, kMaxForwardsPlaced / (ranks_ * microbatches))) {
    int most = microbatches;
    for (const StageCost& cost : costs.stages) {
      while (most > 1 && std::max(cost.Held(most, 0), cost.Held(most - 1, 1)) > memory_limit)
        --most;
      max_warmup_.push_back(most);
    }
  }

  Schedule Run() {
    for (const double overrun : {0.0, 1.0, 0.5}) {
      for (const bool staggered : {true, false}) TryWarmups(BusyWarmups(overrun, staggered));
    }
    for (const double stride : {1.0, 1.5, 2.0, 3.0}) TryWarmups(EvenWarmups(stride));
    while (trials_left_ > 0) Try(Mutated(best_));
    Schedule schedule;
    ScheduleGreedily(costs_, microbatches_, memory_limit_, best_, &schedule);
    return schedule;
  }

 private:
  // Warm-ups that keep each rank busy until its first gradient arrives. The last forward may delay
  // that gradient by the share `overrun` of its own time. If `staggered`, each rank's warm-up is
  // shorter than that of the rank before.
  std::vector<int> BusyWarmups(double overrun, bool staggered) const {
    std::vector<int> warmups(ranks_, 1);
    double round_trip = 0;  // From the end of a rank's first F until its first I can start.
    for (int r = ranks_ - 2; r >= 0; --r) {
      const StageCost& next = costs_.stages[r + 1];
      round_trip = std::max(round_trip, (warmups[r + 1] - 1) * next.f);
      round_trip += next.f + next.i + 2 * costs_.comm;
      while (warmups[r] < max_warmup_[r] &&
             (warmups[r] - overrun) * costs_.stages[r].f <= round_trip)
        ++warmups[r];
    }
    for (int r = 1; staggered && r < ranks_; ++r) {
      if (warmups[r] < microbatches_) warmups[r] = std::min(warmups[r], warmups[r - 1] - 1);
    }
    return warmups;
  }

  std::vector<int> EvenWarmups(double stride) const {
    std::vector<int> warmups(ranks_);
    for (int r = 0; r < ranks_; ++r) warmups[r] = 1 + static_cast<int>(stride * (ranks_ - 1 - r));
    return warmups;
  }

  void TryWarmups(const std::vector<int>& warmups) {
    for (const double idle_threshold : {0.0, 1.0, 0.5}) {
      for (const bool may_skip_forwards : {false, true}) {
        Policy policy = {.ranks = std::vector<RankPolicy>(ranks_),
                         .may_skip_forwards = may_skip_forwards};
        for (int r = 0; r < ranks_; ++r) policy.ranks[r] = {warmups[r], idle_threshold};
        if (trials_left_ > 0) Try(std::move(policy));
      }
    }
  }

  // The standard's distributions differ between libraries, but the generator's raw output does not.
  int Below(int bound) { return static_cast<int>(random_() % bound); }

  Policy Mutated(Policy policy) {
    do {
      const int first = Below(ranks_);
      const int count = Below(2) == 0 ? 1 : 1 + Below(ranks_ - first);
      const auto each = [&](auto change) {
        std::for_each_n(policy.ranks.begin() + first, count, change);
      };
      if (const int choice = Below(8); choice < 4) {
        each([&](RankPolicy& rank) { rank.warmup += choice < 2 ? 1 : -1; });
      } else if (choice < 6) {
        each([idle_threshold = Below(9) / 8.0](RankPolicy& rank) {
          rank.idle_threshold = idle_threshold;
        });
      } else if (choice == 6) {
        policy.span_allowed = best_score_.span - std::ldexp(best_score_.span, -Below(16));
      } else {
        policy.may_skip_forwards = !policy.may_skip_forwards;
      }
    } while (Below(2) == 0);
    return policy;
  }

  // Keeps a policy that ties with the best too, so that the search can cross a plateau.
  void Try(Policy policy) {
    int before = microbatches_;
    for (int r = 0; r < ranks_; ++r) {
      int& warmup = policy.ranks[r].warmup;
      before = warmup = std::clamp(warmup, 1, std::min(before, max_warmup_[r]));
    }
    --trials_left_;
    const Score score = ScheduleGreedily(costs_, microbatches_, memory_limit_, policy);
    if (!best_.ranks.empty() && IsBetter(best_score_, score)) return;
    best_ = std::move(policy);
    best_score_ = score;
  }

  const PipelineCosts& costs_;
  const int ranks_;
  const int microbatches_;
  const double memory_limit_;
  int trials_left_;
  // The longest warm-up that fits on each rank and on all those before it.
  std::vector<int> max_warmup_;
  std::mt19937 random_;
  Policy best_;
  Score best_score_;
};

}  // namespace

Schedule SearchSchedule(const PipelineCosts& costs, int microbatches, double memory_limit) {
  const int ranks = static_cast<int>(costs.stages.size());
  Schedule best;
  Score best_score;
  const auto consider = [&](Schedule schedule) {
    const Simulation simulation = Simulate(schedule, costs);
    const Score score = {simulation.span, simulation.makespan};
    if (simulation.peak_memory > memory_limit) return;
    if (!best.rows.empty() && !IsBetter(score, best_score)) return;
    best = std::move(schedule);
    best_score = score;
  };
  // A tie goes to the earlier candidate, so those that need less memory come first.
  consider(OneAtATime(ranks, microbatches));
  consider(Interleaved1F1B(ranks, microbatches, 1));
  consider(ZeroBubbleH1(ranks, microbatches));
  consider(ZeroBubbleH2(ranks, microbatches));
  consider(PolicySearch(costs, microbatches, memory_limit).Run());
  return best;
}

}  // namespace weft::pipeline
