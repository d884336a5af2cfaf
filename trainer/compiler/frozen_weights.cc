#include "trainer/compiler/frozen_weights.h"

#include "trainer/compiler/device.h"

namespace weft::trainer {

bool IsFrozen(const EngineOptions& options, const Value& input) {
  return input.kind() == ValueKind::kParameter && options.training && options.training->frozen &&
         options.training->frozen(input);
}

ParameterFilter HeldNarrow(const EngineOptions& options, bool mixed_precision, bool on_gpu) {
  return [&options, mixed_precision, on_gpu](const Value& input) {
    if (!options.frozen_storage || !IsFrozen(options, input)) return false;
    const FrozenStorage storage = options.frozen_storage(input);
    if (mixed_precision) return storage != FrozenStorage::kFloat32;
    // cuBLAS has no product of float32 and bfloat16.
    return storage == FrozenStorage::kBFloat16 && !on_gpu;
  };
}

ParameterFilter HeldNarrow(const EngineOptions& options, const Mesh& mesh) {
  return HeldNarrow(options, PrecisionOf(options, mesh).mixed(), UsesGpu(options, mesh));
}

}  // namespace weft::trainer
