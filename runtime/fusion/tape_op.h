// The operations of a tape. They have a header of their own so that GPU kernels can include them.
#pragma once

#include <cstdint>

namespace weft::runtime {

// A value is 32 bits: a float, or an int. A bool is the int 0 or 1, and a bf16 is widened.
enum class TapeOp : uint8_t {
  kConstant,
  kLoad,
  kLoadProduct,  // The float sums of product number `access.tensor`, for this row.

  // On floats. Maxima and minima pass a NaN on.
  kNeg,
  kAbs,
  kSqrt,
  kRsqrt,
  kExp,
  kLog,
  kExpm1,
  kLog1p,
  kFloor,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kErf,
  kRoundToBF16,
  kToInt,  // Truncates and saturates. NaN becomes 0.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kFmod,
  kAtan2,
  kMax,
  kMin,
  kEqual,
  kLess,
  kLessEqual,

  // On ints, which wrap.
  kToFloat,
  kIntAdd,
  kIntSub,
  kIntMul,
  kIntDiv,
  kIntAnd,
  kIntMax,
  kIntMin,
  kIntEqual,
  kIntLess,
  kIntLessEqual,

  kSelect,        // (condition, if true, if false)
  kDropoutKeeps,  // (random word, index, rate)

  // These combine `width` floats of a row into one.
  kReduceSum,
  kReduceMax,
  kReduceMin,

  // These have no result, and come after all the others.
  kStore,
  kStoreSumOfRows,  // Each column's sum over all the rows, which is 0 if there are none.
};

// kIntDiv truncates. It never traps: dividing by 0 gives 0.
constexpr int32_t DivideInts(int32_t a, int32_t b) {
  if (b == -1) return static_cast<int32_t>(-static_cast<uint32_t>(a));
  return b == 0 ? 0 : a / b;
}

}  // namespace weft::runtime
