#include "runtime/cuda/nccl/channel.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

ncclDataType_t TypeOf(DType dtype) {
  if (dtype == DType::kF32) return ncclFloat32;
  if (dtype == DType::kBF16) return ncclBfloat16;
  return dtype == DType::kI32 ? ncclInt32 : ncclUint8;
}

ncclRedOp_t OpOf(DType dtype, Reduction reduction) {
  if (reduction == Reduction::kMin) return ncclMin;
  // A sum of bools is "any".
  return reduction == Reduction::kMax || dtype == DType::kBool ? ncclMax : ncclSum;
}

bool AreEven(absl::Span<const int64_t> counts) {
  return std::ranges::count(counts, counts[0]) == std::ssize(counts);
}

int64_t StartOf(absl::Span<const int64_t> sizes, int member) {
  return std::reduce(sizes.begin(), sizes.begin() + member);
}

}  // namespace

absl::Status ToStatus(const Nccl& nccl, ncclResult_t result) {
  if (result == ncclSuccess) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("NCCL failed: ", nccl.get_error_string(result), ": ",
                                          nccl.get_last_error(nullptr)));
}

bool NcclCanReduce(DType dtype, Reduction reduction) {
  return reduction == Reduction::kSum || dtype == DType::kI32 || dtype == DType::kBool;
}

absl::Status NcclChannel::InGroup(absl::FunctionRef<absl::Status()> calls) const {
  WEFT_RETURN_IF_ERROR(Check(nccl_.group_start()));
  absl::Status status = calls();
  status.Update(Check(nccl_.group_end()));
  return status;
}

absl::Status NcclChannel::AllReduce(cudaStream_t stream, const void* in, void* out, int64_t count,
                                    DType dtype, Reduction reduction) const {
  if (count == 0) return absl::OkStatus();
  return Check(
      nccl_.all_reduce(in, out, count, TypeOf(dtype), OpOf(dtype, reduction), comm_, stream));
}

absl::Status NcclChannel::ReduceScatter(cudaStream_t stream, const void* in, void* out,
                                        absl::Span<const int64_t> counts, DType dtype,
                                        Reduction reduction) const {
  const ncclDataType_t type = TypeOf(dtype);
  const ncclRedOp_t op = OpOf(dtype, reduction);
  if (AreEven(counts) && counts[0] > 0)
    return Check(nccl_.reduce_scatter(in, out, counts[0], type, op, comm_, stream));
  return InGroup([&]() -> absl::Status {
    const auto* part = static_cast<const std::byte*>(in);
    for (int root = 0; root < std::ssize(counts); ++root) {
      if (counts[root] == 0) continue;
      WEFT_RETURN_IF_ERROR(Check(nccl_.reduce(part, root == index_ ? out : nullptr, counts[root],
                                              type, op, root, comm_, stream)));
      part += counts[root] * SizeOf(dtype);
    }
    return absl::OkStatus();
  });
}

absl::Status NcclChannel::AllGather(cudaStream_t stream, const void* in, void* out,
                                    absl::Span<const int64_t> counts, DType dtype) const {
  const ncclDataType_t type = TypeOf(dtype);
  if (AreEven(counts) && counts[0] > 0)
    return Check(nccl_.all_gather(in, out, counts[0], type, comm_, stream));
  return InGroup([&]() -> absl::Status {
    auto* part = static_cast<std::byte*>(out);
    for (int root = 0; root < std::ssize(counts); ++root) {
      if (counts[root] == 0) continue;
      WEFT_RETURN_IF_ERROR(Check(nccl_.broadcast(root == index_ ? in : part, part, counts[root],
                                                 type, root, comm_, stream)));
      part += counts[root] * SizeOf(dtype);
    }
    return absl::OkStatus();
  });
}

absl::Status NcclChannel::AllToAll(cudaStream_t stream, const void* in,
                                   absl::Span<const int64_t> send_bytes, void* out,
                                   absl::Span<const int64_t> receive_bytes) const {
  const auto* from = static_cast<const std::byte*>(in);
  auto* to = static_cast<std::byte*>(out);
  if (send_bytes[index_] > 0) {
    WEFT_RETURN_IF_ERROR(ToStatus(
        cudaMemcpyAsync(to + StartOf(receive_bytes, index_), from + StartOf(send_bytes, index_),
                        send_bytes[index_], cudaMemcpyDeviceToDevice, stream)));
  }
  return InGroup([&]() -> absl::Status {
    for (int peer = 0; peer < std::ssize(send_bytes); ++peer) {
      if (peer != index_ && send_bytes[peer] > 0)
        WEFT_RETURN_IF_ERROR(
            Check(nccl_.send(from, send_bytes[peer], ncclUint8, peer, comm_, stream)));
      if (peer != index_ && receive_bytes[peer] > 0)
        WEFT_RETURN_IF_ERROR(
            Check(nccl_.recv(to, receive_bytes[peer], ncclUint8, peer, comm_, stream)));
      from += send_bytes[peer];
      to += receive_bytes[peer];
    }
    return absl::OkStatus();
  });
}

}  // namespace weft::runtime::cuda
