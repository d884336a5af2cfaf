#include "runtime/cpu/math/embedding.h"

#include "runtime/cpu/kernel.h"

namespace weft::runtime {
namespace {

EmbeddingShape ShapeOf(const Window& table, const Window& ids) {
  return {.count = ids.size(),
          .table_rows = table.shape[0],
          .width = NumElements(ShapeView(table.shape).subspan(1)),
          .first_row = table.offset[0]};
}

Kernel PrepareEmbedding(const KernelSetup& setup) {
  return Kernel([shape = ShapeOf(setup.operand(0), setup.operand(1))](const KernelCall& call) {
    Embedding(call.pool, shape, call.operand(0), call.operand<int32_t>(1), call.result());
  });
}

Kernel PrepareEmbeddingGrad(const KernelSetup& setup) {
  return Kernel([shape = ShapeOf(setup.result(), setup.operand(1))](const KernelCall& call) {
    EmbeddingGrad(call.pool, shape, call.operand(0), call.operand<int32_t>(1), call.operand(2),
                  call.result());
  });
}

const KernelRegistration kEmbedding({"embedding", PrepareEmbedding});
const KernelRegistration kEmbeddingGrad({"embedding_grad", PrepareEmbeddingGrad});
const KernelRegistration kEmbeddingGradAdd({"embedding_grad_add", PrepareEmbeddingGrad});

}  // namespace
}  // namespace weft::runtime
