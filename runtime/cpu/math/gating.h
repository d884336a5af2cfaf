// The hidden units of gated experts, and their gradients. Row i has the weight weights[choices[i]].
#pragma once

#include <cstdint>

#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/routing.h"
#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime::inline math {

// Dense matrices [rows, hidden] of one type. Each result may be one of the operands.
struct GatedUnits {
  ConstAnyMatrix g;
  ConstAnyMatrix u;
  AnyMatrix h;  // weight * silu(g) * u.
  AnyMatrix dg;
  AnyMatrix du;
};

// Writes h.
void Gate(ThreadPool& pool, const RowGroups& groups, const float* weights, const GatedUnits& units);

// Writes h too, and from its gradient `dh` those of g, of u and, unless that is null, of the rows'
// weights.
void GateGrad(ThreadPool& pool, const RowGroups& groups, const float* weights,
              const GatedUnits& units, ConstMatrix dh, float* dweights);

}  // namespace weft::runtime::inline math
