// Activation functions over `count` elements. Any output may be any input.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {

enum class GeluForm : uint8_t { kTanh, kErf };

void Gelu(ThreadPool& pool, GeluForm form, int64_t count, const float* x, float* y);
void GeluGrad(ThreadPool& pool, GeluForm form, int64_t count, const float* dy, const float* x,
              float* dx);

// y = silu(gate) * up.
void SwiGlu(ThreadPool& pool, int64_t count, const float* gate, const float* up, float* y);
void SwiGluGrad(ThreadPool& pool, int64_t count, const float* dy, const float* gate,
                const float* up, float* d_gate, float* d_up);

}  // namespace weft::runtime
