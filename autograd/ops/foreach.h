// Elementwise ops on whole lists of tensors, as one node and one kernel.
//
//   op                             gives, at each position of the lists a, b, c
//   neg, reciprocal, sqrt          f(a)
//   add, sub, mul, div             a ∘ b
//   add_scalar ... div_scalar      a ∘ scalar
//   addcmul, addcdiv               a + scalar * b * c, a + scalar * b / c
//   scalar_pow                     scalar ^ a
//
// A node is named "foreach_<op>", and its operands are the lists end to end.
#pragma once

#include <string_view>
#include <vector>

#include "autograd/ir/builder.h"

namespace weft {

// There must be at least one tensor. Those at one position have the same type.
std::vector<Tensor> ForEach(std::string_view op, const std::vector<std::vector<Tensor>>& lists,
                            double scalar = 1);

}  // namespace weft
