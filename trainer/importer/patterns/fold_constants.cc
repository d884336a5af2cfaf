// A folded constant is stored without the axes along which it repeats, and is broadcast back. So a
// mask that is the same for every row of the batch is kept once, and passes can see that it is.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <utility>

#include "autograd/ops/convolution.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "autograd/reference/interpreter.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

constexpr int64_t kMostFoldedElements = int64_t{1} << 22;
constexpr double kMostFoldedFlops = 1e8;

bool IsKnown(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr || NumElements(value.shape()) > kMostFoldedElements) return false;
  return node->num_operands() == 0 ||
         (node->Is("broadcast") && node->operand(0)->producer() != nullptr &&
          node->operand(0)->producer()->num_operands() == 0);
}

Value* CopyInto(Graph& graph, const Value& value) {
  std::vector<Value*> operands;
  for (const Value* operand : value.producer()->operands())
    operands.push_back(CopyInto(graph, *operand));
  return graph.AddCopy(*value.producer(), operands)->result(value.index());
}

// Keeps only the first slice along `axis`, if all the others equal it.
void DropRepeats(Shape& shape, int axis, std::vector<double>& values) {
  const int64_t inner = NumElements(ShapeView(shape).subspan(axis + 1));
  const int64_t block = inner * shape[axis];
  const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
  std::vector<double> kept;
  for (auto first = values.begin(); first != values.end(); first += block) {
    if (!std::ranges::equal(first, first + block - inner, first + inner, first + block, {}, bits,
                            bits))
      return;
    kept.insert(kept.end(), first, first + inner);
  }
  shape[axis] = 1;
  values = std::move(kept);
}

Tensor CompactConstant(Builder& builder, const TensorType& type, std::vector<double> values) {
  if (values.empty()) return Constant(builder, type, {0});
  Shape shape = type.shape;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (shape[axis] > 1) DropRepeats(shape, axis, values);
  }
  if (values.size() == 1) return Constant(builder, type, std::move(values));
  return BroadcastTo(Constant(builder, {type.dtype, shape}, std::move(values)), type.shape);
}

bool IsWorthFolding(const Node& node) {
  std::vector<Shape> operands;
  std::vector<Shape> results;
  for (const Value* operand : node.operands()) {
    if (!IsKnown(*operand)) return false;
    operands.push_back(operand->shape());
  }
  for (const Value* result : node.results()) {
    if (NumElements(result->shape()) > kMostFoldedElements) return false;
    results.push_back(result->shape());
  }
  // A node with a dropout rate or a training flag is not folded, since evaluation changes those.
  return !IsKnown(*node.result()) && node.regions().empty() &&
         (!node.op().flops || node.op().flops(node, operands, results) <= kMostFoldedFlops) &&
         !node.HasAttribute(kDropoutRate) && !node.HasAttribute(kTraining);
}

}  // namespace

std::vector<Tensor> FoldConstants(Builder& builder, const Node& node) {
  if (!IsWorthFolding(node)) return {};
  Graph alone;
  std::vector<Value*> operands;
  for (const Value* operand : node.operands()) operands.push_back(CopyInto(alone, *operand));
  for (Value* result : alone.AddCopy(node, operands)->results())
    alone.AddOutput(result, {.name = std::to_string(result->index())});
  absl::StatusOr<Evaluation> evaluation = Interpret(alone, {});
  if (!evaluation.ok()) return {builder.Fail(evaluation.status())};
  std::vector<Tensor> constants;
  for (const Value* result : node.results()) {
    Literal& values = evaluation->outputs.at(std::to_string(result->index()));
    constants.push_back(CompactConstant(builder, result->type(), std::move(values.data)));
  }
  return constants;
}

}  // namespace weft::trainer
