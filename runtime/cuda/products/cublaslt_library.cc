#include "absl/strings/str_cat.h"
#include "runtime/cuda/loader/nvidia_library.h"
#include "runtime/cuda/products/cublaslt.h"

namespace weft::runtime::cuda {
namespace {

absl::StatusOr<CublasLt> Load() {
  SharedLibrary library =
      OpenNvidiaLibrary("cuBLASLt", absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR));
  CublasLt lt = {};
  lt.create = library.Find("cublasLtCreate");
  lt.destroy = library.Find("cublasLtDestroy");
  lt.status_name = library.Find("cublasLtGetStatusName");
  lt.matmul = library.Find("cublasLtMatmul");
  lt.get_heuristic = library.Find("cublasLtMatmulAlgoGetHeuristic");
  lt.create_operation = library.Find("cublasLtMatmulDescCreate");
  lt.destroy_operation = library.Find("cublasLtMatmulDescDestroy");
  lt.set_operation = library.Find("cublasLtMatmulDescSetAttribute");
  lt.create_layout = library.Find("cublasLtMatrixLayoutCreate");
  lt.destroy_layout = library.Find("cublasLtMatrixLayoutDestroy");
  lt.set_layout = library.Find("cublasLtMatrixLayoutSetAttribute");
  lt.create_preference = library.Find("cublasLtMatmulPreferenceCreate");
  lt.destroy_preference = library.Find("cublasLtMatmulPreferenceDestroy");
  lt.set_preference = library.Find("cublasLtMatmulPreferenceSetAttribute");
  if (!library.status().ok()) return library.status();
  return lt;
}

}  // namespace

absl::StatusOr<const CublasLt*> LoadCublasLt() {
  static const auto* const kLibrary = new absl::StatusOr<CublasLt>(Load());
  if (!kLibrary->ok()) return kLibrary->status();
  return &kLibrary->value();
}

}  // namespace weft::runtime::cuda
