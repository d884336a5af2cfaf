#include "runtime/cuda/choice/product_choice.h"

#include <utility>

#include "autograd/ops/shapes.h"

namespace weft::cuda {
namespace {

constexpr int64_t kPaddedRowBytes = 128;  // A cache line.
// Estimates from the H100's data sheet, not measurements: how many multiply-adds must move to a
// fast kernel to pay for copying one byte, and for the extra launches.
constexpr double kWorkPerCopiedByte = 64;
constexpr double kWorkForLaunches = 1 << 26;

// Of one padded matrix, or 0 if it needs no padding.
int64_t PaddedBytes(int64_t rows, int64_t columns, bool transposed, int64_t element_bytes) {
  if (transposed) std::swap(rows, columns);
  if (columns * element_bytes % kFastRowBytes == 0) return 0;
  return rows * PaddedPitch(columns, element_bytes) * element_bytes;
}

}  // namespace

ProductProblem ProductProblemOf(const Node& node, const Shape& a, const Shape& b,
                                int64_t addend_elements) {
  const ProductShape groups = ProductShapeOf(node, a, b);
  ProductProblem problem = {.batch = NumElements(groups.batch),
                            .m = NumElements(groups.m),
                            .n = NumElements(groups.n),
                            .k = NumElements(groups.k),
                            .transpose_a = node.attr<bool>("transpose_a"),
                            .transpose_b = node.attr<bool>("transpose_b"),
                            .operand_bytes = SizeOf(node.operand(0)->dtype()),
                            .result_bytes = SizeOf(node.result()->dtype())};
  if (node.num_operands() < 3) return problem;
  // The bias of a single row counts as a matrix, since the result may take it over.
  const bool whole = addend_elements == problem.batch * problem.m * problem.n;
  problem.addend = whole ? Addend::kMatrix : Addend::kRow;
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

KernelChoice ChooseProductKernel(const ProductProblem& problem) {
  constexpr std::string_view kName = "cublaslt";
  const auto& [batch, m, n, k, transpose_a, transpose_b, operand_bytes, result_bytes, addend] =
      problem;
  if (operand_bytes != 2) return {kName, "it is in float32"};
  const int64_t copied =
      batch * (PaddedBytes(m, k, transpose_a, operand_bytes) +
               PaddedBytes(k, n, transpose_b, operand_bytes) +
               PaddedBytes(m, n, false, result_bytes) * (addend == Addend::kMatrix ? 2 : 1));
  if (copied == 0) return {kName};
  if (MultiplyAdds(problem) > kWorkPerCopiedByte * static_cast<double>(copied) + kWorkForLaunches)
    return {.name = kName, .copied_bytes = copied};
  return {kName, "its rows are not a multiple of 16 bytes"};
}

}  // namespace weft::cuda
