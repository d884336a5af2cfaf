#include "runtime/cuda/choice/product_choice.h"

#include <utility>

#include "autograd/ops/shapes.h"

namespace weft::runtime::cuda {
namespace {

constexpr int64_t kPaddedRowBytes = 128;  // A cache line.
// Estimates from the H100's data sheet, not measurements: how many multiply-adds must move to a
// fast kernel to pay for copying one byte, and for the extra launches.
constexpr double kWorkPerCopiedByte = 64;
constexpr double kWorkForLaunches = 1 << 26;

// The size of one matrix after padding, or 0 if it needs none.
int64_t PaddedBytes(int64_t rows, int64_t columns, bool transposed, int64_t element_bytes) {
  if (transposed) std::swap(rows, columns);
  if (columns * element_bytes % kFastRowBytes == 0) return 0;
  return rows * PaddedPitch(columns, element_bytes) * element_bytes;
}

// The same for all of a product's matrices. A matrix addend is copied in, and the result out.
int64_t PaddedBytes(const ProductProblem& problem) {
  const auto& [batch, m, n, k, transpose_a, transpose_b, operand_bytes, result_bytes, addend] =
      problem;
  return batch * (PaddedBytes(m, k, transpose_a, operand_bytes) +
                  PaddedBytes(k, n, transpose_b, operand_bytes) +
                  PaddedBytes(m, n, false, result_bytes) * (addend == Addend::kMatrix ? 2 : 1));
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
  // With a single row, a bias counts as a matrix, since the result may then overwrite it.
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

int64_t BytesCopiedForPadding(const ProductProblem& problem) {
  if (problem.operand_bytes != 2) return 0;
  const int64_t copied = PaddedBytes(problem);
  const double price = kWorkPerCopiedByte * static_cast<double>(copied) + kWorkForLaunches;
  return MultiplyAdds(problem) > price ? copied : 0;
}

std::string_view WhyProductIsSlow(const ProductProblem& problem) {
  if (problem.operand_bytes != 2) return "it is in float32";
  const bool fast = PaddedBytes(problem) == 0 || BytesCopiedForPadding(problem) > 0;
  return fast ? "" : "its rows are not a multiple of 16 bytes";
}

}  // namespace weft::runtime::cuda
