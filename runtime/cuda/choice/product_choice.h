// Whether a product reaches cuBLASLt's fast kernels, which need rows of a multiple of 16 bytes, and
// whether it is worth copying a matrix to a padded pitch for that.
#pragma once

#include <cstdint>
#include <string_view>

#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"

namespace weft::runtime::cuda {

inline constexpr int64_t kFastRowBytes = 16;

enum class Addend : uint8_t { kNone, kRow, kMatrix };

// The operands are a [batch, m, k], b [batch, k, n], and an addend of the result's type.
struct ProductProblem {
  int64_t batch, m, n, k;
  bool transpose_a = false;
  bool transpose_b = false;
  int64_t operand_bytes;  // Of one element.
  int64_t result_bytes;
  Addend addend = Addend::kNone;
  bool tf32 = false;  // Float32 factors may be rounded for the tensor cores.
  // These are stored at PaddedPitch already. The others are dense.
  bool padded_a = false;
  bool padded_b = false;
  bool padded_result = false;
};

// What it takes to reach the fast kernels: copies of matrices to a padded pitch, and a call of its
// own for the last few elements of each axis along which rows are padded.
struct ProductPadding {
  int copies = 0;
  bool cuts_m = false;
  bool cuts_n = false;
  bool cuts_k = false;
};

// From one rank's shards of the factors, and the size of its addend if the node has one.
ProductProblem ProductProblemOf(const Node& node, const Shape& a, const Shape& b,
                                int64_t addend_elements);

// The problem for the largest shards of a product, leaving out its addend. The product may be
// inside a `product_fusion`.
ProductProblem LargestProduct(const Node& node);
ProductProblem LargestProduct(const Node& fusion, const Node& product);

double MultiplyAdds(const ProductProblem& problem);
// In elements, for rows of `columns` elements.
int64_t PaddedPitch(int64_t columns, int64_t element_bytes);

// What is copied to and from the workspace to pad the product's matrices. It is 0 if none needs
// padding, or if that would cost more than it gains.
int64_t BytesCopiedForPadding(const ProductProblem& problem);
ProductPadding PaddingOf(const ProductProblem& problem);
// Why the product cannot use the fast kernels even with padding, or "" if it can.
std::string_view WhyProductIsSlow(const ProductProblem& problem);

// "allow-tf32": lets every float32 product use the tensor cores.
Pass AllowTf32Pass();

}  // namespace weft::runtime::cuda
