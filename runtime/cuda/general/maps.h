// Functions of single elements, over broadcast operands and over lists of tensors.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "runtime/cuda/device/types.h"
#include "runtime/cuda/general/walk.h"

namespace weft::runtime::cuda {

inline constexpr int kMaxMapOperands = 3;

// clang-format off
enum class MapOp : uint8_t {
  kCast, kNeg, kAbs, kReciprocal, kSqrt, kRsqrt, kExp, kLog, kSin, kCos, kTanh, kSigmoid, kErf,
  kAdd, kSub, kMul, kDiv, kPow, kMaximum, kMinimum, kLogAddExp,
  kEqual, kLess, kLessEqual, kAnd, kNot, kWhere, kDropoutKeeps,
};

enum class ListOp : uint8_t {
  kNeg, kReciprocal, kSqrt, kAdd, kSub, kMul, kDiv,
  kAddScalar, kSubScalar, kMulScalar, kDivScalar, kAddcmul, kAddcdiv, kScalarPow,
};
// clang-format on

struct Map {
  MapOp op;
  Walk<kMaxMapOperands> walk;  // Over the operands, which are dense but for their broadcasts.
  std::array<Element, kMaxMapOperands> operand_elements;
  Element result_element;
  float dropout_rate;
};

// Null for those that the op lacks.
using MapOperands = std::array<const void*, kMaxMapOperands>;

// Every array is aligned to 16 bytes. `result` may be an operand of its own type and shape.
cudaError_t LaunchMap(cudaStream_t stream, const Map& map, const MapOperands& operands,
                      void* result);

// What lies at one position of the lists. `result` may be an operand.
struct ListEntry {
  MapOperands operands;
  void* result;
  int64_t count;
  Element element;
};

// As many entries as fit well within a kernel's 4 KiB of parameters.
struct ListBatch {
  static constexpr int kCapacity = 48;

  std::array<ListEntry, kCapacity> entries;
  int size;
};

cudaError_t LaunchListMap(cudaStream_t stream, ListOp op, float scalar, const ListBatch& batch);

}  // namespace weft::runtime::cuda
