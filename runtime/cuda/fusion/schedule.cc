// An instruction's *level* is the largest number of reductions on any path that leads to it. Each
// level gets a scalar sweep, for its values that are one column wide. It then gets a sweep for each
// width that the next level reduces. The stores come last, also with a sweep for each width.
#include "runtime/cuda/fusion/schedule.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <tuple>
#include <vector>

#include "autograd/base/status.h"

namespace weft::runtime::cuda {
namespace {

constexpr int kWarpThreads = 32;
// The shared memory that every GPU gives a block, less a little for reductions.
constexpr int64_t kMaxSlotBytesOfBlock = 47 << 10;
constexpr int64_t kMaxGridHeight = 65535;
// Enough threads to fill an H100 ten times. Larger tensors give each thread more work instead,
// which amortizes its start-up.
constexpr int64_t kMaxGridThreads = 1 << 20;
// Up to this width one warp reduces a row. It then needs no barriers, and repeats scalar work less.
constexpr int64_t kMaxWidthForOneWarp = 2048;
// In a sum over rows, every group writes a row of partial sums. To keep those few, such a tape gets
// only enough threads to fill an H100, and each group takes several rows.
constexpr int64_t kThreadsForSums = 1 << 17;
constexpr int64_t kMinRowsOfGroupForSums = 4;

bool SumsRows(const TapeInstruction& instruction) {
  return instruction.op == TapeOp::kStoreSumOfRows;
}

bool Loads(const TapeInstruction& instruction) {
  return instruction.op == TapeOp::kLoad || instruction.op == TapeOp::kLoadProduct;
}

// `max_threads` is a power of two.
TapeGrid ChooseGrid(const Tape& tape, int max_threads) {
  const bool reduces = std::ranges::any_of(tape.instructions, &TapeInstruction::reduces);
  const bool sums = std::ranges::any_of(tape.instructions, SumsRows);
  const int64_t rows = NumElements(tape.rows);
  const int64_t packs = std::max<int64_t>(CeilDiv(tape.width, kLanes), 1);
  int64_t group =
      std::min<int64_t>(std::bit_ceil<uint64_t>(packs), std::min(max_threads, kWarpThreads));
  if (group == kWarpThreads && (!reduces || sums || tape.width > kMaxWidthForOneWarp)) {
    // Whole warps, in a number that leaves few threads idle at the end of a row.
    group = CeilDiv(packs, CeilDiv(packs, max_threads) * kWarpThreads) * kWarpThreads;
  }
  int64_t block = group;
  if (group <= kWarpThreads) {
    const int64_t busy = std::bit_ceil<uint64_t>(std::max<int64_t>(rows * group, kWarpThreads));
    block = std::min<int64_t>(busy, max_threads);
  }
  const int64_t column_blocks =
      reduces ? 1 : std::min(CeilDiv(packs, group), kMaxGridThreads / block);
  const int64_t row_blocks =
      std::min(CeilDiv(rows, block / group) / (sums ? kMinRowsOfGroupForSums : 1),
               (sums ? kThreadsForSums : kMaxGridThreads) / (block * column_blocks));
  return {static_cast<int>(group), static_cast<int>(block),
          static_cast<int>(std::clamp<int64_t>(row_blocks, 1, kMaxGridHeight)),
          static_cast<int>(column_blocks)};
}

// The op that adds a term to a reduction, and the total of no terms.
std::pair<TapeOp, float> MonoidOf(TapeOp reduction) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (reduction == TapeOp::kReduceSum) return {TapeOp::kAdd, 0};
  if (reduction == TapeOp::kReduceMax) return {TapeOp::kMax, -kInfinity};
  return {TapeOp::kMin, kInfinity};
}

SweepValue FloatConstant(float value) {
  return {SweepValue::Kind::kConstant, std::bit_cast<uint32_t>(value)};
}

class Scheduler {
 public:
  Scheduler(const Tape& tape, int num_operands, int num_results, const TapeGrid& grid)
      : tape_(tape),
        num_operands_(num_operands),
        num_results_(num_results),
        schedule_{grid},
        levels_(tape.instructions.size()),
        readers_(tape.instructions.size()),
        outlives_sweep_(tape.instructions.size()) {
    for (int i = 0; i < std::ssize(levels_); ++i) {
      for (const int x : OperandsOf(i)) levels_[i] = std::max(levels_[i], levels_[x]);
      if (at(i).reduces()) ++levels_[i];
      for (const int x : OperandsOf(i)) {
        ++readers_[x];
        if (IsScalar(x) && (!IsScalar(i) || levels_[i] != levels_[x])) outlives_sweep_[x] = true;
      }
    }
  }

  TapeSchedule Run() && {
    const auto stores = ByWidth([&](int i) { return at(i).stores(); });
    for (const auto& [width, roots] : stores) ClearSums(width, roots);
    schedule_.row_sweeps.begin = num_sweeps();
    const int top = levels_.empty() ? 0 : std::ranges::max(levels_);
    for (int level = 0; level <= top; ++level) {
      const auto reductions =
          ByWidth([&](int i) { return at(i).reduces() && levels_[i] == level + 1; });
      ComputeScalars(level, reductions);
      for (const auto& [width, roots] : reductions) Reduce(width, roots);
    }
    for (const auto& [width, roots] : stores) Store(width, roots);
    schedule_.row_sweeps.end = num_sweeps();
    for (const auto& [width, roots] : stores) StoreSums(width, roots);
    FindUnsafeOverwrites();
    return std::move(schedule_);
  }

 private:
  using Roots = std::vector<int>;  // Reductions or stores.
  using RootsByWidth = std::map<int64_t, Roots>;

  // A load or a store, in one of the sweeps that make it.
  struct Visit {
    int instruction;
    int sweep;
  };

  const TapeInstruction& at(int i) const { return tape_.instructions[i]; }
  int num_sweeps() const { return static_cast<int>(schedule_.list.sweeps.size()); }
  int64_t span() const { return int64_t{schedule_.grid.group_threads} * kLanes; }

  bool IsScalar(int i) const {
    return at(i).result_width() == 1 && !at(i).stores() && at(i).op != TapeOp::kConstant;
  }

  absl::Span<const int> OperandsOf(int i) const {
    const auto& operands = at(i).operands;
    return {operands.data(),
            static_cast<size_t>(std::ranges::find(operands, TapeInstruction::kNone) -
                                operands.begin())};
  }

  template <typename Predicate>
  RootsByWidth ByWidth(Predicate wanted) const {
    RootsByWidth roots;
    for (int i = 0; i < std::ssize(levels_); ++i) {
      if (wanted(i)) roots[at(i).width].push_back(i);
    }
    return roots;
  }

  // A sum over rows accumulates in a slot if each thread handles only one set of columns. Otherwise
  // it accumulates in the group's row of partial sums, in the workspace.
  bool SumsInSlots(int64_t width) const { return width <= span() * schedule_.grid.column_blocks; }

  void ClearSums(int64_t width, const Roots& stores) {
    for (const int i : stores) {
      if (!SumsRows(at(i))) continue;
      if (SumsInSlots(width)) {
        builder_.Keep(totals_[i] = NewKeptSlot(), FloatConstant(0));
      } else {
        builder_.Store(AccessOf(i), FloatConstant(0));
      }
    }
    FinishSweep({.width = width, .order = OrderFor(stores)});
  }

  void ComputeScalars(int level, const RootsByWidth& next_reductions) {
    std::map<int, SweepValue> kept;
    for (int i = 0; i < std::ssize(levels_); ++i) {
      if (levels_[i] == level && outlives_sweep_[i])
        builder_.Keep(kept[i] = NewKeptSlot(), Emit(i));
    }
    for (const auto& [width, reductions] : next_reductions) {
      for (const int i : reductions)
        builder_.Keep(totals_[i] = NewKeptSlot(), FloatConstant(MonoidOf(at(i).op).second));
    }
    FinishSweep({.width = 1, .order = LaneOrder::kScalar});
    scalars_.merge(kept);
  }

  void Reduce(int64_t width, const Roots& reductions) {
    const LaneOrder order = OrderFor(reductions);
    const bool ragged = width % (order == LaneOrder::kPacked ? kLanes : span()) != 0;
    for (const int i : reductions)
      builder_.Accumulate(MonoidOf(at(i).op).first, totals_[i], Emit(at(i).operands[0]), ragged);
    FinishSweep({.width = width, .order = order});
  }

  void Store(int64_t width, const Roots& stores) {
    const bool after_loads = !loads_.empty() && schedule_.grid.column_blocks == 1;
    for (const int i : stores) {
      const SweepValue value = Emit(at(i).operands[0]);
      if (!SumsRows(at(i))) {
        builder_.Store(AccessOf(i), value);
        stores_.push_back({i, num_sweeps()});
      } else if (SumsInSlots(width)) {
        builder_.Accumulate(TapeOp::kAdd, totals_[i], value, /*masked=*/false);
      } else {
        builder_.Store(AccessOf(i), builder_.Map(TapeOp::kAdd, value, builder_.Load(AccessOf(i))));
      }
    }
    FinishSweep({.width = width, .order = OrderFor(stores), .after_barrier = after_loads});
  }

  void StoreSums(int64_t width, const Roots& stores) {
    for (const int i : stores) {
      if (SumsRows(at(i)) && SumsInSlots(width)) builder_.Store(AccessOf(i), totals_[i]);
    }
    FinishSweep({.width = width, .order = OrderFor(stores)});
  }

  // Adds the instruction to the current sweep, after whatever it needs.
  SweepValue Emit(int i) {
    const TapeInstruction& instruction = at(i);
    if (instruction.op == TapeOp::kConstant) return {SweepValue::Kind::kConstant, instruction.bits};
    if (scalars_.contains(i)) return scalars_[i];
    if (emitted_.contains(i)) return emitted_[i];
    if (instruction.reduces()) return emitted_[i] = builder_.Map(instruction.op, totals_[i]);
    if (Loads(instruction)) {
      loads_.push_back({i, num_sweeps()});
      return emitted_[i] = builder_.Load(AccessOf(i));
    }
    std::array<SweepValue, 3> x;
    std::ranges::transform(OperandsOf(i), x.begin(), [&](int operand) { return Emit(operand); });
    if (instruction.op == TapeOp::kRoundToBF16 && readers_[instruction.operands[0]] == 1)
      return emitted_[i] = builder_.Round(x[0]);
    return emitted_[i] = builder_.Map(instruction.op, x[0], x[1], x[2]);
  }

  SweepValue NewKeptSlot() {
    return {SweepValue::Kind::kKept, static_cast<uint32_t>(kept_slots_++)};
  }

  void FinishSweep(const Sweep& sweep) {
    std::exchange(builder_, {}).Finish(sweep, kept_slots_, schedule_.list);
    emitted_.clear();
  }

  // A sweep is packed if all that it loads and stores is aligned in every row.
  LaneOrder OrderFor(const Roots& roots) const {
    std::vector<bool> in_sweep(levels_.size());
    for (const int i : roots) in_sweep[i] = true;
    for (int i = roots.back(); i >= 0; --i) {
      if (!in_sweep[i]) continue;
      for (const int x : OperandsOf(i)) in_sweep[x] = !IsScalar(x);
      const TapeAccess& access = at(i).access;
      const bool one_row =
          !SumsRows(at(i)) && (access.mapping == RowMapping::kFirst || tape_.rows.empty());
      if (access.first_column % kLanes != 0 || (!one_row && access.pitch % kLanes != 0))
        return LaneOrder::kStrided;
    }
    return LaneOrder::kPacked;
  }

  TensorAccess AccessOf(int i) const {
    const TapeInstruction& instruction = at(i);
    const TapeAccess& access = instruction.access;
    const bool parts = SumsRows(instruction);
    Shape rows = {parts ? schedule_.grid.groups() : NumElements(tape_.rows)};
    Shape strides = {parts || access.mapping == RowMapping::kSame ? 1 : 0};
    if (access.mapping == RowMapping::kStrided)
      std::tie(rows, strides) = std::tie(tape_.rows, access.row_strides);
    for (int64_t& stride : strides) stride *= access.pitch;
    int tensor = access.tensor;
    if (instruction.op != TapeOp::kLoad) tensor += num_operands_;
    if (instruction.op == TapeOp::kLoadProduct) tensor += num_results_;
    return {Walk<1>(rows, {strides}), access.first_column, tensor,
            parts ? Element::kF32 : static_cast<Element>(access.dtype), parts};
  }

  // Finds the results that cannot overwrite an operand. A load is certain to precede a store of the
  // same element only if one thread does both, or if a barrier lies between them.
  void FindUnsafeOverwrites() {
    for (const Visit& store : stores_) {
      for (const Visit& load : loads_) {
        const TapeInstruction& writer = at(store.instruction);
        const TapeInstruction& reader = at(load.instruction);
        const int64_t shift = writer.access.first_column - reader.access.first_column;
        const bool overlap = shift < reader.width && -shift < writer.width;
        const bool ordered = load.sweep == store.sweep
                                 ? shift == 0
                                 : load.sweep < store.sweep && schedule_.grid.column_blocks == 1;
        if (reader.op == TapeOp::kLoad && overlap && !ordered)
          schedule_.unsafe_in_place.emplace(writer.access.tensor, reader.access.tensor);
      }
    }
  }

  const Tape& tape_;
  int num_operands_;
  int num_results_;
  TapeSchedule schedule_;
  std::vector<int> levels_;
  std::vector<int> readers_;
  std::vector<bool> outlives_sweep_;

  // By instruction.
  std::map<int, SweepValue> scalars_;  // From earlier sweeps.
  std::map<int, SweepValue> totals_;   // Of reductions and of sums over rows, so far.
  std::map<int, SweepValue> emitted_;  // In the current sweep.

  SweepBuilder builder_;
  int kept_slots_ = 0;
  std::vector<Visit> loads_;
  std::vector<Visit> stores_;
};

}  // namespace

absl::StatusOr<TapeSchedule> ScheduleTape(const Tape& tape, int num_operands, int num_results) {
  // A tape with more values alive at once gets smaller blocks.
  for (int threads = kMaxTapeThreads; threads > 0; threads /= 2) {
    const TapeGrid grid = ChooseGrid(tape, threads);
    TapeSchedule schedule = Scheduler(tape, num_operands, num_results, grid).Run();
    if (int64_t{schedule.list.slots} * kSlotBytes * grid.block_threads <= kMaxSlotBytesOfBlock)
      return schedule;
  }
  return InvalidArgument("it keeps more values at once than a GPU's shared memory holds");
}

}  // namespace weft::runtime::cuda
