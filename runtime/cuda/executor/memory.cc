#include "runtime/cuda/executor/memory.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

namespace weft::runtime::cuda {
namespace {

// Larger outputs are copied only if they are asked for.
constexpr int64_t kSmallOutputBytes = 64 << 10;

bool IsOffloaded(int64_t offset) { return offset >= kOffloadBase; }

// The value's size in the arena, or 0 if it is offloaded or on another rank.
int64_t DeviceBytesOf(const Value& value, int64_t offset, int rank) {
  const std::optional<Window> window = value.WindowOn(rank);
  return window && !IsOffloaded(offset) ? window->size() * SizeOf(value.dtype()) : 0;
}

}  // namespace

absl::Status Memory::Allocate(const Plan& plan, const std::vector<std::byte>& constants,
                              cudaStream_t stream) {
  stream_ = stream;
  const int64_t planned = AlignInArena(plan.memory.total());
  const int64_t bytes = std::max(planned + std::ssize(constants), kArenaAlignment);
  void* arena = nullptr;
  WEFT_RETURN_IF_ERROR(
      WithContext(ToStatus(cudaMalloc(&arena, bytes)),
                  absl::StrCat("rank ", plan.rank, " needs ", plan.memory.ToString())));
  arena_.reset(static_cast<std::byte*>(arena));
  constants_ = arena_.get() + planned;
  WEFT_RETURN_IF_ERROR(ToStatus(cudaMemsetAsync(arena, 0, bytes, stream_)));
  WEFT_RETURN_IF_ERROR(
      CopyAndWait(constants_, constants.data(), std::ssize(constants), cudaMemcpyHostToDevice));
  return AllocatePinned(plan);
}

absl::Status Memory::AllocatePinned(const Plan& plan) {
  int64_t top = AlignInArena(plan.memory.offloaded);
  const auto reserve = [&](int64_t bytes) { return std::exchange(top, top + AlignInArena(bytes)); };
  for (const ProgramPlan& program : plan.programs) {
    const Graph& graph = *program.graph;
    for (const Value* input : graph.inputs()) {
      const int64_t offset = program.offsets[input->id()];
      const int64_t bytes = DeviceBytesOf(*input, offset, plan.rank);
      if (input->persistent() || bytes == 0) continue;
      InputBuffers& buffers = input_buffers_[offset] = {reserve(2 * AlignInArena(bytes)), bytes};
      for (OwnedEvent& event : buffers.emptied) {
        WEFT_ASSIGN_OR_RETURN(event, CreateEvent());
      }
    }
    std::vector<OutputBuffer>& buffers = output_buffers_.emplace_back();
    for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
      const int64_t offset = program.output_offsets[i];
      const int64_t bytes = DeviceBytesOf(*graph.outputs()[i], offset, plan.rank);
      if (graph.output_role(i).updates == nullptr && bytes > 0 && bytes <= kSmallOutputBytes)
        buffers.push_back({offset, bytes, reserve(bytes)});
    }
  }
  if (top == 0) return absl::OkStatus();
  void* pinned = nullptr;
  WEFT_RETURN_IF_ERROR(WithContext(
      ToStatus(cudaHostAlloc(&pinned, top, cudaHostAllocDefault)),
      absl::StrCat("rank ", plan.rank, " needs ", BytesToString(top), " of pinned host memory")));
  pinned_.reset(static_cast<std::byte*>(pinned));
  std::memset(pinned, 0, top);
  return absl::OkStatus();
}

std::byte* Memory::At(int64_t offset) const {
  if (offset == kNotHeld) return nullptr;
  return IsOffloaded(offset) ? pinned_.get() + (offset - kOffloadBase) : arena_.get() + offset;
}

absl::Status Memory::EnqueueCopy(const CopyBytes& copy, cudaStream_t stream) const {
  if (copy.bytes <= 0) return absl::OkStatus();
  // With unified addressing, CUDA infers the direction from the addresses.
  return ToStatus(
      cudaMemcpyAsync(At(copy.to), At(copy.from), copy.bytes, cudaMemcpyDefault, stream));
}

absl::Status Memory::EnqueueOutputs(int program) const {
  for (const auto& [offset, bytes, pinned_at] : output_buffers_[program])
    WEFT_RETURN_IF_ERROR(EnqueueCopy({offset, kOffloadBase + pinned_at, bytes}, stream_));
  return absl::OkStatus();
}

absl::Status Memory::CopyAndWait(void* to, const void* from, int64_t bytes,
                                 cudaMemcpyKind kind) const {
  if (bytes > 0) WEFT_RETURN_IF_ERROR(ToStatus(cudaMemcpyAsync(to, from, bytes, kind, stream_)));
  return ToStatus(cudaStreamSynchronize(stream_));
}

absl::Status Memory::Write(int64_t offset, int64_t bytes, LoadedPlan::Filler fill) {
  finished_ = kNone;  // An output may be a view of what is written.
  if (IsOffloaded(offset)) return fill(At(offset));
  const auto found = input_buffers_.find(offset);
  if (found == input_buffers_.end() || found->second.bytes != bytes) {
    std::vector<std::byte> host(bytes);
    WEFT_RETURN_IF_ERROR(fill(host.data()));
    return CopyAndWait(At(offset), host.data(), bytes, cudaMemcpyHostToDevice);
  }
  InputBuffers& buffers = found->second;
  const int slot = std::exchange(buffers.next, 1 - buffers.next);
  const int64_t staged = kOffloadBase + buffers.pinned_at + slot * AlignInArena(bytes);
  WEFT_RETURN_IF_ERROR(ToStatus(cudaEventSynchronize(buffers.emptied[slot].get())));
  WEFT_RETURN_IF_ERROR(fill(At(staged)));
  WEFT_RETURN_IF_ERROR(EnqueueCopy({staged, offset, bytes}, stream_));
  return ToStatus(cudaEventRecord(buffers.emptied[slot].get(), stream_));
}

absl::Status Memory::Read(int64_t offset, int64_t bytes, LoadedPlan::Reader read) const {
  if (IsOffloaded(offset)) return read(At(offset));
  if (finished_ != kNone) {
    for (const OutputBuffer& buffer : output_buffers_[finished_]) {
      if (buffer.offset == offset && bytes <= buffer.bytes)
        return read(pinned_.get() + buffer.pinned_at);
    }
  }
  std::vector<std::byte> host(bytes);
  WEFT_RETURN_IF_ERROR(CopyAndWait(host.data(), At(offset), bytes, cudaMemcpyDeviceToHost));
  return read(host.data());
}

}  // namespace weft::runtime::cuda
