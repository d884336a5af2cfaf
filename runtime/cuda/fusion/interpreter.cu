#include <functional>

#include "autograd/base/random.h"
#include "runtime/cuda/fusion/interpreter.h"
#include "runtime/cuda/fusion/lanes.cuh"
#include "runtime/cuda/general/elements.cuh"

namespace weft::runtime::cuda {
namespace {

__device__ __forceinline__ uint32_t BitsOf(float value) { return __float_as_uint(value); }
__device__ __forceinline__ uint32_t BitsOf(uint32_t value) { return value; }
__device__ __forceinline__ uint32_t BitsOf(int32_t value) { return value; }
__device__ __forceinline__ uint32_t BitsOf(bool value) { return value ? 1 : 0; }

template <typename T>
__device__ __forceinline__ T As(uint32_t bits) {
  if constexpr (std::is_same_v<T, float>)
    return __uint_as_float(bits);
  else
    return static_cast<T>(bits);
}

// a = function(a) or function(a, b) in each lane, whose bits are read as a T.
template <typename T, typename Function>
__device__ __forceinline__ void Map(Lanes& a, Function function) {
#pragma unroll
  for (uint32_t& lane : a) lane = BitsOf(function(As<T>(lane)));
}
template <typename T, typename Function>
__device__ __forceinline__ void Map(Lanes& a, const Lanes& b, Function function) {
#pragma unroll
  for (int i = 0; i < kLanes; ++i) a[i] = BitsOf(function(As<T>(a[i]), As<T>(b[i])));
}

// The same for a function so long that eight inlined copies would need too many registers. This
// loops over one copy, rotating the lanes through it.
template <typename T = float, typename Function>
__device__ __forceinline__ void MapInTurn(Lanes& a, Lanes& b, Function function) {
#pragma unroll 1
  for (int turn = 0; turn < kLanes; ++turn) {
    const uint32_t result = BitsOf(function(As<T>(a[0]), As<T>(b[0])));
    const uint32_t second = b[0];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      a[i] = i + 1 < kLanes ? a[i + 1] : result;
      b[i] = i + 1 < kLanes ? b[i + 1] : second;
    }
  }
}

// A block has fewer threads than a warp only if it needs very many slots.
__device__ __forceinline__ unsigned ThreadsOfWarp() {
  return blockDim.x < kWarpSize ? (1U << blockDim.x) - 1 : kFullWarp;
}

// Every lane of every thread in the group gets the same bits.
__device__ __forceinline__ void ReduceOverGroup(TapeOp op, int group_threads, Lanes& a) {
  const auto combine = [op](float x, float y) {
    if (op == TapeOp::kReduceSum) return x + y;
    return op == TapeOp::kReduceMax ? Maximum(x, y) : Minimum(x, y);
  };
  const auto over_threads = [&](float value, int threads) {
    for (int distance = threads / 2; distance > 0; distance /= 2) {
      const float other = __shfl_xor_sync(ThreadsOfWarp(), value, distance);
      // Both threads combine in one order, since the maximum of 0 and -0 depends on it.
      value = (threadIdx.x & distance) == 0 ? combine(value, other) : combine(other, value);
    }
    return value;
  };
  float total = As<float>(a[0]);
#pragma unroll
  for (int i = 1; i < kLanes; ++i) total = combine(total, As<float>(a[i]));
  total = over_threads(total, group_threads < kWarpSize ? group_threads : kWarpSize);
  if (group_threads > kWarpSize) {
    const float extreme = op == TapeOp::kReduceMax ? -INFINITY : INFINITY;
    total = over_threads(GatherFromWarps(total, op == TapeOp::kReduceSum ? 0 : extreme), kWarpSize);
  }
#pragma unroll
  for (uint32_t& lane : a) lane = BitsOf(total);
}

// The ops of one or two operands that work lane by lane.
// clang-format off
__device__ __forceinline__ void Compute(TapeOp op, Lanes& a, Lanes& b) {
  switch (op) {
    case TapeOp::kNeg: return Map<float>(a, [](float x) { return -x; });
    case TapeOp::kAbs: return Map<float>(a, [](float x) { return fabsf(x); });
    case TapeOp::kSqrt: return Map<float>(a, [](float x) { return sqrtf(x); });
    case TapeOp::kRsqrt: return Map<float>(a, [](float x) { return rsqrtf(x); });
    case TapeOp::kExp: return Map<float>(a, [](float x) { return expf(x); });
    case TapeOp::kLog: return Map<float>(a, [](float x) { return logf(x); });
    case TapeOp::kExpm1: return MapInTurn(a, b, [](float x, float) { return expm1f(x); });
    case TapeOp::kLog1p: return MapInTurn(a, b, [](float x, float) { return log1pf(x); });
    case TapeOp::kFloor: return Map<float>(a, [](float x) { return floorf(x); });
    case TapeOp::kSin: return MapInTurn(a, b, [](float x, float) { return sinf(x); });
    case TapeOp::kCos: return MapInTurn(a, b, [](float x, float) { return cosf(x); });
    case TapeOp::kTanh: return Map<float>(a, [](float x) { return tanhf(x); });
    case TapeOp::kSigmoid: return Map<float>(a, [](float x) { return 1 / (1 + expf(-x)); });
    case TapeOp::kErf: return Map<float>(a, [](float x) { return erff(x); });
    case TapeOp::kRoundToBF16: return Map<float>(a, [](float x) { return RoundedBits(x); });
    case TapeOp::kToInt: return Map<float>(a, [](float x) { return ToInt(x); });
    case TapeOp::kAdd: return Map<float>(a, b, std::plus());
    case TapeOp::kSub: return Map<float>(a, b, std::minus());
    case TapeOp::kMul: return Map<float>(a, b, std::multiplies());
    case TapeOp::kDiv: return Map<float>(a, b, std::divides());
    case TapeOp::kPow: return MapInTurn(a, b, [](float x, float y) { return powf(x, y); });
    case TapeOp::kFmod: return MapInTurn(a, b, [](float x, float y) { return fmodf(x, y); });
    case TapeOp::kAtan2: return MapInTurn(a, b, [](float x, float y) { return atan2f(x, y); });
    case TapeOp::kMax: return Map<float>(a, b, [](float x, float y) { return Maximum(x, y); });
    case TapeOp::kMin: return Map<float>(a, b, [](float x, float y) { return Minimum(x, y); });
    case TapeOp::kEqual: return Map<float>(a, b, std::equal_to());
    case TapeOp::kLess: return Map<float>(a, b, std::less());
    case TapeOp::kLessEqual: return Map<float>(a, b, std::less_equal());
    case TapeOp::kToFloat: return Map<int32_t>(a, [](int32_t x) { return static_cast<float>(x); });
    case TapeOp::kIntAdd: return Map<uint32_t>(a, b, std::plus());
    case TapeOp::kIntSub: return Map<uint32_t>(a, b, std::minus());
    case TapeOp::kIntMul: return Map<uint32_t>(a, b, std::multiplies());
    case TapeOp::kIntDiv: return MapInTurn<int32_t>(a, b, [](int32_t x, int32_t y) { return DivideInts(x, y); });
    case TapeOp::kIntAnd: return Map<uint32_t>(a, b, std::bit_and());
    case TapeOp::kIntMax: return Map<int32_t>(a, b, [](int32_t x, int32_t y) { return x > y ? x : y; });
    case TapeOp::kIntMin: return Map<int32_t>(a, b, [](int32_t x, int32_t y) { return x < y ? x : y; });
    case TapeOp::kIntEqual: return Map<int32_t>(a, b, std::equal_to());
    case TapeOp::kIntLess: return Map<int32_t>(a, b, std::less());
    case TapeOp::kIntLessEqual: return Map<int32_t>(a, b, std::less_equal());
    case TapeOp::kConstant: case TapeOp::kLoad: case TapeOp::kLoadProduct: case TapeOp::kSelect:
    case TapeOp::kDropoutKeeps: case TapeOp::kReduceSum: case TapeOp::kReduceMax:
    case TapeOp::kReduceMin: case TapeOp::kStore: case TapeOp::kStoreSumOfRows: return;
  }
}
// clang-format on

// One thread of the kernel.
class TapeThread {
 public:
  __device__ TapeThread(const TapeLaunch& launch, const TapeTensors& tensors)
      : launch_(launch),
        tensors_(tensors),
        group_threads_(launch.grid.group_threads),
        place_(threadIdx.x % group_threads_),
        group_(((blockIdx.y * blockDim.x) + threadIdx.x) / group_threads_) {}

  // Runs all the sweeps, repeating `row_sweeps` for each row. It is a single loop so that RunSweep
  // is inlined only once. All of a block's threads make the same number of iterations, since they
  // meet at barriers.
  __device__ __forceinline__ void Run() {
    const int groups_of_block = blockDim.x / group_threads_;
    const int groups = gridDim.y * groups_of_block;
    int64_t rows_left = launch_.rows - (int64_t{blockIdx.y} * groups_of_block);
    row_ = group_;
    for (int i = 0; i < launch_.num_sweeps;) {
      const bool for_a_row = i >= launch_.row_sweeps.begin && i < launch_.row_sweeps.end;
      RunSweep(launch_.sweeps[i], !for_a_row || row_ < launch_.rows);
      if (++i != launch_.row_sweeps.end || rows_left <= groups) continue;
      i = launch_.row_sweeps.begin;
      rows_left -= groups;
      row_ += groups;
    }
  }

 private:
  // A group without a row loads and stores nothing, but takes part in scalar sweeps.
  __device__ __forceinline__ void RunSweep(const Sweep sweep, bool has_row) {
    if (sweep.after_barrier && group_threads_ > kWarpSize) __syncthreads();
    if (sweep.after_barrier && group_threads_ <= kWarpSize) __syncwarp(ThreadsOfWarp());
    const bool scalar = sweep.order == LaneOrder::kScalar;
    if (!has_row && !scalar) return;
    const int span = group_threads_ * kLanes;
    LaneColumns columns = {.first = 0, .stride = 0, .packed = sweep.order == LaneOrder::kPacked};
    if (!scalar) {
      columns.first = (int64_t{blockIdx.x} * span) + (columns.packed ? place_ * kLanes : place_);
      columns.stride = columns.packed ? 1 : group_threads_;
    }
    for (; columns.first < sweep.width; columns.first += int64_t{gridDim.x} * span) {
      const int64_t left = sweep.width - columns.first;
      columns.count = has_row ? kLanes : 0;
      if (left <= (kLanes - 1) * columns.stride)
        columns.count = (static_cast<int>(left) + columns.stride - 1) / columns.stride;
      for (int i = sweep.loads.begin; i < sweep.loads.end; ++i) {
        const TensorAccess& load = launch_.accesses[i];
        StartLoad(tensors_[load.tensor], load.element, has_row ? FirstElement(load, columns) : 0,
                  columns, slots_, load.slot);
      }
      AwaitCopies();
      Lanes result = {};
      for (int i = sweep.steps.begin; i < sweep.steps.end; ++i)
        RunStep(launch_.steps[i], columns, result);
    }
  }

  // `a` is the result of the step before, then the first operand, and then this step's result.
  __device__ __forceinline__ void RunStep(const TapeStep step, const LaneColumns& columns,
                                          Lanes& a) {
    Lanes b;
    Fetch(step.sources[1], step.values[1], a, b);
    if (step.sources[2] != Source::kNone) {
      Lanes c;
      Fetch(step.sources[2], step.values[2], a, c);
      Fetch(step.sources[0], step.values[0], a, a);
      if (step.op == TapeOp::kSelect) {
#pragma unroll
        for (int i = 0; i < kLanes; ++i) a[i] = a[i] != 0 ? b[i] : c[i];
      } else {
#pragma unroll
        for (int i = 0; i < kLanes; ++i)
          a[i] = BitsOf(DropoutKeeps(DerivedBits(a[i], b[i]), As<float>(c[i])));
      }
    } else {
      Fetch(step.sources[0], step.values[0], a, a);
      if (step.op >= TapeOp::kReduceSum) {
        ReduceOverGroup(step.op, group_threads_, a);
      } else {
        Compute(step.op, a, b);
      }
    }
    if (step.rounds) Compute(TapeOp::kRoundToBF16, a, b);
    if (step.masked) {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) a[i] = i < columns.count ? a[i] : b[i];
    }
    if (step.slot != TapeStep::kNone) slots_.Write(step.slot, a);
    if (step.store != TapeStep::kNone) {
      const TensorAccess& store = launch_.accesses[step.store];
      StoreLanes(a, columns, tensors_[store.tensor], store.element, FirstElement(store, columns));
    }
  }

  // Loads an operand into `x`. Source::kNone gives `previous`, which saves a branch and is never
  // read.
  __device__ __forceinline__ void Fetch(Source source, uint32_t value, const Lanes& previous,
                                        Lanes& x) const {
    if (source == Source::kSlot) return slots_.Read(static_cast<int>(value), x);
    if (source == Source::kNarrowSlot) return slots_.ReadNarrow(static_cast<int>(value), x);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) x[i] = source == Source::kConstant ? value : previous[i];
  }

  __device__ __forceinline__ int64_t FirstElement(const TensorAccess& access,
                                                  const LaneColumns& columns) const {
    return access.rows[access.by_group ? group_ : row_][0] + access.first_column + columns.first;
  }

  const TapeLaunch& launch_;
  const TapeTensors& tensors_;
  Slots slots_;
  int group_threads_;
  int place_;  // This thread's index in its group.
  int group_;  // Its group's index in the grid. The groups take the rows in turn.
  int64_t row_ = 0;
};

__global__ void __launch_bounds__(kMaxTapeThreads, kResidentTapeBlocks)
    InterpretTape(const TapeLaunch launch, const TapeTensors tensors) {
  TapeThread(launch, tensors).Run();
}

}  // namespace

cudaError_t LaunchTape(cudaStream_t stream, const TapeLaunch& launch, const TapeTensors& tensors) {
  const TapeGrid& grid = launch.grid;
  const auto shared_bytes = static_cast<size_t>(launch.slots) * kSlotBytes * grid.block_threads;
  return Launch(InterpretTape,
                {dim3(grid.column_blocks, grid.row_blocks), dim3(grid.block_threads), shared_bytes},
                stream, launch, tensors);
}

}  // namespace weft::runtime::cuda
