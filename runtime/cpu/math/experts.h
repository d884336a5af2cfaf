// A layer of gated experts and its gradients, as autograd/ops/experts.h defines them.
//
// The choices are sorted by expert, which makes each a row. The rows are processed in *rounds* of
// bounded size, so the workspace does not depend on the routing. The *caches* are tensors that keep
// the hidden units of the first `capacity` rows for the backward pass. A round lies either within
// them or past their end, and in that case it recomputes its hidden units.
//
// A token's terms are summed in float32 and in order of expert, on any number of threads.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/grouped_gemm.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/routing.h"
#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime::inline math {

struct ExpertsShape {
  RoutingShape routing;
  int64_t width = 0;     // D.
  int64_t hidden = 0;    // F.
  int64_t capacity = 0;  // The rows of each cache. With 0, caches may be null.
  // Whether the weights are bfloat16 even under a float32 microkernel, as in ExpertMatrices.
  bool narrow_gate = false;
  bool narrow_up = false;
  bool narrow_down = false;
};

// Arrays without a type of their own have the microkernel's.
struct ExpertsOperands {
  const void* x;
  const int32_t* choices;
  const float* weights;
  const void* gate;
  const void* up;
  const void* down;
  const void* dy;  // Only for the gradients.
};

enum class ExpertMatrix : uint8_t { kGate, kUp, kDown };

class GatedExperts {
 public:
  struct InputGradArrays {
    const void* g;
    const void* u;
    void* dx;
    float* dweights;
    void* dg;  // May be g.
    void* du;  // May be u.
    void* h;
  };

  struct WeightGradArrays {
    ExpertMatrix of;
    const void* cache;   // dg, du or h.
    const void* addend;  // Null, or of the result's type. It may be the result.
    void* result;
    DType result_dtype;
  };

  GatedExperts(const Microkernel& kernel, const ExpertsShape& shape, int threads);

  // For Forward and InputGrad.
  int64_t WorkspaceBytes() const;
  int64_t WeightGradWorkspaceBytes(DType result_dtype) const;

  void Forward(ThreadPool& pool, const ExpertsOperands& in, void* y, void* g, void* u,
               void* workspace) const;
  void InputGrad(ThreadPool& pool, const ExpertsOperands& in, const InputGradArrays& arrays,
                 void* workspace) const;
  void WeightGrad(ThreadPool& pool, const ExpertsOperands& in, const WeightGradArrays& arrays,
                  void* workspace) const;

 private:
  class Call;

  ExpertsShape shape_;
  GroupedGemm gemm_;
  int64_t round_rows_;
  // Where the parts of the workspace start, in bytes. The routing comes first.
  int64_t gemm_at_;
  int64_t g_at_;
  int64_t u_at_;
  int64_t h_at_;
  int64_t products_at_;
  int64_t totals_at_;  // Float32 sums for a bfloat16 result.
};

}  // namespace weft::runtime::inline math
