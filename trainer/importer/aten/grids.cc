// Grids and lists of coordinates, and tensors that are assembled from blocks.
#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// The listed tensors, converted to the result's type. The list is never empty: after an error it
// holds a placeholder.
std::vector<Tensor> Blocks(AtenCall& c) {
  std::vector<Tensor> blocks = c.List();
  std::erase_if(blocks, [](Tensor x) { return !x; });
  for (Tensor& x : blocks) x = Converted(x, c.ResultType().dtype);
  if (blocks.empty()) blocks.push_back(c.Refuse("without tensors"));
  return blocks;
}

Tensor WithLeadingAxes(Tensor x, int rank) {
  return Reshape(x, Join(Shape(std::max(rank - x.rank(), 0), 1), x.shape()));
}

std::vector<Tensor> MeshGrid(AtenCall& c) {
  std::vector<Tensor> grids = Blocks(c);
  const bool swaps = c.Text("indexing", "ij") == "xy" && grids.size() >= 2;
  if (swaps) std::swap(grids[0], grids[1]);
  Shape shape;
  for (const Tensor x : grids) shape.push_back(NumElements(x.shape()));
  for (size_t axis = 0; axis < grids.size(); ++axis) {
    const Shape along = Join({shape[axis]}, Shape(grids.size() - axis - 1, 1));
    grids[axis] = BroadcastTo(Reshape(grids[axis], along), shape);
  }
  if (swaps) std::swap(grids[0], grids[1]);
  return grids;
}

// Each block is raised to the result's rank. `in_columns` puts a vector's axis where NumPy's
// column_stack and dstack do, before the last.
Tensor Stacked(AtenCall& c, int axis, bool in_columns = false) {
  const int rank = c.ResultType().rank();
  std::vector<Tensor> blocks = Blocks(c);
  for (Tensor& x : blocks)
    x = WithLeadingAxes(in_columns && x.rank() < rank ? Unsqueeze(x, -1) : x, rank);
  return Concat(blocks, std::min(axis, rank - 1));
}

Tensor BlockDiagonal(AtenCall& c) {
  std::vector<Tensor> rows = Blocks(c);
  int64_t before = 0;
  int64_t after = c.ResultType().rank() == 2 ? c.ResultType().shape[1] : 0;
  for (Tensor& block : rows) {
    const int64_t width = WithLeadingAxes(block, 2).dim(1);
    block = Pad(WithLeadingAxes(block, 2), 1, before, after -= width);
    before += width;
  }
  return Concat(rows, 0);
}

Tensor Kronecker(AtenCall& c) {
  const TensorType type = c.ResultType();
  const auto spread = [&](std::string_view name, bool is_outer) {
    const Tensor x = WithLeadingAxes(c.As(ForArithmetic(type.dtype), name), type.rank());
    Shape shape;
    for (const int64_t extent : x.shape())
      shape.insert(shape.end(), {is_outer ? extent : 1, is_outer ? 1 : extent});
    return Reshape(x, shape);
  };
  const Tensor outer = spread("", true);
  return Reshape(outer * spread("other", false), type.shape);
}

Tensor TriangleIndices(AtenCall& c, bool is_lower) {
  const Tensor rows = IotaAlong(c.builder(), c.Int("row"), 0, 2);
  const Tensor diagonals = Iota(c.builder(), c.Int("col")) - rows;
  const Tensor edge = Filled(c.builder(), I32({}), c.Number("offset", 0));
  const Tensor mask = is_lower ? LessEqual(diagonals, edge) : LessEqual(edge, diagonals);
  if (!c.builder().status().ok()) return mask;
  return Stack(CoordinatesOfTrue(mask, NumElements(c.ResultType().shape) / 2), 0);
}

Tensor FirstNonzeros(AtenCall& c) {
  const Tensor mask = c.As(DType::kBool);
  const Tensor fill = Filled(c.builder(), I32({}), c.Number("fill_value", -1));
  if (mask.rank() == 0) return Filled(c.builder(), c.ResultType(), 0);
  const Tensor coordinates = Stack(CoordinatesOfTrue(mask, c.Int("size")), 1);
  return Where(IsBelow(coordinates, 0), fill, coordinates);
}

const AtenOps kGrids({
    {"meshgrid", MeshGrid},
    {"cartesian_prod",
     [](AtenCall& c) { return Reshape(Stack(MeshGrid(c), -1), c.ResultType().shape); }},
    {"tril_indices", [](AtenCall& c) { return TriangleIndices(c, /*is_lower=*/true); }},
    {"triu_indices", [](AtenCall& c) { return TriangleIndices(c, /*is_lower=*/false); }},
    {"nonzero_static", FirstNonzeros},

    {"vstack row_stack", [](AtenCall& c) { return Stacked(c, 0); }},
    {"hstack", [](AtenCall& c) { return Stacked(c, 1); }},
    {"column_stack", [](AtenCall& c) { return Stacked(c, 1, /*in_columns=*/true); }},
    {"dstack", [](AtenCall& c) { return Stacked(c, 2, /*in_columns=*/true); }},
    {"block_diag", BlockDiagonal},
    {"kron", Kronecker},
});

}  // namespace
}  // namespace weft::trainer
