#include "runtime/cuda/testing/cublaslt_stand_in.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>

#include "runtime/cuda/products/cublaslt.h"
#include "runtime/cuda/testing/cublaslt_math.h"
#include "runtime/cuda/testing/emulator/faults.h"
#include "runtime/cuda/testing/emulator/streams.h"

namespace weft::runtime::cuda {
namespace stand_in {
namespace {

struct Handle {
  int device;
};

struct Operation {
  bool Has(cublasLtEpilogue_t part) const { return (epilogue & part) == part; }

  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  void* aux = nullptr;
  int64_t aux_ld = 0;
  bool tf32 = false;
};

// The stand-in's algorithm is a copy of this, so a call can be checked against all that the
// preference promised.
struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // Of A, B, C and D.
};
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

using Layouts = std::array<cublasLtMatrixLayout_t, 4>;

cublasStatus_t InvalidValue(const char* rule) {
  std::fprintf(stderr, "cuBLASLt: %s\n", rule);
  return CUBLAS_STATUS_INVALID_VALUE;
}

template <typename T>
T& As(void* opaque) {
  return *static_cast<T*>(opaque);
}

template <typename T, typename Opaque>
cublasStatus_t Make(Opaque** made, T value) {
  *made = reinterpret_cast<Opaque*>(new T(value));
  ++(std::is_same_v<T, Handle> ? TheCublasLtStandIn().handles : TheCublasLtStandIn().descriptors);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T, typename Opaque>
cublasStatus_t Destroy(Opaque* opaque) {
  delete reinterpret_cast<T*>(opaque);
  --(std::is_same_v<T, Handle> ? TheCublasLtStandIn().handles : TheCublasLtStandIn().descriptors);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Assign(T& attribute, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return InvalidValue("the attribute has another size");
  attribute = *static_cast<const T*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

bool IsAligned(const void* address, uint32_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

cublasStatus_t CreateOperation(cublasLtMatmulDesc_t* made, cublasComputeType_t compute,
                               cudaDataType_t scale) {
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if ((compute != CUBLAS_COMPUTE_32F && !tf32) || scale != CUDA_R_32F) {
    return InvalidValue("only float32 and TF32 arithmetic are emulated");
  }
  return Make(made, Operation{.tf32 = tf32});
}

cublasStatus_t CreateLayout(cublasLtMatrixLayout_t* made, cudaDataType type, uint64_t rows,
                            uint64_t columns, int64_t ld) {
  if (type != CUDA_R_32F && type != CUDA_R_16BF) return InvalidValue("the type is not emulated");
  return Make(made, Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), ld});
}

cublasStatus_t SetOperation(cublasLtMatmulDesc_t opaque, cublasLtMatmulDescAttributes_t attribute,
                            const void* value, size_t bytes) {
  auto& operation = As<Operation>(opaque);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return Assign(operation.transpose_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return Assign(operation.transpose_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return Assign(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return Assign(operation.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
      return Assign(operation.aux, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
      return Assign(operation.aux_ld, value, bytes);
    default:
      return InvalidValue("the attribute is not emulated");
  }
}

cublasStatus_t SetLayout(cublasLtMatrixLayout_t opaque, cublasLtMatrixLayoutAttribute_t attribute,
                         const void* value, size_t bytes) {
  auto& layout = As<Layout>(opaque);
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return Assign(layout.batch, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return Assign(layout.batch_offset, value, bytes);
    default:
      return InvalidValue("the attribute is not emulated");
  }
}

cublasStatus_t SetPreference(cublasLtMatmulPreference_t opaque,
                             cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                             size_t bytes) {
  auto& limits = As<Preference>(opaque);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return Assign(limits.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return Assign(limits.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
      return Assign(limits.alignments[0], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
      return Assign(limits.alignments[1], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
      return Assign(limits.alignments[2], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return Assign(limits.alignments[3], value, bytes);
    default:
      return InvalidValue("the attribute is not emulated");
  }
}

Layout AuxLayout(const Operation& operation, const Layout& d) {
  return {d.type, d.rows, d.columns, operation.aux_ld};
}

const char* BrokenEpilogueRule(const Operation& operation, const Layout& d) {
  constexpr std::array<uint32_t, 6> kEmulated = {
      CUBLASLT_EPILOGUE_DEFAULT,   CUBLASLT_EPILOGUE_BIAS,     CUBLASLT_EPILOGUE_GELU,
      CUBLASLT_EPILOGUE_GELU_BIAS, CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS};
  if (std::ranges::count(kEmulated, operation.epilogue) == 0) return "the epilogue is not emulated";
  if (operation.Has(CUBLASLT_EPILOGUE_BIAS) &&
      !emulator::IsDeviceMemory(operation.bias, d.rows * d.element_bytes())) {
    return "the bias is not one element of device memory for each row of D";
  }
  if (!operation.Has(CUBLASLT_EPILOGUE_GELU_AUX)) return nullptr;
  if (d.batch > 1) return "a batch of auxiliary matrices is not emulated";
  if (operation.aux_ld % 8 != 0 || operation.aux_ld < d.rows)
    return "the auxiliary leading dimension is no multiple of 8, or is less than the rows";
  if (!emulator::IsDeviceMemory(operation.aux, AuxLayout(operation, d).SpanBytes()))
    return "the auxiliary matrix is not all device memory";
  return nullptr;
}

// The rule that the descriptors break, or null.
const char* BrokenRule(cublasLtHandle_t handle, const Operation& operation,
                       const Layouts& layouts) {
  if (As<Handle>(handle).device != emulator::CurrentDevice())
    return "the handle is another device's";
  const auto [a, b, c, d] = std::array{As<Layout>(layouts[0]), As<Layout>(layouts[1]),
                                       As<Layout>(layouts[2]), As<Layout>(layouts[3])};
  for (const Layout& layout : {a, b, c, d}) {
    if (layout.rows < 1 || layout.columns < 1 || layout.batch < 1) return "a matrix is empty";
    if (layout.ld < layout.rows) return "a leading dimension is less than the rows";
    if (layout.batch != d.batch) return "the batch counts differ";
  }
  if (d.batch > 1 && d.batch_offset < (d.columns - 1) * d.ld + d.rows) return "the Ds overlap";
  if (a.type != b.type || c.type != d.type || (a.type == CUDA_R_32F && d.type != CUDA_R_32F)) {
    return "the types are no supported combination";
  }
  if (operation.tf32 && a.type != CUDA_R_32F) return "TF32 takes only float32 matrices";
  const bool plain_a = operation.transpose_a == CUBLAS_OP_N;
  const bool plain_b = operation.transpose_b == CUBLAS_OP_N;
  if ((plain_a ? a.rows : a.columns) != d.rows || (plain_b ? b.columns : b.rows) != d.columns ||
      (plain_a ? a.columns : a.rows) != (plain_b ? b.rows : b.columns) || c.rows != d.rows ||
      c.columns != d.columns) {
    return "the shapes do not agree";
  }
  return BrokenEpilogueRule(operation, d);
}

cublasStatus_t GetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                            cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                            cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                            cublasLtMatmulPreference_t preference, int wanted,
                            cublasLtMatmulHeuristicResult_t* results, int* found) {
  *found = 0;
  if (wanted < 1) return InvalidValue("no algorithm is asked for");
  if (const char* rule = BrokenRule(handle, As<Operation>(operation), {a, b, c, d}))
    return InvalidValue(rule);
  const auto& limits = As<Preference>(preference);
  if (!std::ranges::all_of(limits.alignments, std::has_single_bit<uint32_t>)) {
    return InvalidValue("an alignment is no power of two");
  }
  const bool allows_rounding = (limits.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
  if (!TheCublasLtStandIn().has_float32_reductions) {
    if (!allows_rounding) return CUBLAS_STATUS_SUCCESS;
  } else if (allows_rounding) {
    // Legal, but an algorithm could then round partial sums to bfloat16 for no reason.
    return InvalidValue("reductions outside the compute type are allowed needlessly");
  }
  if (As<Operation>(operation).epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
      !TheCublasLtStandIn().has_epilogue_algorithms) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  results[0] = {.workspaceSize = limits.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&results[0].algo, &limits, sizeof(limits));
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

bool Overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  const auto distance = reinterpret_cast<intptr_t>(b) - reinterpret_cast<intptr_t>(a);
  return distance < a_bytes && -distance < b_bytes;
}

cublasStatus_t Run(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque, const void* alpha,
                   const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                   cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                   cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                   const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                   cudaStream_t stream) {
  const auto& operation = As<Operation>(opaque);
  const Layouts layouts = {a_layout, b_layout, c_layout, d_layout};
  if (const char* rule = BrokenRule(handle, operation, layouts)) return InvalidValue(rule);
  if (algorithm == nullptr) return InvalidValue("only algorithms from the heuristic are emulated");
  Preference needs;
  std::memcpy(static_cast<void*>(&needs), algorithm, sizeof(needs));
  if (workspace_bytes < needs.workspace_bytes) return InvalidValue("the workspace is too small");
  if (!IsAligned(workspace, 256)) return InvalidValue("the workspace is not aligned to 256 bytes");
  if (workspace_bytes > 0 && !emulator::IsDeviceMemory(workspace, workspace_bytes)) {
    return InvalidValue("the workspace is not all device memory");
  }

  const Matmul matmul = {.alpha = *static_cast<const float*>(alpha),
                         .beta = *static_cast<const float*>(beta),
                         .transpose_a = operation.transpose_a != CUBLAS_OP_N,
                         .transpose_b = operation.transpose_b != CUBLAS_OP_N,
                         .a_layout = As<Layout>(a_layout),
                         .b_layout = As<Layout>(b_layout),
                         .c_layout = As<Layout>(c_layout),
                         .d_layout = As<Layout>(d_layout),
                         .a = a,
                         .b = b,
                         .c = c,
                         .d = d,
                         .bias = operation.Has(CUBLASLT_EPILOGUE_BIAS) ? operation.bias : nullptr,
                         .gelu = operation.Has(CUBLASLT_EPILOGUE_GELU),
                         .aux = operation.Has(CUBLASLT_EPILOGUE_GELU_AUX) ? operation.aux : nullptr,
                         .aux_ld = operation.aux_ld,
                         .tf32 = operation.tf32};
  const Layout& result = matmul.d_layout;
  const std::array<const void*, 4> matrices = {a, b, c, d};
  bool fast = true;
  for (int i = 0; i < 4; ++i) {
    const Layout& layout = As<Layout>(layouts[i]);
    if (!IsAligned(matrices[i], needs.alignments[i]))
      return InvalidValue("a matrix is less aligned than promised");
    if (!emulator::IsDeviceMemory(matrices[i], layout.SpanBytes())) {
      return InvalidValue("a matrix is not all device memory");
    }
    const bool in_place = i >= 2 && matrices[i] == d && layout == result;
    if ((!in_place && Overlap(matrices[i], layout.SpanBytes(), d, result.SpanBytes())) ||
        Overlap(matrices[i], layout.SpanBytes(), workspace,
                static_cast<int64_t>(workspace_bytes))) {
      return InvalidValue("a matrix overlaps D or the workspace");
    }
    if (matmul.aux != nullptr && Overlap(matrices[i], layout.SpanBytes(), matmul.aux,
                                         AuxLayout(operation, result).SpanBytes()))
      return InvalidValue("a matrix overlaps the auxiliary one");
    fast &=
        needs.alignments[i] >= 16 && (layout.rows | layout.ld) * layout.element_bytes() % 16 == 0;
  }
  if (matmul.bias != nullptr && Overlap(matmul.bias, result.rows * result.element_bytes(),
                                        workspace, static_cast<int64_t>(workspace_bytes)))
    return InvalidValue("the bias overlaps the workspace");
  TheCublasLtStandIn().last_epilogue = operation.epilogue;
  if (!fast && matmul.a_layout.type == CUDA_R_16BF) {
    TheCublasLtStandIn().slow_multiply_adds +=
        result.batch * result.rows * result.columns * matmul.depth();
  }
  const cudaError_t error = emulator::Enqueue(stream, [=] {
    // The real library may leave anything in the workspace. Spoiling both ends catches most callers
    // that rely on its contents.
    const size_t spoiled = std::min<size_t>(workspace_bytes, 4096);
    std::fill_n(static_cast<char*>(workspace), spoiled, -1);
    std::fill_n(static_cast<char*>(workspace) + workspace_bytes - spoiled, spoiled, -1);
    matmul.Compute();
    return true;
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char* StatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_INVALID_VALUE:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "CUBLAS_STATUS_NOT_SUPPORTED";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "CUBLAS_STATUS_EXECUTION_FAILED";
    default:
      return "a status that is not emulated";
  }
}

const CublasLt kLibrary = {
    .create = [](cublasLtHandle_t* made) { return Make(made, Handle{emulator::CurrentDevice()}); },
    .destroy = Destroy<Handle>,
    .status_name = StatusName,
    .matmul = Run,
    .get_heuristic = GetHeuristic,
    .create_operation = CreateOperation,
    .destroy_operation = Destroy<Operation>,
    .set_operation = SetOperation,
    .create_layout = CreateLayout,
    .destroy_layout = Destroy<Layout>,
    .set_layout = SetLayout,
    .create_preference = [](cublasLtMatmulPreference_t* made) { return Make(made, Preference()); },
    .destroy_preference = Destroy<Preference>,
    .set_preference = SetPreference};

}  // namespace
}  // namespace stand_in

CublasLtStandIn& TheCublasLtStandIn() {
  static CublasLtStandIn library;
  return library;
}

absl::StatusOr<const CublasLt*> LoadCublasLt() {
  if (emulator::HasFault("no_cublaslt")) return absl::UnavailableError("cannot load cuBLASLt");
  return &stand_in::kLibrary;
}

}  // namespace weft::runtime::cuda
