#pragma once

#include "autograd/ir/graph.h"
#include "runtime/cpu/math/gemm.h"
#include "runtime/plan/binding.h"

namespace weft::runtime {

// The shape of a `matmul` or `matmul_add`, given this rank's shards of its first two operands.
GemmShape GemmShapeOf(const Node& product, const ShardType& a, const ShardType& b);

// Whether two products have the same operand type and batch axes, and so can run together.
inline bool RunAlike(const Node& a, const Node& b) {
  return a.operand(0)->dtype() == b.operand(0)->dtype() &&
         a.attr<int64_t>("batch") == b.attr<int64_t>("batch");
}

}  // namespace weft::runtime
