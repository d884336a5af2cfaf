// The part of a convolution, or of one of its gradients, that one thread does.
//
// oneDNN runs on the calling thread alone, so it starts no threads of its own to compete with the
// rank's. It wants weights in a blocked order, and dense activations in a type that the processor
// multiplies. Whatever lies otherwise is copied to the workspace, or from it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/ops/convolution.h"

namespace weft::runtime {

class ConvolutionPiece {
 public:
  struct Spec {
    // The piece's own batch, groups and channels.
    autograd::ConvolutionShape shape;
    // Those of the tensors that it is a part of, which give their strides.
    autograd::ConvolutionShape whole;
    DType operand_dtype;
    DType result_dtype;
  };

  // Equal pieces are made once for the process. Their machine code is generated at the first run.
  static absl::StatusOr<const ConvolutionPiece*> For(const Spec& spec);

  virtual ~ConvolutionPiece() = default;

  virtual int64_t workspace_bytes() const = 0;

  // `tensors` are the piece's first elements of the two operands and of the result. Several threads
  // may call this at once.
  virtual absl::Status Run(const std::array<std::byte*, 3>& tensors,
                           std::byte* workspace) const = 0;
};

}  // namespace weft::runtime
