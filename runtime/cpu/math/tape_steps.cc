#include "runtime/cpu/math/tape_steps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "autograd/base/random.h"
#include "runtime/cpu/math/sizes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/tape_steps.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/functions-inl.h"
#include "runtime/cpu/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;
constexpr IntTag kInts;

// Buffers are arrays of floats, which hold ints as their bits.
HWY_INLINE Ints AsInts(Floats x) { return hn::BitCast(kInts, x); }
HWY_INLINE Floats AsFloats(Ints x) { return hn::BitCast(kFloats, x); }

template <typename Mask>
HWY_INLINE Floats AsBools(Mask mask) {
  return AsFloats(hn::IfThenElseZero(hn::RebindMask(kInts, mask), hn::Set(kInts, 1)));
}

HWY_INLINE Floats Select(Floats condition, Floats if_true, Floats if_false) {
  return hn::IfThenElse(hn::RebindMask(kFloats, hn::Eq(AsInts(condition), hn::Zero(kInts))),
                        if_false, if_true);
}

HWY_INLINE Floats Quotients(Floats a, Floats b) {
  int32_t lanes[kLanes];
  int32_t divisors[kLanes];
  hn::StoreU(AsInts(a), kInts, lanes);
  hn::StoreU(AsInts(b), kInts, divisors);
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = DivideInts(lanes[i], divisors[i]);
  return AsFloats(hn::LoadU(kInts, lanes));
}

HWY_INLINE Floats Keeps(Floats words, Floats indices, Floats rate) {
  int32_t parents[kLanes];
  int32_t lanes[kLanes];
  hn::StoreU(AsInts(words), kInts, parents);
  hn::StoreU(AsInts(indices), kInts, lanes);
  for (int64_t i = 0; i < kLanes; ++i)
    lanes[i] = DropoutKeeps(DerivedBits(parents[i], lanes[i]), hn::GetLane(rate)) ? 1 : 0;
  return AsFloats(hn::LoadU(kInts, lanes));
}

// Sets each vector of the result to a function of the operands' vectors. Bit i of kRepeated says
// that operand i is one column wide, and so can stay in a register for a whole row.
template <typename Function, unsigned kRepeated, size_t... kIndex>
void MapRows(const BoundStep& step, TapeBlock& block) {
  const int64_t rows = step.runs_on ? 1 : block.rows.size();
  const int64_t width = step.runs_on ? block.rows.size() * step.result.stride : step.width;
  const Matrix operands[] = {step.operand(kIndex)...};
  const Matrix result = step.result;
  for (int64_t row = 0; row < rows; ++row) {
    const float* in[] = {operands[kIndex][row]...};
    const Floats first[] = {Load(in[kIndex])...};
    float* out = result[row];
    const auto apply = [&](int64_t i) WEFT_SIMD {
      return Function()((kRepeated >> kIndex) % 2 == 1 ? first[kIndex] : Load(in[kIndex] + i)...);
    };
    int64_t i = 0;
    for (; i + (3 * kLanes) < width; i += 4 * kLanes) {
      const Floats results[] = {apply(i), apply(i + kLanes), apply(i + (2 * kLanes)),
                                apply(i + (3 * kLanes))};
      for (int k = 0; k < 4; ++k) Store(results[k], out + i + (k * kLanes));
    }
#pragma GCC unroll 1
    for (; i < width; i += kLanes) Store(apply(i), out + i);
  }
}

template <typename Function>
StepFunction Unary(Function) {
  return MapRows<Function, 0, 0>;
}

template <typename Function>
StepFunction Binary(unsigned repeated, Function) {
  return std::array{MapRows<Function, 0, 0, 1>, MapRows<Function, 1, 0, 1>,
                    MapRows<Function, 2, 0, 1>}[repeated];
}

// These are rare, so one loop serves every kind of operand.
template <Floats (*kFunction)(Floats, Floats, Floats)>
void Ternary(const BoundStep& step, TapeBlock& block) {
  for (int64_t row = 0; row < block.rows.size(); ++row) {
    for (int64_t i = 0; i < step.width; i += kLanes) {
      const auto at = [&](int k) WEFT_SIMD {
        return Load(step.operand(k)[row] + (step.Repeats(k) ? 0 : i));
      };
      Store(kFunction(at(0), at(1), at(2)), step.result[row] + i);
    }
  }
}

// A ReLU and its gradient choose between a row and a constant, so those have loops of their own.
StepFunction SelectFunction(unsigned repeated) {
  using Function = decltype([](Floats a, Floats b, Floats c) WEFT_SIMD { return Select(a, b, c); });
  if (repeated == 2) return MapRows<Function, 2, 0, 1, 2>;
  return repeated == 4 ? MapRows<Function, 4, 0, 1, 2> : Ternary<Select>;
}

void SetConstant(const BoundStep& step, TapeBlock& /*block*/) {
  Store(AsFloats(hn::Set(kInts, static_cast<int32_t>(step.instruction->bits))), step.result.data);
}

// Calls visit(row in the block, index of its first element in the tensor).
template <typename Visit>
HWY_INLINE void ForEachRow(const BoundStep& step, TapeBlock& block, Visit visit) {
  const TapeAccess& access = step.instruction->access;
  const int64_t column =
      access.first_column + (step.instruction->width > 1 ? block.columns.begin : 0);
  const int64_t rows = block.rows.size();
  const int64_t pitch = access.pitch;
  if (access.mapping == RowMapping::kStrided) {
    const int64_t* mapped = block.MapRows(access.row_strides);
    for (int64_t row = 0; row < rows; ++row) visit(row, column + (mapped[row] * pitch));
  } else {
    const int64_t first =
        column + (access.mapping == RowMapping::kSame ? block.rows.begin * pitch : 0);
    for (int64_t row = 0; row < rows; ++row) visit(row, first + (row * pitch));
  }
}

// Calls visit(chunk, offset of its row in the buffer, and in the tensor) for the whole block.
template <typename Visit>
HWY_INLINE void ForEachChunkOfBlock(const BoundStep& step, TapeBlock& block, int64_t stride,
                                    Visit visit) {
  const TapeAccess& access = step.instruction->access;
  const int64_t width = step.width;
  if (access.mapping == RowMapping::kSame && access.pitch == width && stride == width) {
    const int64_t first = block.rows.begin * width;
    ForEachChunk(0, block.rows.size() * width,
                 [&](auto chunk) WEFT_SIMD { visit(chunk, 0, first); });
  } else if (width < block.rows.size() * kLanes) {
    // The longer loop goes inside.
    ForEachChunk(0, width, [&](auto chunk) WEFT_SIMD {
      ForEachRow(step, block,
                 [&](int64_t row, int64_t at) WEFT_SIMD { visit(chunk, row * stride, at); });
    });
  } else {
    ForEachRow(step, block, [&](int64_t row, int64_t at) WEFT_SIMD {
      ForEachChunk(0, width, [&](auto chunk) WEFT_SIMD { visit(chunk, row * stride, at); });
    });
  }
}

template <typename T>
void LoadRows(const BoundStep& step, TapeBlock& block) {
  const T* tensor = static_cast<const T*>(step.tensor);
  float* buffer = step.result.data;
  ForEachChunkOfBlock(step, block, step.result.stride,
                      [=](auto chunk, int64_t to, int64_t from) WEFT_SIMD {
                        Store(chunk.Load(tensor + from), buffer + to + chunk.index);
                      });
}

template <typename T>
void LoadColumn(const BoundStep& step, TapeBlock& block) {
  ForEachRow(step, block, [&](int64_t row, int64_t at) WEFT_SIMD {
    Store(hn::BroadcastLane<0>(PartialChunk{at, 1}.Load(static_cast<const T*>(step.tensor))),
          step.result[row]);
  });
}

constexpr hn::Rebind<uint8_t, FloatTag> kBytes;

HWY_INLINE size_t LanesOf(WholeChunk /*chunk*/) { return kLanes; }
HWY_INLINE size_t LanesOf(PartialChunk chunk) { return chunk.size; }

void LoadBools(const BoundStep& step, TapeBlock& block) {
  const auto* tensor = static_cast<const uint8_t*>(step.tensor);
  float* buffer = step.result.data;
  const bool is_column = step.width == 1;
  ForEachChunkOfBlock(
      step, block, step.result.stride, [=](auto chunk, int64_t to, int64_t from) WEFT_SIMD {
        const Ints values =
            hn::PromoteTo(kInts, hn::LoadN(kBytes, tensor + from + chunk.index, LanesOf(chunk)));
        const Floats bools = AsBools(hn::Ne(values, hn::Zero(kInts)));
        Store(is_column ? hn::BroadcastLane<0>(bools) : bools, buffer + to + chunk.index);
      });
}

template <typename T>
void StoreRows(const BoundStep& step, TapeBlock& block) {
  T* tensor = static_cast<T*>(step.tensor);
  const float* buffer = step.operand(0).data;
  if (step.Repeats(0)) {
    return ForEachRow(step, block, [&](int64_t row, int64_t at) WEFT_SIMD {
      ForEachChunk(0, step.width, [&](auto chunk) WEFT_SIMD {
        chunk.Store(Load(step.operand(0)[row]), tensor + at);
      });
    });
  }
  ForEachChunkOfBlock(step, block, step.operand(0).stride,
                      [=](auto chunk, int64_t from, int64_t to) WEFT_SIMD {
                        chunk.Store(Load(buffer + from + chunk.index), tensor + to);
                      });
}

void StoreBools(const BoundStep& step, TapeBlock& block) {
  auto* tensor = static_cast<uint8_t*>(step.tensor);
  const float* buffer = step.operand(0).data;
  const auto store = [=](auto chunk, const float* from, int64_t to) WEFT_SIMD {
    hn::StoreN(hn::DemoteTo(kBytes, AsInts(Load(from))), kBytes, tensor + to + chunk.index,
               LanesOf(chunk));
  };
  if (step.Repeats(0)) {
    return ForEachRow(step, block, [&](int64_t row, int64_t at) WEFT_SIMD {
      ForEachChunk(0, step.width,
                   [&](auto chunk) WEFT_SIMD { store(chunk, step.operand(0)[row], at); });
    });
  }
  ForEachChunkOfBlock(step, block, step.operand(0).stride,
                      [=](auto chunk, int64_t from, int64_t to)
                          WEFT_SIMD { store(chunk, buffer + from + chunk.index, to); });
}

void AddRowsToTotals(const BoundStep& step, TapeBlock& block) {
  double* totals = reinterpret_cast<double*>(step.result.data) +
                   (step.instruction->width > 1 ? block.columns.begin : 0);
  const hn::Repartition<double, FloatTag> doubles;
  const int64_t rows = block.rows.size();
  const int64_t width = step.width;
  const int64_t advance = step.Repeats(0) ? 0 : kLanes;
  Matrix column = step.operand(0);
  for (int64_t i = 0; i < width; i += kLanes, column.data += advance) {
    Floats sum = Load(column[0]);
#pragma GCC unroll 1
    for (int64_t row = 1; row < rows; ++row) sum = hn::Add(sum, Load(column[row]));
    double* upper = totals + i + (kLanes / 2);
    hn::StoreU(hn::Add(hn::LoadU(doubles, totals + i), hn::PromoteLowerTo(doubles, sum)), doubles,
               totals + i);
    hn::StoreU(hn::Add(hn::LoadU(doubles, upper), hn::PromoteUpperTo(doubles, sum)), doubles,
               upper);
  }
}

HWY_INLINE float SumOfRow(const float* row, int64_t width) {
  return static_cast<float>(
      Sum(width, [&](Floats sum, auto chunk) WEFT_SIMD { return hn::Add(sum, chunk.Load(row)); }));
}

template <bool kLargest>
HWY_INLINE float ExtremeOfRow(const float* row, int64_t width) {
  const Floats padding = Splat(kLargest ? -kInfinity : kInfinity);
  const auto choose = [](Floats a, Floats b)
                          WEFT_SIMD { return kLargest ? Larger(a, b) : Smaller(a, b); };
  const Floats lanes = Fold(
      0, width, padding,
      [&](Floats best, auto chunk) WEFT_SIMD { return choose(best, chunk.LoadOr(padding, row)); },
      choose);
  if (!hn::AllFalse(kFloats, hn::IsNaN(lanes))) return std::numeric_limits<float>::quiet_NaN();
  return kLargest ? hn::ReduceMax(kFloats, lanes) : hn::ReduceMin(kFloats, lanes);
}

template <float (*kReduce)(const float*, int64_t)>
void ReduceRows(const BoundStep& step, TapeBlock& block) {
  const bool repeated = step.Repeats(0);
  const float copies =
      repeated && step.instruction->op == TapeOp::kReduceSum ? static_cast<float>(step.width) : 1;
  for (int64_t row = 0; row < block.rows.size(); ++row)
    Store(Splat(copies * kReduce(step.operand(0)[row], repeated ? 1 : step.width)),
          step.result[row]);
}

// Ints are moved as the floats that have their bits.
StepFunction LoadFunction(DType dtype, int64_t width) {
  if (dtype == DType::kBool) return LoadBools;
  if (dtype == DType::kBF16) return width == 1 ? LoadColumn<BF16> : LoadRows<BF16>;
  return width == 1 ? LoadColumn<float> : LoadRows<float>;
}

StepFunction StoreFunction(DType dtype) {
  if (dtype == DType::kBool) return StoreBools;
  return dtype == DType::kBF16 ? StoreRows<BF16> : StoreRows<float>;
}

StepFunction FunctionOf(const TapeInstruction& instruction, unsigned repeated) {
// Each applies an expression in the operands a and b.
#define WEFT_UNARY(value) Unary([](Floats a) WEFT_SIMD { return value; })
#define WEFT_BINARY(value) Binary(repeated, [](Floats a, Floats b) WEFT_SIMD { return value; })
  using enum TapeOp;
  // clang-format off
  switch (instruction.op) {
    case kConstant: return SetConstant;
    case kLoad: return LoadFunction(instruction.access.dtype, instruction.width);
    case kLoadProduct: return nullptr;
    case kNeg: return WEFT_UNARY(hn::Neg(a));
    case kAbs: return WEFT_UNARY(hn::Abs(a));
    case kSqrt: return WEFT_UNARY(hn::Sqrt(a));
    case kRsqrt: return WEFT_UNARY(hn::Div(Splat(1), hn::Sqrt(a)));
    case kExp: return WEFT_UNARY(FullRangeExp(a));
    case kLog: return WEFT_UNARY(Log(a));
    case kExpm1: return WEFT_UNARY(ByLane([](float x, float) { return std::expm1(x); }, a));
    case kLog1p: return WEFT_UNARY(ByLane([](float x, float) { return std::log1p(x); }, a));
    case kFloor: return WEFT_UNARY(hn::Floor(a));
    case kSin: return WEFT_UNARY(Sin(a));
    case kCos: return WEFT_UNARY(Cos(a));
    case kTanh: return WEFT_UNARY(Tanh(a));
    case kSigmoid: return WEFT_UNARY(Sigmoid(a));
    case kErf: return WEFT_UNARY(Erf(a));
    case kRoundToBF16: return WEFT_UNARY(RoundToBF16(a));
    case kToInt: return WEFT_UNARY(AsFloats(hn::ConvertTo(kInts, hn::IfThenZeroElse(hn::IsNaN(a), a))));
    case kAdd: return WEFT_BINARY(hn::Add(a, b));
    case kSub: return WEFT_BINARY(hn::Sub(a, b));
    case kMul: return WEFT_BINARY(hn::Mul(a, b));
    case kDiv: return WEFT_BINARY(hn::Div(a, b));
    case kPow: return WEFT_BINARY(ByLane([](float x, float y) { return std::pow(x, y); }, a, b));
    case kFmod: return WEFT_BINARY(ByLane([](float x, float y) { return std::fmod(x, y); }, a, b));
    case kAtan2: return WEFT_BINARY(ByLane([](float x, float y) { return std::atan2(x, y); }, a, b));
    case kMax: return WEFT_BINARY(Larger(a, b));
    case kMin: return WEFT_BINARY(Smaller(a, b));
    case kEqual: return WEFT_BINARY(AsBools(hn::Eq(a, b)));
    case kLess: return WEFT_BINARY(AsBools(hn::Lt(a, b)));
    case kLessEqual: return WEFT_BINARY(AsBools(hn::Le(a, b)));
    case kToFloat: return WEFT_UNARY(hn::ConvertTo(kFloats, AsInts(a)));
    case kIntAdd: return WEFT_BINARY(AsFloats(hn::Add(AsInts(a), AsInts(b))));
    case kIntSub: return WEFT_BINARY(AsFloats(hn::Sub(AsInts(a), AsInts(b))));
    case kIntMul: return WEFT_BINARY(AsFloats(hn::Mul(AsInts(a), AsInts(b))));
    case kIntDiv: return WEFT_BINARY(Quotients(a, b));
    case kIntAnd: return WEFT_BINARY(hn::And(a, b));
    case kIntMax: return WEFT_BINARY(AsFloats(hn::Max(AsInts(a), AsInts(b))));
    case kIntMin: return WEFT_BINARY(AsFloats(hn::Min(AsInts(a), AsInts(b))));
    case kIntEqual: return WEFT_BINARY(AsBools(hn::Eq(AsInts(a), AsInts(b))));
    case kIntLess: return WEFT_BINARY(AsBools(hn::Lt(AsInts(a), AsInts(b))));
    case kIntLessEqual: return WEFT_BINARY(AsBools(hn::Le(AsInts(a), AsInts(b))));
    case kSelect: return SelectFunction(repeated);
    case kDropoutKeeps: return Ternary<Keeps>;
    case kReduceSum: return ReduceRows<SumOfRow>;
    case kReduceMax: return ReduceRows<ExtremeOfRow<true>>;
    case kReduceMin: return ReduceRows<ExtremeOfRow<false>>;
    case kStore: return StoreFunction(instruction.access.dtype);
    case kStoreSumOfRows: return AddRowsToTotals;
  }
    // clang-format on
#undef WEFT_UNARY
#undef WEFT_BINARY
  return nullptr;
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(FunctionOf);

StepFunction StepFunctionOf(const TapeInstruction& instruction, unsigned repeated) {
  return HWY_DYNAMIC_DISPATCH(FunctionOf)(instruction, repeated);
}

}  // namespace weft::runtime
#endif
