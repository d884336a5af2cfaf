// What a layer of experts does to the rows of a round between and after its products.
// autograd/ops/experts.h explains the names.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"
#include "runtime/cuda/experts/routing.h"

namespace weft::runtime::cuda::experts {

struct HiddenUnits {
  Element element;
  int count;             // In a row.
  const float* weights;  // Of each choice.
  const void* g;
  const void* u;
};

// `h` may be g or u.
cudaError_t LaunchActivate(cudaStream_t stream, const Round& round, const HiddenUnits& units,
                           void* h);

struct HiddenGradients {
  void* dg;         // May be g.
  void* du;         // May be u.
  void* h;          // Holds its own gradient at first: the product of dy and down.
  float* dweights;  // Of each choice. May be null.
};

cudaError_t LaunchDifferentiate(cudaStream_t stream, const Round& round, const HiddenUnits& units,
                                const HiddenGradients& gradients);

// Sums each token's rows, in the order of its choices. The first round writes all of `sums`, and
// later ones add to it.
cudaError_t LaunchSumByToken(cudaStream_t stream, const Routing& routing, const Round& round,
                             Element element, int width, const void* rows, void* sums);

}  // namespace weft::runtime::cuda::experts
