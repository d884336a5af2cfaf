// Reductions over any axes. The order in which elements combine is fixed by the shapes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"
#include "runtime/cuda/general/parts.h"
#include "runtime/cuda/general/walk.h"

namespace weft::runtime::cuda {

// Result i combines the operand's elements at kept[i] + reduced[j]. Neither walk is empty.
struct Reduce {
  Combiner combiner;
  Element operand_element;
  Element result_element;
  Walk<1> kept;
  Walk<1> reduced;
};

int64_t ReduceWorkspaceBytes(const Reduce& reduce);

// `operand` and `workspace` are aligned to 16 bytes.
cudaError_t LaunchReduce(cudaStream_t stream, const Reduce& reduce, const void* operand,
                         void* result, void* workspace);

}  // namespace weft::runtime::cuda
