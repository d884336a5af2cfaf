#include "sharding/rules/support.h"

#include <vector>

#include "autograd/ops/shapes.h"

namespace weft::sharding {

std::string BroadcastLetters(ShapeView operand, ShapeView result) {
  const int added = static_cast<int>(result.size() - operand.size());
  std::string letters = Letters(static_cast<int>(operand.size()), added);
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] != result[added + axis]) letters[axis] = kWholeAxis;
  }
  return letters;
}

Clause ElementwiseClause(const Node& node) {
  const Value& result = *node.result();
  std::vector<std::string> operands;
  for (const Value* operand : node.operands())
    operands.push_back(BroadcastLetters(operand->shape(), result.shape()));
  return Clause::Of(operands, std::vector(node.num_results(), Letters(result.rank())));
}

std::string WholeAlong(int rank, int64_t axis) {
  std::string letters = Letters(rank);
  letters[WrapAxis(axis, rank)] = kWholeAxis;
  return letters;
}

std::string WholeAfter(int split, int whole) { return Letters(split).append(whole, kWholeAxis); }

}  // namespace weft::sharding
