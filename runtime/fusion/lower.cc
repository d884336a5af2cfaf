// Lowering works backwards from the results. Each step is a request for a range of one value's
// columns, with each axis of that value assigned to a row axis of the tape or to the columns. A
// node turns the request for its result into requests for its operands. So a slice only shifts the
// range, and a concatenation picks one of its parts.
//
// Every bf16 value is rounded, as it would be in memory. So fusion changes no bit of an elementwise
// result, and a value that the backward pass recomputes equals the forward one.
#include "runtime/fusion/lower.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/element.h"
#include "autograd/ops/fusion.h"
#include "autograd/ops/shapes.h"
#include "autograd/passes/decompose.h"
#include "runtime/fusion/primitives.h"
#include "runtime/fusion/tape_builder.h"

namespace weft::runtime {
namespace {

using autograd::Squeezed;

// For each axis of a value: the number of a row axis of the tape, or one of these two.
using Placement = Shape;
constexpr int64_t kInColumns = -1;
constexpr int64_t kUnitAxis = -2;

struct Columns {
  int64_t size() const { return end - begin; }
  Columns Shifted(int64_t by) const { return {begin + by, end + by}; }

  int64_t begin = 0;
  int64_t end = 1;
};

int64_t WidthOf(const Value& value, const Placement& placement) {
  int64_t width = 1;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (placement[axis] == kInColumns) width *= value.shape()[axis];
  }
  return width;
}

// Assigns the axes of `shape` to `places` in order, skipping those of extent 1. Any that are left
// over go to the columns.
Placement Place(ShapeView shape, ShapeView places) {
  Placement placement;
  size_t next = 0;
  for (const int64_t extent : shape)
    placement.push_back(extent == 1 ? kUnitAxis
                                    : (next < places.size() ? places[next++] : kInColumns));
  return placement;
}

Shape PlacesIn(Placement placement) {
  placement.erase(std::ranges::remove(placement, kUnitAxis).begin(), placement.end());
  return placement;
}

// The sum over rows that makes the value, or null.
const Node* SumOfRows(const Value& value) {
  const Node* node = value.producer();
  if (node != nullptr && node->op().view) return SumOfRows(*node->operand(0));
  if (node == nullptr || !node->op().row_form) return nullptr;
  const std::optional<RowForm> form = node->op().row_form(*node);
  return form && form->sums_rows ? node : nullptr;
}

// A range of the last axis of an op's result, and where it comes from.
struct Piece {
  Columns columns;
  const Value* source;
  int64_t shift;  // From the result's columns to the source's.
};

// For a slice, a split or a concatenation.
std::vector<Piece> PiecesOf(const Value& value) {
  const Node& node = *value.producer();
  const auto width = [](const Value* x) { return x->shape().back(); };
  const Value* first = node.operand(0);
  if (node.HasAttribute("begin")) {
    const SliceRange range = SliceRangeOf(node);
    const int64_t end = range.begin + range.count;
    if (node.num_operands() == 1) return {{{0, range.count}, first, range.begin}};
    return {{{0, range.begin}, first, 0},
            {{range.begin, end}, node.operand(1), -range.begin},
            {{end, width(first)}, first, 0}};
  }
  int64_t at = 0;
  if (node.HasAttribute("sizes")) {
    for (const Value* earlier : node.results().first(value.index())) at += width(earlier);
    return {{{0, width(&value)}, first, at}};
  }
  std::vector<Piece> pieces;
  for (const Value* part : node.operands()) {
    pieces.push_back({{at, at + width(part)}, part, -at});
    at += width(part);
  }
  return pieces;
}

bool MovesColumns(const Node& node) { return FindPrimitive(node) == Primitive::kMove; }

// By value id, the columns at which a concatenation goes on from one part to the next. No request
// may span one.
std::vector<std::set<int64_t>> FindSeams(const Graph& graph) {
  std::vector<std::set<int64_t>> seams(graph.value_id_limit());
  for (const Node& node : graph.nodes()) {
    for (const Value* result : node.results()) {
      std::set<int64_t>& own = seams[result->id()];
      if (MovesColumns(node)) {
        for (const auto& [columns, source, shift] : PiecesOf(*result)) {
          own.insert(columns.begin);
          for (const int64_t seam : seams[source->id()]) {
            if (seam - shift > columns.begin && seam - shift < columns.end)
              own.insert(seam - shift);
          }
        }
      } else if (node.op().elementwise || node.op().view) {
        for (const Value* x : node.operands())
          own.insert(seams[x->id()].begin(), seams[x->id()].end());
      }
    }
  }
  return seams;
}

class Lowering {
 public:
  Lowering(const Graph& graph, const Shape& rows)
      : graph_(graph), rows_(rows), seams_(FindSeams(graph)), tape_(rows) {
    for (const Node& node : graph.nodes()) {
      if (node.op().product) products_.push_back(&node);
    }
  }

  // Gives nothing if the graph does not work row by row on these rows.
  std::optional<Tape> Run() && {
    for (int i = 0; i < std::ssize(graph_.outputs()) && fits_; ++i) Store(i);
    return fits_ ? std::optional(std::move(tape_).Finish()) : std::nullopt;
  }

 private:
  int Misfit() {
    fits_ = false;
    return tape_.Int(0);
  }

  void Store(int result) {
    const Value* value = graph_.outputs()[result];
    TapeAccess access = {.tensor = result, .dtype = value->dtype()};
    const Node* sum = SumOfRows(*value);
    if (sum != nullptr) {
      value = sum->operand(0);
      access.mapping = RowMapping::kFirst;
      const int row_axes = sum->op().row_form(*sum)->row_axes;
      if (Squeezed(ShapeView(value->shape()).first(row_axes)) != rows_) Misfit();
    }
    if (ShapeView(Squeezed(value->shape())).subspan(0, rows_.size()) != ShapeView(rows_)) Misfit();
    const Placement placement = Place(value->shape(), AxisRange(0, std::ssize(rows_)));
    access.pitch = WidthOf(*value, placement);
    for (const Columns columns : Segments(*value, access.pitch)) {
      access.first_column = columns.begin;
      tape_.Store(sum != nullptr ? TapeOp::kStoreSumOfRows : TapeOp::kStore, access,
                  Lower(*value, placement, columns), columns.size());
    }
  }

  std::vector<Columns> Segments(const Value& value, int64_t width) const {
    std::vector<Columns> segments;
    int64_t begin = 0;
    for (const int64_t seam : seams_[value.id()]) {
      if (seam > begin && seam < width) segments.push_back({std::exchange(begin, seam), seam});
    }
    if (width > 0) segments.push_back({begin, width});
    return segments;
  }

  int Lower(const Value& value, const Placement& placement, Columns columns) {
    if (!fits_) return Misfit();
    const std::tuple key(value.id(), placement, columns.begin, columns.end);
    if (const auto found = lowered_.find(key); found != lowered_.end()) return found->second;
    const int number = Compute(value, placement, columns);
    return lowered_[key] =
               value.dtype() == DType::kBF16 ? tape_.Map(TapeOp::kRoundToBF16, number) : number;
  }

  int Compute(const Value& value, const Placement& placement, Columns columns) {
    const Node* node = value.producer();
    if (node == nullptr) return Load(TapeOp::kLoad, value.index(), value, placement, columns);
    if (node->op().product) return LoadProduct(*node, placement, columns);
    if (node->op().view) {
      const Value& source = *node->operand(0);
      if (Squeezed(source.shape()) != Squeezed(value.shape())) return Misfit();
      return Lower(source, Place(source.shape(), PlacesIn(placement)), columns);
    }
    const Primitive kind = FindPrimitive(*node);
    if (kind == Primitive::kMove) return Move(value, placement, columns);
    if (kind == Primitive::kReduction) return Reduce(*node, placement);
    if (kind == Primitive::kNone) return Misfit();
    std::vector<int> operands;
    for (const Value* x : node->operands())
      operands.push_back(Broadcast(*x, value, placement, columns));
    return EmitElementwise(tape_, *node, operands);
  }

  int Load(TapeOp op, int tensor, const Value& value, const Placement& placement, Columns columns) {
    TapeAccess access = {.tensor = tensor,
                         .dtype = op == TapeOp::kLoad ? value.dtype() : DType::kF32,
                         .pitch = WidthOf(value, placement),
                         .first_column = columns.begin,
                         .row_strides = Shape(rows_.size(), 0)};
    int64_t stride = 1;
    size_t row_axes = 0;
    for (int axis = value.rank() - 1; axis >= 0; --axis) {
      if (placement[axis] == kInColumns && row_axes > 0) return Misfit();
      if (placement[axis] < 0) continue;
      access.row_strides[placement[axis]] = stride;
      stride *= value.shape()[axis];
      ++row_axes;
    }
    if (row_axes < rows_.size())
      access.mapping = row_axes == 0 ? RowMapping::kFirst : RowMapping::kStrided;
    return tape_.Load(op, access, columns.size());
  }

  int LoadProduct(const Node& product, const Placement& placement, Columns columns) {
    const Value& result = *product.result();
    const ProductShape shape =
        ProductShapeOf(product, product.operand(0)->shape(), product.operand(1)->shape());
    if (Squeezed(Join(shape.batch, shape.m)) != rows_) return Misfit();
    const auto number =
        static_cast<int>(std::ranges::find(products_, &product) - products_.begin());
    const int sums = Load(TapeOp::kLoadProduct, number, result, placement, columns);
    if (product.op().adds_to.empty()) return sums;
    return tape_.Map(TapeOp::kAdd, sums,
                     Broadcast(*product.operands().back(), result, placement, columns));
  }

  // An operand that broadcasts against `result`. It must have all of the columns or just one.
  int Broadcast(const Value& operand, const Value& result, const Placement& of_result,
                Columns columns) {
    Placement placement(of_result.end() - operand.rank(), of_result.end());
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if (operand.shape()[axis] == 1) placement[axis] = kUnitAxis;
    }
    const int64_t width = WidthOf(operand, placement);
    if (width == 1) return Lower(operand, placement, {});
    return width == WidthOf(result, of_result) ? Lower(operand, placement, columns) : Misfit();
  }

  int Move(const Value& value, Placement placement, Columns columns) {
    if (placement.back() >= 0 || WidthOf(value, placement) != value.shape().back()) return Misfit();
    for (const auto& [range, source, shift] : PiecesOf(value)) {
      if (columns.begin < range.begin || columns.end > range.end) continue;
      placement.back() = source->shape().back() == 1 ? kUnitAxis : kInColumns;
      return Lower(*source, placement, columns.Shifted(shift));
    }
    return Misfit();
  }

  int Reduce(const Node& node, const Placement& of_result) {
    const Value& operand = *node.operand(0);
    if (std::ranges::count(of_result, kInColumns) > 0) return Misfit();
    const Shape kept = KeptShape(node, operand.shape());
    const Placement placement = Place(operand.shape(), PlacesIn(of_result));
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if ((placement[axis] >= 0) != (kept[axis] != 1)) return Misfit();
    }
    std::vector<RowSegment> segments;
    for (const Columns columns : Segments(operand, WidthOf(operand, placement)))
      segments.push_back({Lower(operand, placement, columns), columns.size()});
    return EmitReduction(tape_, node, segments);
  }

  const Graph& graph_;
  const Shape& rows_;
  std::vector<std::set<int64_t>> seams_;
  std::vector<const Node*> products_;
  TapeBuilder tape_;
  absl::flat_hash_map<std::tuple<int64_t, Placement, int64_t, int64_t>, int> lowered_;
  bool fits_ = true;
};

// The node's work on these shards, in primitive ops.
absl::StatusOr<std::unique_ptr<Graph>> PrimitiveGraph(const BoundNode& bound) {
  auto graph = std::make_unique<Graph>();
  Builder builder(graph.get());
  std::vector<Tensor> inputs;
  inputs.reserve(bound.operands.size());
  for (const ShardType& shard : bound.operands)
    inputs.push_back(builder.Input(absl::StrCat(inputs.size()), {shard.dtype, shard.shape}));
  const Node& node = bound.node;
  for (const Tensor result : node.op().decompose
                                 ? node.op().decompose(builder, node, inputs)
                                 : builder.MultiOp(node.op().name, inputs, node.attributes(), 0))
    builder.Output(absl::StrCat(graph->outputs().size()), result);
  WEFT_RETURN_IF_ERROR(builder.status());
  const Pass decompose =
      DecomposePass([](const Node& n) { return n.op().product || !n.op().decompose; });
  WEFT_RETURN_IF_ERROR(decompose.run(*graph).status());
  return graph;
}

}  // namespace

absl::StatusOr<Tape> LowerToTape(const BoundNode& bound) {
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Graph> graph, PrimitiveGraph(bound));
  // Every result begins with the row axes. Try the fewest row axes first, since wide rows run
  // faster.
  const Node* sum = SumOfRows(*graph->outputs()[0]);
  const Shape axes = Squeezed((sum != nullptr ? sum->operand(0) : graph->outputs()[0])->shape());
  for (size_t row_axes = 0; row_axes <= axes.size(); ++row_axes) {
    const Shape rows(axes.begin(), axes.begin() + row_axes);
    if (std::optional<Tape> tape = Lowering(*graph, rows).Run()) return *std::move(tape);
  }
  return InvalidArgument(bound.node.Describe(), " does not work row by row");
}

}  // namespace weft::runtime
