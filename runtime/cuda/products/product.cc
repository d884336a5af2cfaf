#include "runtime/cuda/products/product.h"

#include <memory>
#include <utility>

#include "autograd/base/status.h"

namespace weft::runtime::cuda {
namespace {

int64_t RoundUp(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

bool HasSlowRows(const DeviceMatrix& matrix) {
  return matrix.pitch * matrix.element_bytes % kFastRowBytes != 0;
}

DeviceMatrix WithPaddedRows(DeviceMatrix matrix) {
  matrix.pitch = PaddedPitch(matrix.columns, matrix.element_bytes);
  matrix.batch_stride = matrix.rows * matrix.pitch;
  return matrix;
}

struct Range {
  int64_t first;
  int64_t size;
};

// Splits an axis into its unaligned remainder and the rest. The remainder comes first, so that in a
// split along k the full-size sum is rounded only once.
std::vector<Range> Pieces(int64_t size, bool cut) {
  const int64_t remainder = size % (kFastRowBytes / 2);
  if (!cut) return {{0, size}};
  return {{size - remainder, remainder}, {0, size - remainder}};
}

DeviceMatrix Block(const DeviceMatrix& matrix, Range rows, Range columns, bool transposed) {
  if (transposed) std::swap(rows, columns);
  return matrix.Block(rows.first, rows.size, columns.first, columns.size);
}

const void* Advance(const void* data, int64_t bytes) {
  return data == nullptr ? nullptr : static_cast<const std::byte*>(data) + bytes;
}

Kernel PrepareMatMul(const BoundNode& bound) {
  const auto product = std::make_shared<DeviceProduct>(
      ProductProblemOf(bound.node, bound.operand(0).shape, bound.operand(1).shape,
                       bound.operands.size() > 2 ? bound.operand(2).size() : 0));
  return {.run = [product](const KernelCall& call) { return product->Run(call); },
          .workspace_bytes = product->workspace_bytes(),
          .load = [product](const KernelCall& call) { return product->Load(call); }};
}

bool FactorsHaveOneType(const Node& node) {
  return node.operand(0)->dtype() == node.operand(1)->dtype();
}

const KernelRegistration kMatMul({"matmul", PrepareMatMul, FactorsHaveOneType, "cublaslt"});
const KernelRegistration kMatMulAdd({"matmul_add", PrepareMatMul, FactorsHaveOneType, "cublaslt"});

}  // namespace

DeviceProduct::DeviceProduct(const ProductProblem& problem)
    : problem_(problem),
      a_(DeviceMatrix::Dense(problem.m, problem.k, problem.transpose_a, problem.operand_bytes)),
      b_(DeviceMatrix::Dense(problem.k, problem.n, problem.transpose_b, problem.operand_bytes)),
      d_(DeviceMatrix::Dense(problem.m, problem.n, false, problem.result_bytes)),
      padded_(BytesCopiedForPadding(problem) > 0) {
  if (problem.padded_a) a_ = WithPaddedRows(a_);
  if (problem.padded_b) b_ = WithPaddedRows(b_);
  if (problem.padded_result) d_ = WithPaddedRows(d_);
}

int64_t DeviceProduct::workspace_bytes() const {
  if (MultiplyAdds(problem_) == 0) return 0;
  return kGemmAlignment + GemmWorkspaceBytes(MultiplyAdds(problem_)) +
         (padded_ ? CopyBytes(a_) + CopyBytes(b_) + CopyBytes(d_) : 0);
}

absl::Status DeviceProduct::Load(const KernelCall& call) {
  before_.clear();
  gemms_.clear();
  after_.clear();
  const void* addend = call.operand(2);
  const int64_t addend_pitch = problem_.addend == Addend::kRow ? 0 : problem_.n;
  DeviceMatrix result = d_;
  result.data = call.result<std::byte>();
  if (MultiplyAdds(problem_) == 0) {
    if (addend != nullptr && addend != result.data) before_ = {Copy(addend, addend_pitch, result)};
    return absl::OkStatus();
  }

  std::byte* unused = AlignedForGemm(call.workspace);
  const auto place = [&](DeviceMatrix matrix, void* given) {
    matrix.data = static_cast<std::byte*>(given);
    if (!padded_ || !HasSlowRows(matrix)) return matrix;
    matrix.data = std::exchange(unused, unused + CopyBytes(matrix));
    return WithPaddedRows(matrix);
  };
  GemmArguments whole = {.batch = problem_.batch,
                         .a = place(a_, call.operands[0]),
                         .b = place(b_, call.operands[1]),
                         .d = place(d_, result.data),
                         .transpose_a = problem_.transpose_a,
                         .transpose_b = problem_.transpose_b,
                         .tf32 = problem_.tf32,
                         .workspace = unused,
                         .workspace_bytes = GemmWorkspaceBytes(MultiplyAdds(problem_))};
  if (whole.a.pitch != a_.pitch) before_.push_back(Copy(call.operand(0), a_.pitch, whole.a));
  if (whole.b.pitch != b_.pitch) before_.push_back(Copy(call.operand(1), b_.pitch, whole.b));
  if (whole.d.pitch != d_.pitch) after_.push_back(Copy(whole.d.data, whole.d.pitch, result));

  if (problem_.addend == Addend::kRow) {
    whole.bias = addend;
    if (absl::Status fused = Split(whole); !absl::IsUnimplemented(fused)) return fused;
    whole.bias = nullptr;
  } else if (addend == nullptr || whole.d.pitch == d_.pitch) {
    whole.addend = addend;
    return Split(whole);
  }
  // An addend that cuBLASLt cannot read in place is first copied into the result.
  before_.push_back(Copy(addend, addend_pitch, whole.d));
  whole.addend = whole.d.data;
  return Split(whole);
}

absl::Status DeviceProduct::Run(const KernelCall& call) const {
  if (problem_.k == 0 && problem_.addend == Addend::kNone) {
    const int64_t bytes = problem_.batch * d_.batch_stride * d_.element_bytes;
    return ToStatus(cudaMemsetAsync(call.result(), 0, bytes, call.stream));
  }
  for (const RowCopy& copy : before_) {
    WEFT_RETURN_IF_ERROR(ToStatus(LaunchCopyRows(call.stream, copy)));
  }
  for (const Gemm& gemm : gemms_) WEFT_RETURN_IF_ERROR(gemm.Run(call.stream));
  for (const RowCopy& copy : after_) {
    WEFT_RETURN_IF_ERROR(ToStatus(LaunchCopyRows(call.stream, copy)));
  }
  return absl::OkStatus();
}

// The size of the matrix's padded copy, or 0 if it needs none.
int64_t DeviceProduct::CopyBytes(const DeviceMatrix& matrix) const {
  if (!HasSlowRows(matrix)) return 0;
  return RoundUp(problem_.batch * WithPaddedRows(matrix).batch_stride * matrix.element_bytes,
                 kGemmAlignment);
}

RowCopy DeviceProduct::Copy(const void* from, int64_t from_pitch, const DeviceMatrix& to) const {
  return {.rows = problem_.batch * to.rows,
          .columns = to.columns,
          .element_bytes = to.element_bytes,
          .from = from,
          .from_pitch = from_pitch,
          .to = to.data,
          .to_pitch = to.pitch};
}

// Fills `gemms_` by splitting the product along the row axis of each padded matrix.
absl::Status DeviceProduct::Split(const GemmArguments& whole) {
  gemms_.clear();
  const ProductPadding padding = PaddingOf(problem_);
  for (const Range m : Pieces(problem_.m, padding.cuts_m)) {
    for (const Range n : Pieces(problem_.n, padding.cuts_n)) {
      GemmArguments piece = whole;
      piece.d = Block(whole.d, m, n, false);
      piece.addend = Advance(whole.addend, piece.d.data - whole.d.data);
      piece.bias = Advance(whole.bias, n.first * d_.element_bytes);
      for (const Range k : Pieces(problem_.k, padding.cuts_k)) {
        piece.a = Block(whole.a, m, k, whole.transpose_a);
        piece.b = Block(whole.b, k, n, whole.transpose_b);
        WEFT_ASSIGN_OR_RETURN(Gemm gemm, Gemm::Create(piece));
        gemms_.push_back(std::move(gemm));
        piece.addend = piece.d.data;
        piece.bias = nullptr;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::runtime::cuda
