#include "runtime/cuda/testing/run_node.h"

#include <algorithm>
#include <memory>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

using Bytes = std::vector<std::byte>;

Bytes Encode(const Literal& literal, DType dtype) {
  Bytes bytes(literal.size() * SizeOf(dtype));
  for (int64_t i = 0; i < literal.size(); ++i) WriteElement(dtype, literal[i], bytes.data(), i);
  return bytes;
}

Literal Decode(const Bytes& bytes, const Window& window, DType dtype) {
  Literal literal(window);
  for (int64_t i = 0; i < literal.size(); ++i) literal[i] = ReadElement(dtype, bytes.data(), i);
  return literal;
}

// NaN as a float, so that what a kernel leaves unwritten shows.
Bytes Garbage(int64_t count) { return Bytes(count, std::byte{0xff}); }

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

// A stream, and the memory that its work uses.
class StreamAndMemory {
 public:
  absl::Status Open() {
    cudaStream_t stream = nullptr;
    WEFT_RETURN_IF_ERROR(ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
    stream_.reset(stream);
    return absl::OkStatus();
  }

  cudaStream_t stream() const { return stream_.get(); }

  // Never null, which would mean an absent operand.
  absl::StatusOr<void*> Upload(const Bytes& bytes) {
    void* address = nullptr;
    WEFT_RETURN_IF_ERROR(ToStatus(cudaMalloc(&address, std::max<size_t>(bytes.size(), 1))));
    memory_.emplace_back(address, cudaFree);
    WEFT_RETURN_IF_ERROR(Copy(address, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
    return address;
  }

  absl::StatusOr<Bytes> Download(const void* address, const ShardType& type) {
    Bytes bytes(type.size() * type.element_bytes());
    WEFT_RETURN_IF_ERROR(Copy(bytes.data(), address, bytes.size(), cudaMemcpyDeviceToHost));
    return bytes;
  }

  absl::Status RunCaptured(const Kernel& kernel, const KernelCall& call) {
    WEFT_RETURN_IF_ERROR(
        ToStatus(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal)));
    absl::Status status = kernel.run(call);
    cudaGraph_t graph = nullptr;
    status.Update(ToStatus(cudaStreamEndCapture(stream(), &graph)));
    const Owned<cudaGraph_t> owned_graph(graph, cudaGraphDestroy);
    WEFT_RETURN_IF_ERROR(status);
    cudaGraphExec_t executable = nullptr;
    WEFT_RETURN_IF_ERROR(ToStatus(cudaGraphInstantiate(&executable, graph, 0)));
    const Owned<cudaGraphExec_t> owned_executable(executable, cudaGraphExecDestroy);
    WEFT_RETURN_IF_ERROR(ToStatus(cudaGraphLaunch(executable, stream())));
    return ToStatus(cudaStreamSynchronize(stream()));
  }

  // This is when the emulator reports a write past the end of an allocation.
  absl::Status FreeMemory() {
    absl::Status status;
    for (Owned<void*>& allocation : memory_)
      status.Update(ToStatus(cudaFree(allocation.release())));
    return status;
  }

 private:
  absl::Status Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    if (bytes > 0) WEFT_RETURN_IF_ERROR(ToStatus(cudaMemcpyAsync(to, from, bytes, kind, stream())));
    return ToStatus(cudaStreamSynchronize(stream()));
  }

  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::vector<Owned<void*>> memory_;
};

}  // namespace

absl::StatusOr<std::vector<Literal>> RunNode(const BoundNode& bound,
                                             absl::Span<const Literal> operands,
                                             const Overwritten& overwritten) {
  StreamAndMemory device;
  WEFT_RETURN_IF_ERROR(device.Open());
  WEFT_ASSIGN_OR_RETURN(const Kernel kernel, PrepareKernel(bound.node, bound.rank));
  std::vector<void*> operand_memory(operands.size());
  for (int i = 0; i < std::ssize(operands); ++i) {
    WEFT_ASSIGN_OR_RETURN(operand_memory[i],
                          device.Upload(Encode(operands[i], bound.operand(i).dtype)));
  }
  std::vector<void*> result_memory(bound.results.size());
  for (const auto& [result, operand] : overwritten) result_memory[result] = operand_memory[operand];
  for (int i = 0; i < std::ssize(result_memory); ++i) {
    if (overwritten.contains(i)) continue;
    const ShardType& type = bound.result(i);
    WEFT_ASSIGN_OR_RETURN(result_memory[i],
                          device.Upload(Garbage(type.size() * type.element_bytes())));
  }
  WEFT_ASSIGN_OR_RETURN(void* workspace, device.Upload(Garbage(kernel.workspace_bytes)));
  WEFT_ASSIGN_OR_RETURN(void* constants, device.Upload(kernel.constants));

  const KernelCall call = {device.stream(), operand_memory, result_memory,
                           static_cast<std::byte*>(workspace), static_cast<std::byte*>(constants)};
  if (kernel.load) WEFT_RETURN_IF_ERROR(kernel.load(call));
  WEFT_RETURN_IF_ERROR(overwritten.empty() ? device.RunCaptured(kernel, call) : kernel.run(call));

  std::vector<Literal> results(result_memory.size());
  for (int i = 0; i < std::ssize(results); ++i) {
    WEFT_ASSIGN_OR_RETURN(const Bytes bytes, device.Download(result_memory[i], bound.result(i)));
    results[i] = Decode(bytes, bound.result(i), bound.result(i).dtype);
  }
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (std::ranges::count(result_memory, operand_memory[i]) > 0) continue;
    WEFT_ASSIGN_OR_RETURN(const Bytes bytes, device.Download(operand_memory[i], bound.operand(i)));
    if (bytes != Encode(operands[i], bound.operand(i).dtype)) {
      return absl::InternalError(absl::StrCat("the kernel changed operand ", i));
    }
  }
  WEFT_RETURN_IF_ERROR(device.FreeMemory());
  return results;
}

Literal Rounded(const Literal& literal, DType dtype) {
  return Decode(Encode(literal, dtype), literal.window, dtype);
}

}  // namespace weft::runtime::cuda
