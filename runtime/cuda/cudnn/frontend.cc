#include "runtime/cuda/cudnn/frontend.h"

#include <array>
#include <exception>
#include <string_view>

#include "autograd/base/status.h"
#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/loader/nvidia_library.h"

// The frontend looks up every function of cuDNN in this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace weft::runtime::cuda {
namespace {

// cuDNN compiles attention with NVRTC, which opens its built-ins by bare name. In a wheel it finds
// them only if they are loaded already.
absl::Status LoadNvrtc(size_t cuda_major) {
  SharedLibrary nvrtc =
      OpenNvidiaLibrary("NVRTC, which cuDNN needs", absl::StrCat("libnvrtc.so.", cuda_major));
  int (*get_version)(int*, int*) = nvrtc.Find("nvrtcVersion");
  WEFT_RETURN_IF_ERROR(nvrtc.status());
  int major = 0;
  int minor = 0;
  get_version(&major, &minor);
  return OpenNvidiaLibrary("NVRTC's built-ins, which cuDNN needs",
                           absl::StrCat("libnvrtc-builtins.so.", major, ".", minor))
      .status();
}

absl::Status LoadLibraries() {
  SharedLibrary cudnn = OpenNvidiaLibrary("cuDNN", absl::StrCat("libcudnn.so.", CUDNN_MAJOR));
  decltype(&cudnnGetCudartVersion) get_cuda_version = cudnn.Find("cudnnGetCudartVersion");
  WEFT_RETURN_IF_ERROR(cudnn.status());
  fe::cudnn_dlhandle = cudnn.handle();
  return LoadNvrtc(get_cuda_version() / 1000);
}

// Adds cuDNN's last error, since neither a status nor the frontend's "no valid execution plans"
// says why.
absl::Status Failure(std::string_view what) {
  std::array<char, 2048> cause{};
  fe::detail::get_last_error_string(cause.data(), cause.size());
  return absl::InternalError(absl::StrCat(
      "cuDNN failed: ", what, cause[0] == 0 ? "" : absl::StrCat(" (", cause.data(), ")")));
}

absl::Status Check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(fe::detail::get_error_string(status));
}

absl::Status Check(fe::error_t error) {
  return error.is_good() ? absl::OkStatus() : Failure(error.get_message());
}

// The frontend reports some failures by throwing.
template <typename Body>
absl::Status Catching(Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("cuDNN failed: ", error.what()));
  }
}

}  // namespace

absl::Status LoadCudnn() {
  static const auto* const kStatus = new absl::Status(LoadLibraries());
  return *kStatus;
}

absl::Status FrontendGraph::Build(absl::FunctionRef<void(fe::graph::Graph&)> describe,
                                  const Choice& choice) {
  return Catching([&]() -> absl::Status {
    cudnnHandle_t handle = nullptr;
    WEFT_RETURN_IF_ERROR(Check(fe::detail::create_handle(&handle)));
    handle_.reset(handle, fe::detail::destroy_handle);
    describe(graph_);
    WEFT_RETURN_IF_ERROR(Check(graph_.validate()));
    WEFT_RETURN_IF_ERROR(Check(graph_.build_operation_graph(handle)));
    WEFT_RETURN_IF_ERROR(Check(graph_.create_execution_plans(choice.heuristics)));
    graph_.deselect_numeric_notes(choice.refused);
    graph_.deselect_workspace_greater_than(choice.workspace_limit);
    WEFT_RETURN_IF_ERROR(Check(graph_.check_support(handle)));
    WEFT_RETURN_IF_ERROR(Check(graph_.build_plans(handle)));
    return Check(graph_.get_workspace_size(workspace_bytes_));
  });
}

absl::Status FrontendGraph::Run(cudaStream_t stream, std::unordered_map<int64_t, void*> addresses,
                                void* workspace) const {
  const std::scoped_lock lock(mutex_);
  return Catching([&] {
    WEFT_RETURN_IF_ERROR(Check(fe::detail::set_stream(handle_.get(), stream)));
    return Check(graph_.execute(handle_.get(), addresses, workspace));
  });
}

}  // namespace weft::runtime::cuda
