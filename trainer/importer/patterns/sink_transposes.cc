// PyTorch has attention's heads before its positions and an image's channels before its pixels, and
// Weft has both after. So the lowering of such ops transposes on the way in and out. Those
// transposes, and the model's own, cancel once the ops between them work in the untransposed order:
//
//   relu(transpose(x))  =>  transpose(relu(x))
#include <algorithm>
#include <optional>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/support.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

// A tensor as a transpose of `source`: its axis i is the source's axis order[i].
struct Transposed {
  static std::optional<Transposed> Of(Tensor x) {
    const Node* node = MadeBy(x, "transpose");
    if (node == nullptr) return std::nullopt;
    Shape order = node->attr<Shape>("permutation");
    for (int64_t& axis : order) axis = WrapAxis(axis, x.rank());
    return Transposed{OperandOf(x, node), order};
  }

  int rank() const { return source.rank(); }
  int64_t SourceAxis(int64_t axis) const { return order[WrapAxis(axis, rank())]; }

  Shape SourceOrderOf(ShapeView shape) const {
    Shape extents(order.size());
    for (size_t axis = 0; axis < order.size(); ++axis) extents[order[axis]] = shape[axis];
    return extents;
  }

  // `other`, which broadcasts against the transposed tensor, in the order of the source.
  Tensor Undo(Tensor other) const {
    if (other.rank() == 0) return other;
    const std::optional<Transposed> own = Of(other);
    if (own && own->order == order) return own->source;
    return Transpose(WithRank(other, rank()), SourceOrderOf(AxisRange(0, rank())));
  }

  // Whether Undo would move next to no data.
  bool UndoesCheaply(Tensor other) const {
    const std::optional<Transposed> own = Of(other);
    const auto long_axes = std::ranges::count_if(other.shape(), [](int64_t n) { return n > 1; });
    const Node* broadcast = MadeBy(other, "broadcast");
    return other.rank() <= rank() &&
           ((own && own->order == order) || long_axes <= 1 ||
            ValuesOf(broadcast != nullptr ? OperandOf(other, broadcast) : other) != nullptr ||
            NumElements(other.shape()) < NumElements(source.shape()));
  }

  std::vector<Tensor> Redo(std::vector<Tensor> results) const {
    for (Tensor& result : results) result = Permuted(result, order);
    return results;
  }

  Tensor source;
  Shape order;
};

std::vector<Tensor> SimplifyTranspose(const Transposed& outer, ShapeView shape) {
  if (const std::optional<Transposed> inner = Transposed::Of(outer.source)) {
    Shape order;
    for (const int64_t axis : outer.order) order.push_back(inner->order[axis]);
    return {Permuted(inner->source, order)};
  }
  Shape long_axes;
  std::ranges::copy_if(outer.order, std::back_inserter(long_axes),
                       [&](int64_t axis) { return outer.source.dim(axis) != 1; });
  if (std::ranges::is_sorted(long_axes)) return {Reshape(outer.source, shape)};
  return {};
}

// Moves a transpose past a reshape. A reshape merges or splits runs of adjacent axes, so this works
// only if each run is also adjacent and in order in the transpose's source.
std::vector<Tensor> ThroughReshape(const Transposed& x, const Shape& to) {
  if (NumElements(to) <= 1) return {};
  Shape long_axes;  // Of the source, in the transposed order.
  std::ranges::copy_if(x.order, std::back_inserter(long_axes),
                       [&](int64_t axis) { return x.source.dim(axis) != 1; });
  const auto follows = [&](int64_t earlier, int64_t later) {
    return earlier < later &&
           NumElements(ShapeView(x.source.shape()).subspan(earlier + 1, later - earlier - 1)) == 1;
  };
  // For each new axis, the source axis at which its run starts. One of extent 1 joins the run
  // before.
  Shape run_of;
  size_t next = 0;
  int64_t taken = 1;
  int64_t given = 1;
  for (const int64_t extent : to) {
    const bool starts_run = extent > 1 && taken == given;
    run_of.push_back(starts_run ? long_axes[next] : run_of.empty() ? -1 : run_of.back());
    for (given *= extent; taken < given; taken *= x.source.dim(long_axes[next++])) {
      if (long_axes[next] != run_of.back() && !follows(long_axes[next - 1], long_axes[next]))
        return {};
    }
  }
  Shape by_source = AxisRange(0, std::ssize(to));
  std::ranges::stable_sort(by_source, {}, [&](int64_t axis) { return run_of[axis]; });
  Shape shape;
  Shape order(to.size());
  for (const int64_t axis : by_source) {
    order[axis] = std::ssize(shape);
    shape.push_back(to[axis]);
  }
  return {Permuted(Reshape(x.source, shape), order)};
}

std::vector<Tensor> ThroughReduction(Builder& builder, const Node& node, const Transposed& x) {
  Shape axes = node.attr<Shape>("axes");
  for (int64_t& axis : axes) axis = x.SourceAxis(axis);
  std::ranges::sort(axes);
  const std::vector<Tensor> kept =
      Rebuilt(builder, node, {x.source}, {{"axes", axes}, {"keep_dims", true}});
  return {Reshape(x.Redo(kept)[0], node.result()->shape())};
}

// A product reads either factor with its last two axes exchanged at no cost.
std::vector<Tensor> IntoProduct(Builder& builder, const Node& node) {
  const int64_t batch = node.attr<int64_t>("batch");
  std::vector<Tensor> operands = builder.Wrap(node.operands());
  Attributes changes;
  for (const int i : {0, 1}) {
    const std::optional<Transposed> x = Transposed::Of(operands[i]);
    if (!x || node.attr<int64_t>("contract") != 1 ||
        x->order != Join(AxisRange(0, batch), {batch + 1, batch})) {
      continue;
    }
    const char* flag = i == 0 ? "transpose_a" : "transpose_b";
    operands[i] = x->source;
    changes.emplace_back(flag, !node.attr<bool>(flag));
  }
  return changes.empty() ? std::vector<Tensor>() : Rebuilt(builder, node, operands, changes);
}

std::vector<Tensor> ThroughAllOperands(Builder& builder, const Node& node) {
  std::vector<Tensor> operands = builder.Wrap(node.operands());
  for (const Tensor candidate : operands) {
    const std::optional<Transposed> x = Transposed::Of(candidate);
    // Do not move the transpose of an operand that is broadcast, since it would then apply to a
    // larger tensor.
    if (!x || (!node.Is("concat") && candidate.shape() != node.result()->shape()) ||
        !std::ranges::all_of(operands, [&](Tensor other) { return x->UndoesCheaply(other); })) {
      continue;
    }
    for (Tensor& operand : operands) operand = x->Undo(operand);
    Attributes changes;
    if (node.Is("concat")) changes = {{"axis", x->SourceAxis(node.attr<int64_t>("axis"))}};
    return x->Redo(Rebuilt(builder, node, operands, changes));
  }
  return {};
}

}  // namespace

std::vector<Tensor> SinkTransposes(Builder& builder, const Node& node) {
  if (node.num_operands() == 0) return {};
  const Shape& shape = node.result()->shape();
  if (node.Is("transpose"))
    return SimplifyTranspose(*Transposed::Of(builder.Wrap(node.result())), shape);
  if (node.Is("matmul")) return IntoProduct(builder, node);
  const bool broadcasts = node.Is("broadcast");
  if ((node.op().elementwise && !broadcasts) || node.Is("concat"))
    return ThroughAllOperands(builder, node);

  std::vector<Tensor> operands = builder.Wrap(node.operands());
  const std::optional<Transposed> x = Transposed::Of(operands[0]);
  if (!x) return {};
  operands[0] = x->source;
  if (node.Is("reshape")) return ThroughReshape(*x, shape);
  if (broadcasts && std::ssize(shape) == x->rank())
    return x->Redo({BroadcastTo(x->source, x->SourceOrderOf(shape))});
  if (node.Is("slice") || node.Is("split") || node.Is("resample")) {
    return x->Redo(
        Rebuilt(builder, node, operands, {{"axis", x->SourceAxis(node.attr<int64_t>("axis"))}}));
  }
  if (node.HasAttribute("keep_dims")) return ThroughReduction(builder, node, *x);
  // Dropout then draws a different mask, which is equally random.
  if (node.Is("stop_gradient") || node.Is("dropout"))
    return x->Redo(Rebuilt(builder, node, operands));
  const bool is_norm = node.Is("rms_norm") || node.Is("layer_norm");
  if (!is_norm || operands[1].rank() != 1 || x->order.back() != x->rank() - 1) return {};
  std::vector<Tensor> results = Rebuilt(builder, node, operands);
  for (Tensor& result : results)
    result = Permuted(result, ShapeView(x->order).first(result.rank()));
  return results;
}

}  // namespace weft::trainer
