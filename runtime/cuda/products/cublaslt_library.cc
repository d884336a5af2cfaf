#include "absl/strings/str_cat.h"
#include "runtime/cuda/loader/nvidia_library.h"
#include "runtime/cuda/products/cublaslt.h"

namespace weft::cuda {
namespace {

absl::StatusOr<CublasLt> Load() {
  SharedLibrary library =
      OpenNvidiaLibrary("cuBLASLt", absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR));
  CublasLt lt = {};
  library.Find("cublasLtCreate", lt.create);
  library.Find("cublasLtDestroy", lt.destroy);
  library.Find("cublasLtGetStatusName", lt.status_name);
  library.Find("cublasLtMatmul", lt.matmul);
  library.Find("cublasLtMatmulAlgoGetHeuristic", lt.get_heuristic);
  library.Find("cublasLtMatmulDescCreate", lt.create_operation);
  library.Find("cublasLtMatmulDescDestroy", lt.destroy_operation);
  library.Find("cublasLtMatmulDescSetAttribute", lt.set_operation);
  library.Find("cublasLtMatrixLayoutCreate", lt.create_layout);
  library.Find("cublasLtMatrixLayoutDestroy", lt.destroy_layout);
  library.Find("cublasLtMatrixLayoutSetAttribute", lt.set_layout);
  library.Find("cublasLtMatmulPreferenceCreate", lt.create_preference);
  library.Find("cublasLtMatmulPreferenceDestroy", lt.destroy_preference);
  library.Find("cublasLtMatmulPreferenceSetAttribute", lt.set_preference);
  if (!library.status().ok()) return library.status();
  return lt;
}

}  // namespace

absl::StatusOr<const CublasLt*> LoadCublasLt() {
  static const auto* const kLibrary = new absl::StatusOr<CublasLt>(Load());
  if (!kLibrary->ok()) return kLibrary->status();
  return &kLibrary->value();
}

}  // namespace weft::cuda
