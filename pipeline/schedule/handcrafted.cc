#include "pipeline/schedule/handcrafted.h"

#include <algorithm>
#include <deque>
#include <initializer_list>
#include <map>
#include <utility>

namespace weft::pipeline {
namespace {

using enum ActionKind;

// Writes one rank's row from a pattern, in which each stage takes its microbatches in order.
// Actions on microbatches past the last are dropped. Dropping them cannot cause a deadlock, so a
// pattern that assumes many microbatches also works for a few.
class RowWriter {
 public:
  struct Step {
    ActionKind kind;
    int stage;
  };
  // The W that has waited longest, of any stage.
  static constexpr Step kOldestW = {kWeight, -1};

  explicit RowWriter(int microbatches) : microbatches_(microbatches) {}

  void Add(Step step) {
    if (step.kind == kWeight) return AddWeight(step.stage);
    int& next = (step.kind == kForward ? forwards_ : backwards_)[step.stage];
    Emit({step.stage, step.kind, next});
    if (step.kind == kInput) pending_.push_back({step.stage, kWeight, next});
    ++next;
  }

  void Repeat(int times, std::initializer_list<Step> steps) {
    for (int time = 0; time < times; ++time) {
      for (const Step step : steps) Add(step);
    }
  }

  // Ends the row with the Ws that have not run yet.
  std::vector<Action> Finish() {
    for (const Action& weight : pending_) Emit(weight);
    return std::move(row_);
  }

 private:
  void AddWeight(int stage) {
    const auto oldest = stage == kOldestW.stage
                            ? pending_.begin()
                            : std::ranges::find(pending_, stage, &Action::stage);
    if (oldest == pending_.end()) return;
    Emit(*oldest);
    pending_.erase(oldest);
  }

  void Emit(const Action& action) {
    if (action.microbatch < microbatches_) row_.push_back(action);
  }

  int microbatches_;
  std::map<int, int> forwards_;  // How many each stage has begun.
  std::map<int, int> backwards_;
  std::deque<Action> pending_;
  std::vector<Action> row_;
};

RowWriter::Step F(int stage) { return {kForward, stage}; }
RowWriter::Step I(int stage) { return {kInput, stage}; }
RowWriter::Step W(int stage) { return {kWeight, stage}; }
RowWriter::Step B(int stage) { return {kBackward, stage}; }

template <typename Pattern>
Schedule WriteRows(int ranks, int microbatches, Pattern pattern) {
  Schedule schedule;
  schedule.rows.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    RowWriter row(microbatches);
    pattern(rank, row);
    schedule.rows.push_back(row.Finish());
  }
  return schedule;
}

// 1F1B in which each rank's warm-up has `stride` more forwards than the next rank's. A later rank
// holds fewer activations, and spends the spare memory on putting off that many Ws.
Schedule ZeroBubbleH(int ranks, int microbatches, int stride) {
  return WriteRows(ranks, microbatches, [&](int rank, RowWriter& row) {
    const int put_off = std::min(stride * rank, microbatches);
    row.Repeat(stride * (ranks - 1 - rank), {F(rank)});
    row.Repeat(put_off, {F(rank), I(rank)});
    row.Repeat(microbatches - put_off, {F(rank), I(rank), W(rank)});
  });
}

}  // namespace

Schedule GPipe(int ranks, int microbatches, int chunks) {
  return WriteRows(ranks, microbatches, [&](int rank, RowWriter& row) {
    for (int chunk = 0; chunk < chunks; ++chunk)
      row.Repeat(microbatches, {F(chunk * ranks + rank)});
    for (int chunk = chunks - 1; chunk >= 0; --chunk)
      row.Repeat(microbatches, {B(chunk * ranks + rank)});
  });
}

Schedule Interleaved1F1B(int ranks, int microbatches, int chunks) {
  // Microbatches pass through a rank's chunks in groups. A group with fewer microbatches than there
  // are ranks could deadlock with the one before, so any remainder is spread over the groups.
  const int groups = std::max(1, microbatches / ranks);
  const auto size_of = [&](int group) { return (microbatches + groups - 1 - group) / groups; };
  std::vector<int> chunk_at;
  for (int group = 0; group < groups; ++group) {
    for (int chunk = 0; chunk < chunks; ++chunk)
      chunk_at.insert(chunk_at.end(), size_of(group), chunk);
  }
  const int steps = microbatches * chunks;
  const int stride = chunks == 1 ? 1 : 2;
  return WriteRows(ranks, microbatches, [&](int rank, RowWriter& row) {
    const int warmup = (chunks - 1) * size_of(0) + stride * (ranks - 1 - rank);
    for (int step = 0; step < steps + warmup; ++step) {
      if (step < steps) row.Add(F(chunk_at[step] * ranks + rank));
      if (step >= warmup) row.Add(B((chunks - 1 - chunk_at[step - warmup]) * ranks + rank));
    }
  });
}

Schedule OneAtATime(int ranks, int microbatches) {
  return WriteRows(ranks, microbatches,
                   [&](int rank, RowWriter& row) { row.Repeat(microbatches, {F(rank), B(rank)}); });
}

Schedule ZeroBubbleH1(int ranks, int microbatches) { return ZeroBubbleH(ranks, microbatches, 1); }

Schedule ZeroBubbleH2(int ranks, int microbatches) { return ZeroBubbleH(ranks, microbatches, 2); }

Schedule ZeroBubbleV(int ranks, int microbatches) {
  const int padded = std::max(microbatches, 2 * ranks - 1);
  return WriteRows(ranks, microbatches, [&](int rank, RowWriter& row) {
    const int down = rank;
    const int up = 2 * ranks - 1 - rank;
    const int to_turn = ranks - rank;  // The ranks from this one to the bottom of the V.
    row.Repeat(2 * to_turn - 1, {F(down)});
    row.Repeat(rank, {F(up), F(down)});
    row.Repeat(to_turn, {F(up), I(up), W(up)});
    row.Repeat(padded - ranks, {F(down), I(down), W(down), F(up), I(up), W(up)});
    row.Repeat(rank, {I(down), I(up)});
    row.Repeat(to_turn, {I(down), W(down)});
  });
}

Schedule DualPipeV(int ranks, int microbatches) {
  const int padded = std::max(microbatches, 2 * ranks);
  return WriteRows(ranks, microbatches, [&](int rank, RowWriter& row) {
    const int down = rank;
    const int up = 2 * ranks - 1 - rank;
    const int below = ranks - 1 - rank;
    row.Repeat(2 * below, {F(down)});
    row.Repeat(rank + 1, {F(down), F(up)});
    row.Repeat(below, {I(up), W(up), F(up)});
    row.Repeat(padded - ranks - below, {F(down), B(up), F(up), B(down)});
    row.Repeat(below, {B(up), F(up), B(down)});
    // The later half of these backwards is split, to leave Ws for the gaps at the end.
    for (int step = 0; step < 2 * (rank + 1); ++step)
      row.Add({step <= rank ? kBackward : kInput, step % 2 == 0 ? up : down});
    row.Repeat(below, {RowWriter::kOldestW, I(down)});
  });
}

}  // namespace weft::pipeline
