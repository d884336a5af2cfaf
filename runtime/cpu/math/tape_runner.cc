#include "runtime/cpu/math/tape_runner.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace weft::runtime {
namespace {

constexpr int kNone = TapeInstruction::kNone;

// A typical tape has four to eight values live at once. They share L1, which may be only 32 KiB,
// with what is being loaded and stored.
constexpr int64_t kBufferFloats = 1024;

int64_t Padded(int64_t width) { return RoundUp(std::max<int64_t>(width, 1), kLineFloats); }

int64_t BufferFloats(const Tape& tape) {
  const int64_t row = Padded(tape.width);
  if (row > kBufferFloats && !tape.splits_columns) return row;
  return std::min(kBufferFloats, row * std::max<int64_t>(NumElements(tape.rows), 1));
}

// Whether the step computes a row this wide for each row of the block, into a buffer.
bool IsComputedRow(const BoundStep& step, int64_t width) {
  return step.operands[0] != nullptr && step.origin == nullptr && step.result.stride != 0 &&
         !step.instruction->reduces() && step.width == width;
}

// Fetches the tensors' parts for the next block, a few lines before each step of this one. Loads
// and stores come in bursts, so without this the memory would be idle during the arithmetic.
class NextBlockFetcher {
 public:
  // The next block starts `rows` and `columns` further on, and is as large as `block`.
  NextBlockFetcher(absl::Span<const BoundStep> steps, const TapeBlock& block, int64_t rows,
                   int64_t columns) {
    for (const BoundStep& step : steps) {
      const TapeAccess& access = step.instruction->access;
      if (!step.streams || count_ == runs_.size()) continue;
      // Several steps may each access some columns of a tensor's rows. Between them they cover the
      // block, so each prefetches one contiguous share of it.
      const int64_t first = ((block.rows.begin + rows) * access.pitch) + block.columns.begin +
                            columns + (access.first_column * block.rows.size());
      const std::byte* begin =
          static_cast<const std::byte*>(step.tensor) + (first * SizeOf(access.dtype));
      const int64_t bytes = block.rows.size() * step.width * SizeOf(access.dtype);
      runs_[count_++] = {begin, begin + bytes,
                         CeilDiv(bytes, std::ssize(steps) * kLineBytes) * kLineBytes};
    }
  }

  void FetchSome() {
    for (size_t i = 0; i < count_; ++i) {
      auto [next, end, bytes_per_turn] = runs_[i];
#pragma GCC unroll 1
      for (end = std::min(end, next + bytes_per_turn); next < end; next += kLineBytes)
        __builtin_prefetch(next, 0, 2);
      runs_[i].next = next;
    }
  }

 private:
  static constexpr int64_t kLineBytes = kLineFloats * kFloatBytes;

  struct Run {
    const std::byte* next;
    const std::byte* end;
    int64_t bytes_per_turn;
  };

  std::array<Run, 8> runs_;
  size_t count_ = 0;
};

}  // namespace

const int64_t* TapeBlock::MapRows(const Shape& strides) {
  if (mapped_strides_ != nullptr && mapped_range_.begin == rows.begin &&
      mapped_range_.end == rows.end && (mapped_strides_ == &strides || *mapped_strides_ == strides))
    return mapped_.data();
  mapped_strides_ = &strides;
  mapped_range_ = rows;
  // Rows come in runs with a constant stride: along the last axis, and along any axes before it
  // that continue that stride.
  size_t outer = strides.size() - 1;
  int64_t run = row_extents_[outer];
  for (; outer > 0 && strides[outer - 1] == run * strides.back(); --outer)
    run *= row_extents_[outer - 1];
  const int64_t extent = outer > 0 ? row_extents_[outer - 1] : 1;
  const int64_t stride = outer > 0 ? strides[outer - 1] : 0;
  const int64_t step = strides.back();
  const int64_t count = rows.size();
  int64_t within = rows.begin % run;
  for (int64_t row = 0; row < count;) {
    // Division is slow, so the position is computed from scratch only when the axis before the run
    // wraps around too.
    int64_t rest = (rows.begin + row) / run;
    int64_t runs_left = extent - (rest % extent);
    int64_t at = 0;
    for (size_t axis = outer; axis-- > 0; rest /= row_extents_[axis])
      at += rest % row_extents_[axis] * strides[axis];
    for (; runs_left > 0 && row < count; --runs_left, within = 0, at += stride) {
      for (; within < run && row < count; ++within) mapped_[row++] = at + (within * step);
    }
  }
  return mapped_.data();
}

TapeRunner::TapeRunner(Tape tape)
    : tape_(std::move(tape)),
      order_(tape_.instructions.size()),
      buffer_floats_(BufferFloats(tape_)) {
  std::iota(order_.begin(), order_.end(), 0);
  const auto same_for_all_rows = [&](int i) { return tape_.instructions[i].same_for_all_rows; };
  run_once_ = std::ranges::stable_partition(order_, same_for_all_rows).begin() - order_.begin();
  positions_.resize(order_.size());
  for (size_t position = 0; position < order_.size(); ++position)
    positions_[order_[position]] = position;
  AllocateBuffers();
}

// Values share a buffer when their lifetimes allow.
void TapeRunner::AllocateBuffers() {
  const std::vector<TapeInstruction>& instructions = tape_.instructions;
  std::vector<int> last_reader(instructions.size());
  for (const int i : order_) {
    for (const int operand : instructions[i].operands) {
      if (operand != kNone) last_reader[operand] = i;
    }
  }
  const auto take = [&](int64_t floats) {
    return std::exchange(scratch_floats_, scratch_floats_ + floats);
  };
  take(Padded(CeilDiv(std::ssize(instructions) * int64_t{sizeof(BoundStep)}, kFloatBytes)));
  offsets_.resize(instructions.size());
  std::vector<int64_t> free;
  for (const int i : order_) {
    const TapeInstruction& instruction = instructions[i];
    // A result may reuse the buffer of an operand of the same width. Other operands' buffers are
    // freed only once the result has its own.
    std::vector<int64_t> freed_later;
    for (const int operand : instruction.operands) {
      if (operand == kNone || instructions[operand].same_for_all_rows || last_reader[operand] != i)
        continue;
      last_reader[operand] = kNone;  // An instruction may read it twice.
      (instructions[operand].result_width() == instruction.result_width() ? free : freed_later)
          .push_back(offsets_[operand]);
    }
    if (instruction.op == TapeOp::kStoreSumOfRows) {
      offsets_[i] = take(2 * Padded(instruction.width));
      sums_of_rows_.push_back(i);
    } else if (instruction.same_for_all_rows) {
      offsets_[i] = take(std::min(Padded(instruction.result_width()), buffer_floats_));
    } else if (!instruction.stores()) {
      if (free.empty()) free.push_back(take(buffer_floats_));
      offsets_[i] = free.back();
      free.pop_back();
    }
    free.insert(free.end(), freed_later.begin(), freed_later.end());
  }
}

int64_t TapeRunner::Workers(int threads) const {
  return std::clamp<int64_t>(NumElements(tape_.rows) * tape_.width / kStreamGrain, 1, threads);
}

int64_t TapeRunner::WorkspaceBytes(int threads) const {
  return Workers(threads) * scratch_floats_ * kFloatBytes;
}

// Saves the copies of float32 loads and stores, by having the arithmetic use the tensors
// themselves.
void TapeRunner::PlaceInTensors(absl::Span<BoundStep> steps, Range rows, int64_t column,
                                const TapeTensors& tensors) const {
  const auto is_stored = [&](size_t i) {
    return std::ranges::any_of(tape_.instructions, [&](const TapeInstruction& store) {
      return store.stores() && store.operands[0] == static_cast<int>(i);
    });
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    BoundStep& step = steps[positions_[i]];
    const TapeInstruction& instruction = *step.instruction;
    const TapeAccess& access = instruction.access;
    if (instruction.op == TapeOp::kLoadProduct) {
      step.result = tensors.products[access.tensor];
      step.origin = step.result.data + column - tensors.first_column;
    }
    // Arithmetic works on whole vectors, which must not reach past a row.
    if (step.tensor == nullptr || access.dtype != DType::kF32 ||
        access.mapping != RowMapping::kSame || step.width % kLineFloats != 0)
      continue;
    // Short rows with gaps between them are quicker to work on as one run in a buffer.
    if (access.pitch != step.width && step.width < 8 * kLineFloats) continue;
    BoundStep& value = instruction.stores() ? steps[positions_[instruction.operands[0]]] : step;
    // A result tensor may also be an operand tensor. Accessing such a tensor directly would move a
    // read or a write out of order, so it keeps its copy.
    if (instruction.stores() ? !IsComputedRow(value, step.width) ||
                                   std::ranges::count(tensors.operands, step.tensor) > 0
                             : is_stored(i))
      continue;
    value.origin = static_cast<float*>(step.tensor) + (rows.begin * access.pitch) +
                   access.first_column + column;
    value.result.stride = access.pitch;
    step.run = nullptr;
  }
}

// Resolves each instruction's addresses and function, once for all the blocks of these rows that
// are as wide as `columns`.
absl::Span<BoundStep> TapeRunner::Bind(Range rows, Range columns, const TapeTensors& tensors,
                                       float* scratch) const {
  const auto in_block = [&](int64_t width) {
    return width > 1 && tape_.splits_columns ? columns.size() : width;
  };
  const absl::Span<BoundStep> steps(reinterpret_cast<BoundStep*>(scratch), order_.size());
  for (const int i : order_) {
    const TapeInstruction& instruction = tape_.instructions[i];
    const int64_t stride =
        instruction.same_for_all_rows ? 0 : Padded(in_block(instruction.result_width()));
    BoundStep step = {.result = {scratch + offsets_[i], stride},
                      .width = in_block(instruction.width),
                      .instruction = &instruction};
    for (size_t k = 0; k < step.operands.size() && instruction.operands[k] != kNone; ++k) {
      const int operand = instruction.operands[k];
      step.operands[k] = &steps[positions_[operand]].result;
      // A single column that is the same for all rows can be repeated whatever the width.
      if (tape_.instructions[operand].result_width() == 1 &&
          (instruction.width > 1 || (step.operand(k).stride == 0 && stride != 0)))
        step.repeated |= 1U << k;
    }
    if (instruction.op == TapeOp::kLoad) step.tensor = tensors.operands[instruction.access.tensor];
    if (instruction.stores()) step.tensor = tensors.results[instruction.access.tensor];
    // In an epilogue, the product has prefetched the tensors already.
    step.streams = step.tensor != nullptr && step.width > 1 &&
                   instruction.access.mapping == RowMapping::kSame && tensors.products.empty();
    step.run = StepFunctionOf(instruction, step.repeated);
    std::construct_at(&steps[positions_[i]], step);
  }
  PlaceInTensors(steps, rows, columns.begin, tensors);
  for (BoundStep& step : steps) {
    step.runs_on = step.result.stride == Padded(step.width);
    for (int k = 0; k < std::ssize(step.operands) && step.operands[k] != nullptr; ++k)
      step.runs_on &= step.operand(k).stride == (step.Repeats(k) ? 0 : step.result.stride);
  }
  return steps;
}

void TapeRunner::RunBlocks(Range rows, Range columns, const TapeTensors& tensors,
                           float* scratch) const {
  if (rows.size() == 0) return;
  TapeBlock block(tape_.rows);
  absl::Span<BoundStep> steps;
  Range bound;  // The columns that `steps` were bound for.
  for (int64_t column = columns.begin; column < columns.end; column += buffer_floats_) {
    const int64_t width = std::min(buffer_floats_, columns.end - column);
    const int64_t height = std::min(TapeBlock::kMaxRows, buffer_floats_ / Padded(width));
    block.columns = {column, column + width};
    if (width != bound.size()) steps = Bind(rows, bound = block.columns, tensors, scratch);
    block.rows = {rows.begin, rows.begin + 1};
    for (const BoundStep& step : steps.first(run_once_)) step.run(step, block);
    for (int64_t row = rows.begin; row < rows.end; row += height) {
      block.rows = {row, std::min(row + height, rows.end)};
      const bool one_row = rows.size() == 1;
      NextBlockFetcher fetcher(steps.subspan(run_once_), block, one_row ? 0 : height,
                               one_row ? width : 0);
      for (BoundStep& step : steps.subspan(run_once_)) {
        fetcher.FetchSome();
        if (step.origin != nullptr)
          step.result.data =
              step.origin + ((row - rows.begin) * step.result.stride) + column - bound.begin;
        if (step.run != nullptr) step.run(step, block);
      }
    }
  }
}

// Adds up the workers' totals, in a fixed order.
void TapeRunner::StoreSumsOfRows(Matrix scratch, int64_t workers,
                                 const TapeTensors& tensors) const {
  for (const int i : sums_of_rows_) {
    const auto totals_of = [&](int64_t worker) {
      return reinterpret_cast<double*>(scratch[worker] + offsets_[i]);
    };
    const TapeAccess& access = tape_.instructions[i].access;
    const int64_t width = tape_.instructions[i].width;
    double* totals = totals_of(0);
    for (int64_t worker = 1; worker < workers; ++worker)
      std::transform(totals, totals + width, totals_of(worker), totals, std::plus());
    void* result = tensors.results[access.tensor];
    if (access.dtype == DType::kF32) {
      std::copy_n(totals, width, static_cast<float*>(result) + access.first_column);
    } else {
      std::transform(totals, totals + width, static_cast<uint16_t*>(result) + access.first_column,
                     FloatToBF16);
    }
  }
}

void TapeRunner::Run(ThreadPool& pool, const TapeTensors& tensors, std::byte* workspace) const {
  const Matrix scratch{reinterpret_cast<float*>(workspace), scratch_floats_};
  const int64_t workers = Workers(pool.threads());
  const int64_t rows = NumElements(tape_.rows);
  const bool by_columns = tape_.splits_columns && rows < 8 * workers;
  pool.ParallelFor(workers, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) {
      for (const int i : sums_of_rows_)
        std::fill_n(scratch[worker] + offsets_[i], 2 * tape_.instructions[i].width, 0.0F);
      RunBlocks(by_columns ? Range{0, rows} : EvenPart(rows, 1, workers, worker),
                by_columns ? EvenPart(tape_.width, 2 * kLineFloats, workers, worker)
                           : Range{0, tape_.width},
                tensors, scratch[worker]);
    }
  });
  StoreSumsOfRows(scratch, workers, tensors);
}

int64_t TapeRunner::EpilogueWorkspaceBytes(int threads) const {
  return threads * scratch_floats_ * kFloatBytes;
}

void TapeRunner::RunEpilogue(int worker, Range rows, Range columns, const TapeTensors& tensors,
                             std::byte* workspace) const {
  RunBlocks(rows, columns, tensors,
            reinterpret_cast<float*>(workspace) + (worker * scratch_floats_));
}

}  // namespace weft::runtime
