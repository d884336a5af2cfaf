// Runs one node's CUDA kernel, with each tensor in an allocation of its own so that overruns show.
#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "autograd/ir/op_calls.h"
#include "runtime/plan/binding.h"

namespace weft::runtime::cuda {

// The operand whose memory a result takes over, by result.
using Overwritten = std::map<int, int>;

// Also fails if the kernel changes another operand. With nothing overwritten it runs under capture.
absl::StatusOr<std::vector<Literal>> RunNode(const BoundNode& bound,
                                             absl::Span<const Literal> operands,
                                             const Overwritten& overwritten);

// What is left of the values once they are stored as `dtype`.
Literal Rounded(const Literal& literal, DType dtype);

}  // namespace weft::runtime::cuda
