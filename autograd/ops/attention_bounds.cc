#include "autograd/ops/attention_bounds.h"

namespace weft::autograd {

Tensor KeyPositions(const AttentionMask& mask, Operands operands) {
  return AttentionMask::Has(mask.key_positions) ? operands[mask.key_positions]
                                                : Iota(operands[1].builder(), operands[1].dim(1));
}

Tensors BoundConditions(const AttentionMask& mask, Operands operands, Tensor keys, int query_axis) {
  Shape shape(5, 1);
  shape[query_axis] = operands[0].dim(1);
  const Tensor positions =
      Reshape(operands[mask.positions], Shape(shape.begin() + query_axis, shape.end()));
  shape[0] = operands[0].dim(0);
  const auto window = static_cast<double>(mask.window);

  Tensors conditions;
  if (mask.causal) conditions.push_back(LessEqual(keys, positions));
  if (window > 0) conditions.push_back(Less(positions - window, keys));
  if (window > 0 && !mask.causal) conditions.push_back(Less(keys, positions + window));
  if (AttentionMask::Has(mask.first_keys))
    conditions.push_back(LessEqual(Reshape(operands[mask.first_keys], shape), keys));
  if (AttentionMask::Has(mask.last_keys))
    conditions.push_back(LessEqual(keys, Reshape(operands[mask.last_keys], shape)));
  return conditions;
}

}  // namespace weft::autograd
