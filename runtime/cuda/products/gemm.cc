// cuBLASLt is column-major, so it sees each of our matrices as its transpose. It therefore computes
// dᵀ = op(b)ᵀ op(a)ᵀ: our b is its A, and our a is its B.
#include "runtime/cuda/products/gemm.h"

#include <bit>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "autograd/base/status.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

// The power of two that divides the address of every row.
uint32_t RowAlignment(const void* data, const DeviceMatrix& layout) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(data) | kGemmAlignment |
                        (layout.pitch * layout.element_bytes) |
                        (layout.batch_stride * layout.element_bytes);
  return uint32_t{1} << std::countr_zero(bits);
}

int32_t Operation(bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; }

// cublasLtEpilogue_t has a name for each of these unions of flags.
uint32_t EpilogueOf(const GemmArguments& x) {
  uint32_t epilogue = x.bias != nullptr ? uint32_t{CUBLASLT_EPILOGUE_BIAS} : 0;
  if (x.gelu)
    epilogue |= x.pre_activation != nullptr ? CUBLASLT_EPILOGUE_GELU_AUX : CUBLASLT_EPILOGUE_GELU;
  return epilogue != 0 ? epilogue : uint32_t{CUBLASLT_EPILOGUE_DEFAULT};
}

}  // namespace

DeviceMatrix DeviceMatrix::Dense(int64_t rows, int64_t columns, bool transposed,
                                 int64_t element_bytes) {
  if (transposed) std::swap(rows, columns);
  return {nullptr, element_bytes, rows, columns, columns, rows * columns};
}

DeviceMatrix DeviceMatrix::Block(int64_t row, int64_t row_count, int64_t column,
                                 int64_t column_count) const {
  DeviceMatrix block = *this;
  block.data += (row * pitch + column) * element_bytes;
  block.rows = row_count;
  block.columns = column_count;
  return block;
}

absl::StatusOr<Gemm> Gemm::Create(const GemmArguments& arguments) {
  if (arguments.batch > std::numeric_limits<int32_t>::max()) {
    return InvalidArgument("a batch of ", arguments.batch, " products is too many for cuBLASLt");
  }
  WEFT_ASSIGN_OR_RETURN(const CublasLt* lt, LoadCublasLt());
  Gemm gemm(lt, arguments);
  WEFT_RETURN_IF_ERROR(gemm.ShareDeviceHandle());
  WEFT_RETURN_IF_ERROR(gemm.DescribeOperation());
  WEFT_RETURN_IF_ERROR(gemm.Describe(arguments.a, gemm.a_));
  WEFT_RETURN_IF_ERROR(gemm.Describe(arguments.b, gemm.b_));
  WEFT_RETURN_IF_ERROR(gemm.Describe(arguments.d, gemm.d_));
  // If cuBLASLt splits the sum along k, prefer that it adds the parts in float32. Its other schemes
  // may round them to the result's type, so they are the last resort.
  absl::Status chosen = gemm.ChooseAlgorithm(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  // With an epilogue, fail instead. The caller then runs the epilogue separately, which loses no
  // precision.
  if (absl::IsUnimplemented(chosen) && EpilogueOf(arguments) == CUBLASLT_EPILOGUE_DEFAULT)
    chosen = gemm.ChooseAlgorithm(CUBLASLT_REDUCTION_SCHEME_MASK);
  WEFT_RETURN_IF_ERROR(chosen);
  return gemm;
}

absl::Status Gemm::Run(cudaStream_t stream) const {
  const float alpha = 1;
  const float beta = arguments_.addend == nullptr ? 0 : 1;
  return Check(lt_->matmul(handle_.get(), operation_.get(), &alpha, arguments_.b.data, b_.get(),
                           arguments_.a.data, a_.get(), &beta, addend_or_result(), d_.get(),
                           arguments_.d.data, d_.get(), &algorithm_, arguments_.workspace,
                           arguments_.workspace_bytes, stream));
}

absl::Status Gemm::Check(cublasStatus_t status) const {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  absl::StatusCode code = absl::StatusCode::kInternal;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) code = absl::StatusCode::kUnimplemented;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) code = absl::StatusCode::kResourceExhausted;
  return {code, absl::StrCat("cuBLASLt failed: ", lt_->status_name(status))};
}

// A device's handle lives as long as one of its products does.
absl::Status Gemm::ShareDeviceHandle() {
  static std::mutex mutex;
  static auto* const kHandles = new std::map<int, Owned<cublasLtHandle_t>::weak_type>;
  int device = 0;
  WEFT_RETURN_IF_ERROR(ToStatus(cudaGetDevice(&device)));
  const std::scoped_lock lock(mutex);
  handle_ = (*kHandles)[device].lock();
  if (handle_ != nullptr) return absl::OkStatus();
  cublasLtHandle_t handle = nullptr;
  WEFT_RETURN_IF_ERROR(Check(lt_->create(&handle)));
  handle_.reset(handle, lt_->destroy);
  (*kHandles)[device] = handle_;
  return absl::OkStatus();
}

absl::Status Gemm::DescribeOperation() {
  cublasLtMatmulDesc_t operation = nullptr;
  // Without TF32, every bit of float32 operands counts.
  const auto compute = arguments_.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  WEFT_RETURN_IF_ERROR(Check(lt_->create_operation(&operation, compute, CUDA_R_32F)));
  operation_.reset(operation, lt_->destroy_operation);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    return Set(lt_->set_operation, operation, attribute, value);
  };
  WEFT_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSA, Operation(arguments_.transpose_b)));
  WEFT_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSB, Operation(arguments_.transpose_a)));
  WEFT_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueOf(arguments_)));
  // The heuristic reads alignments from these addresses. Both arrays have d's type by default.
  if (arguments_.bias != nullptr)
    WEFT_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments_.bias));
  if (arguments_.pre_activation == nullptr) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, arguments_.pre_activation));
  return set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, arguments_.d.pitch);
}

absl::Status Gemm::Describe(const DeviceMatrix& matrix,
                            Owned<cublasLtMatrixLayout_t>& layout) const {
  cublasLtMatrixLayout_t made = nullptr;
  WEFT_RETURN_IF_ERROR(
      Check(lt_->create_layout(&made, matrix.element_bytes == 2 ? CUDA_R_16BF : CUDA_R_32F,
                               matrix.columns, matrix.rows, matrix.pitch)));
  layout.reset(made, lt_->destroy_layout);
  if (arguments_.batch == 1) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(Set(lt_->set_layout, made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                           static_cast<int32_t>(arguments_.batch)));
  return Set(lt_->set_layout, made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
             matrix.batch_stride);
}

absl::Status Gemm::ChooseAlgorithm(uint32_t reduction_schemes) {
  cublasLtMatmulPreference_t preference = nullptr;
  WEFT_RETURN_IF_ERROR(Check(lt_->create_preference(&preference)));
  const Owned<cublasLtMatmulPreference_t> owner(preference, lt_->destroy_preference);
  const GemmArguments& x = arguments_;
  WEFT_RETURN_IF_ERROR(Set(lt_->set_preference, preference,
                           CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                           static_cast<uint64_t>(x.workspace_bytes)));
  const std::pair<cublasLtMatmulPreferenceAttributes_t, uint32_t> preferences[] = {
      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction_schemes},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, RowAlignment(x.b.data, x.b)},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, RowAlignment(x.a.data, x.a)},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, RowAlignment(addend_or_result(), x.d)},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, RowAlignment(x.d.data, x.d)}};
  for (const auto& [attribute, value] : preferences) {
    WEFT_RETURN_IF_ERROR(Set(lt_->set_preference, preference, attribute, value));
  }
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  WEFT_RETURN_IF_ERROR(Check(lt_->get_heuristic(handle_.get(), operation_.get(), b_.get(), a_.get(),
                                                d_.get(), d_.get(), preference, 1, &best, &found)));
  if (found == 0) return Check(CUBLAS_STATUS_NOT_SUPPORTED);
  algorithm_ = best.algo;
  return Check(best.state);
}

const void* Gemm::addend_or_result() const {
  return arguments_.addend != nullptr ? arguments_.addend : arguments_.d.data;
}

}  // namespace weft::runtime::cuda
