#include "runtime/cuda/choice/product_choice.h"

#include <array>
#include <utility>

#include "autograd/ops/shapes.h"
#include "runtime/cuda/choice/padded_rows.h"

namespace weft::runtime::cuda {
namespace {

constexpr int64_t kPaddedRowBytes = 128;  // A cache line.
// Estimates from the H100's data sheet, not measurements: how many multiply-adds must move to a
// fast kernel to pay for copying one byte, and for the extra launches.
constexpr double kWorkPerCopiedByte = 64;
constexpr double kWorkForLaunches = 1 << 26;

// One of a product's matrices, as it is stored.
struct StoredMatrix {
  bool has_odd_rows() const { return columns * element_bytes % kFastRowBytes != 0; }
  bool needs_copy() const { return has_odd_rows() && !padded; }

  int64_t rows, columns, element_bytes;
  bool padded;
  int copies = 1;
};

// The factors and the result. A matrix addend is copied in, and the result out.
std::array<StoredMatrix, 3> MatricesOf(const ProductProblem& p) {
  std::array<StoredMatrix, 3> matrices = {
      {{p.m, p.k, p.operand_bytes, p.padded_a},
       {p.k, p.n, p.operand_bytes, p.padded_b},
       {p.m, p.n, p.result_bytes, p.padded_result, p.addend == Addend::kMatrix ? 2 : 1}}};
  if (p.transpose_a) std::swap(matrices[0].rows, matrices[0].columns);
  if (p.transpose_b) std::swap(matrices[1].rows, matrices[1].columns);
  return matrices;
}

// The size of the padded copies that the product would need.
int64_t PaddedBytes(const ProductProblem& problem) {
  int64_t bytes = 0;
  for (const StoredMatrix& x : MatricesOf(problem)) {
    if (x.needs_copy())
      bytes += x.copies * x.rows * PaddedPitch(x.columns, x.element_bytes) * x.element_bytes;
  }
  return problem.batch * bytes;
}

bool MayUseTensorCores(const ProductProblem& problem) {
  return problem.operand_bytes == 2 || problem.tf32;
}

bool AllowTf32(Graph& graph) {
  bool changed = false;
  for (Node& node : graph.nodes()) {
    if (!node.HasAttribute("tf32") || node.operand(0)->dtype() != DType::kF32) continue;
    node.SetAttribute("tf32", true);
    changed = true;
  }
  return changed;
}

}  // namespace

ProductProblem ProductProblemOf(const Node& node, const Shape& a, const Shape& b,
                                int64_t addend_elements) {
  const ProductShape groups = ProductShapeOf(node, a, b);
  ProductProblem problem = {
      .batch = NumElements(groups.batch),
      .m = NumElements(groups.m),
      .n = NumElements(groups.n),
      .k = NumElements(groups.k),
      .transpose_a = node.attr<bool>("transpose_a"),
      .transpose_b = node.attr<bool>("transpose_b"),
      .operand_bytes = SizeOf(node.operand(0)->dtype()),
      .result_bytes = SizeOf(node.result()->dtype()),
      .tf32 = node.attr<bool>("tf32") && node.operand(0)->dtype() == DType::kF32,
      .padded_a = HasPaddedRows(*node.operand(0)),
      .padded_b = HasPaddedRows(*node.operand(1)),
      .padded_result = HasPaddedRows(*node.result())};
  if (node.num_operands() < 3) return problem;
  // With a single row, a bias has the result's size. It is then treated as a matrix addend, since
  // the result may overwrite it.
  const bool whole = addend_elements == problem.batch * problem.m * problem.n;
  problem.addend = whole ? Addend::kMatrix : Addend::kRow;
  return problem;
}

ProductProblem LargestProduct(const Node& node) {
  return ProductProblemOf(
      node, node.operand(0)->LargestShard(), node.operand(1)->LargestShard(),
      node.num_operands() > 2 ? NumElements(node.operand(2)->LargestShard()) : 0);
}

ProductProblem LargestProduct(const Node& fusion, const Node& product) {
  const auto shard = [&](int i) {
    return fusion.operand(product.operand(i)->index())->LargestShard();
  };
  ProductProblem problem = ProductProblemOf(product, shard(0), shard(1), 0);
  problem.addend = Addend::kNone;
  return problem;
}

double MultiplyAdds(const ProductProblem& problem) {
  return static_cast<double>(problem.batch * problem.m * problem.n) *
         static_cast<double>(problem.k);
}

int64_t PaddedPitch(int64_t columns, int64_t element_bytes) {
  const int64_t unit = kPaddedRowBytes / element_bytes;
  return CeilDiv(columns, unit) * unit;
}

int64_t BytesCopiedForPadding(const ProductProblem& problem) {
  if (!MayUseTensorCores(problem)) return 0;
  const int64_t copied = PaddedBytes(problem);
  const double price = kWorkPerCopiedByte * static_cast<double>(copied) + kWorkForLaunches;
  return MultiplyAdds(problem) > price ? copied : 0;
}

ProductPadding PaddingOf(const ProductProblem& problem) {
  const bool copies = BytesCopiedForPadding(problem) > 0;
  const auto [a, b, result] = MatricesOf(problem);
  ProductPadding padding;
  for (const StoredMatrix& x : {a, b, result})
    padding.copies += copies && x.needs_copy() ? x.copies : 0;
  const auto cuts = [&](const StoredMatrix& x) {
    return x.has_odd_rows() && (x.padded || copies) && x.columns > kFastRowBytes / 2;
  };
  padding.cuts_m = cuts(a) && problem.transpose_a;
  padding.cuts_n = (cuts(b) && !problem.transpose_b) || cuts(result);
  padding.cuts_k = (cuts(a) && !problem.transpose_a) || (cuts(b) && problem.transpose_b);
  return padding;
}

std::string_view WhyProductIsSlow(const ProductProblem& problem) {
  if (!MayUseTensorCores(problem)) return "it is in float32";
  const bool fast = PaddedBytes(problem) == 0 || BytesCopiedForPadding(problem) > 0;
  return fast ? "" : "its rows are not a multiple of 16 bytes";
}

Pass AllowTf32Pass() { return {"allow-tf32", AllowTf32}; }

}  // namespace weft::runtime::cuda
