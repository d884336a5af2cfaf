// Models flatten [batch, position] before a product or a loss, though Weft's ops take both axes:
//
//   matmul(reshape(x), w)  =>  reshape(matmul(x, w))
#include <algorithm>
#include <optional>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

// The source of `x`, if `x` is that with two or more of its first axes merged into one.
Tensor Unflattened(Tensor x) {
  const Node* reshape = MadeBy(x, "reshape");
  if (reshape == nullptr || x.rank() == 0) return {};
  const Tensor source = OperandOf(x, reshape);
  const ShapeView rest = ShapeView(x.shape()).subspan(1);
  const bool merges = source.rank() > x.rank() &&
                      ShapeView(source.shape()).last(rest.size()) == rest &&
                      !DifferOnlyInOnes(source.shape(), x.shape());
  return merges ? source : Tensor();
}

// Divides the first axis of `x` as it is in `source`, of which `flat` is the flattening.
Tensor WithRowsOf(Tensor x, Tensor flat, Tensor source) {
  const ShapeView rows = ShapeView(source.shape()).first(source.rank() - flat.rank() + 1);
  const Node* reshape = MadeBy(x, "reshape");
  return Reshape(reshape != nullptr ? OperandOf(x, reshape) : x,
                 Join(rows, ShapeView(x.shape()).subspan(1)));
}

std::vector<Tensor> Flattened(std::vector<Tensor> results, const Node& node) {
  for (int i = 0; i < node.num_results(); ++i)
    results[i] = Reshape(results[i], node.result(i)->shape());
  return results;
}

std::vector<Tensor> ThroughElementwise(Builder& builder, const Node& node) {
  std::vector<Tensor> operands = builder.Wrap(node.operands());
  const int rank = node.result()->rank();
  const auto has_rows = [&](Tensor x) { return x.rank() == rank && rank > 0 && x.dim(0) != 1; };
  const auto first = std::ranges::find_if(operands, has_rows);
  if (first == operands.end() ||
      std::ranges::any_of(operands, [&](Tensor x) { return has_rows(x) && !Unflattened(x); })) {
    return {};
  }
  const Tensor flat = *first;
  for (Tensor& x : operands) {
    if (has_rows(x)) x = WithRowsOf(x, flat, Unflattened(flat));
  }
  return Flattened(Rebuilt(builder, node, operands), node);
}

}  // namespace

std::vector<Tensor> SinkFlattening(Builder& builder, const Node& node) {
  if (node.num_operands() == 0) return {};
  if (node.op().elementwise) return ThroughElementwise(builder, node);
  std::vector<Tensor> operands = builder.Wrap(node.operands());
  const Tensor flat = operands[0];
  const Tensor source = Unflattened(flat);
  if (!source) return {};
  operands[0] = source;
  if (node.HasAttribute("keep_dims")) {
    Shape axes;
    const int added = source.rank() - flat.rank();
    for (const int64_t written : node.attr<Shape>("axes")) {
      const int axis = WrapAxis(written, flat.rank());
      axes = Join(axes, AxisRange(axis == 0 ? 0 : axis + added, axis + added + 1));
    }
    return Flattened(Rebuilt(builder, node, operands, {{"axes", axes}}), node);
  }
  if (flat.rank() < 2) return {};
  if (node.Is("softmax_stats")) {
    operands[1] = WithRowsOf(operands[1], flat, source);
  } else if (!node.Is("matmul") || node.attr<int64_t>("batch") != 0 ||
             node.attr<bool>("transpose_a") || node.attr<int64_t>("contract") >= flat.rank()) {
    return {};
  }
  return Flattened(Rebuilt(builder, node, operands), node);
}

}  // namespace weft::trainer
