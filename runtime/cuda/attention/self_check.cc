#include "runtime/cuda/attention/self_check.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <string_view>
#include <vector>

#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "autograd/base/types.h"
#include "runtime/cuda/attention/fused.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

// As a share of a tensor's largest magnitude. Both sides round their results to bfloat16, which can
// put them 2^-7 apart, and cuDNN also rounds the probabilities and their gradients.
constexpr float kTolerance = 0x1p-5F;

// Device memory for the length of the check. It keeps its first error, and then gives null.
class Buffers {
 public:
  explicit Buffers(cudaStream_t stream) : stream_(stream) {}
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  ~Buffers() {
    cudaStreamSynchronize(stream_);
    for (void* buffer : buffers_) cudaFree(buffer);
  }

  const absl::Status& status() const { return status_; }

  // Filled with NaNs, so that an element that is never written fails the comparison.
  template <typename T>
  T* Blank(int64_t count) {
    void* buffer = nullptr;
    if (status_.ok()) status_ = ToStatus(cudaMalloc(&buffer, count * sizeof(T)));
    if (!status_.ok()) return nullptr;
    buffers_.push_back(buffer);
    status_ = ToStatus(cudaMemsetAsync(buffer, 0xff, count * sizeof(T), stream_));
    return static_cast<T*>(buffer);
  }

  template <typename T>
  T* Upload(const std::vector<T>& values) {
    T* buffer = Blank<T>(std::ssize(values));
    Copy(buffer, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
    return buffer;
  }

  // Bfloat16 values in [-1, 1).
  uint16_t* Random(int64_t count) {
    const RandomStream stream(0, 0, buffers_.size());
    std::vector<uint16_t> values(count);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = std::bit_cast<uint32_t>(2 * UnitUniform(stream[i]) - 1) >> 16;
    }
    return Upload(values);
  }

  template <typename T>
  std::vector<T> Download(const void* buffer, int64_t count) {
    std::vector<T> values(count);
    Copy(values.data(), buffer, count * sizeof(T), cudaMemcpyDeviceToHost);
    return values;
  }

 private:
  void Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    if (status_.ok()) status_ = ToStatus(cudaMemcpyAsync(to, from, bytes, kind, stream_));
    if (status_.ok()) status_ = ToStatus(cudaStreamSynchronize(stream_));
  }

  cudaStream_t stream_;
  std::vector<void*> buffers_;
  absl::Status status_;
};

float Widen(float value) { return value; }
float Widen(uint16_t bfloat16) { return BF16ToFloat(bfloat16); }

template <typename T>
absl::Status Compare(Buffers& buffers, std::string_view name, const void* ours, const void* theirs,
                     int64_t count) {
  const std::vector<T> expected = buffers.Download<T>(ours, count);
  const std::vector<T> actual = buffers.Download<T>(theirs, count);
  WEFT_RETURN_IF_ERROR(buffers.status());
  float largest = 0;
  for (const T value : expected) largest = std::max(largest, std::abs(Widen(value)));
  // lse is a float32 logarithm, so its error does not grow with it.
  const float allowed = kTolerance * (sizeof(T) == sizeof(float) ? 1 : largest);
  for (int64_t i = 0; i < count; ++i) {
    if (std::abs(Widen(actual[i]) - Widen(expected[i])) <= allowed) continue;
    return absl::InternalError(absl::StrCat(
        std::isnan(Widen(actual[i])) ? "cuDNN gave no number in its check"
                                     : "cuDNN failed its check",
        ": element ", i, " of ", name, " is ", Widen(actual[i]), ", not ", Widen(expected[i])));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCudnn(cudaStream_t stream, Direction direction, const AttentionProblem& like) {
  AttentionProblem p = like;
  p.batch = std::min<int64_t>(p.batch, 2);
  p.key_heads = std::min<int64_t>(p.key_heads, 2);
  // Longer than one of cuDNN's tiles, with the same remainder as the real length.
  p.queries = p.keys = std::min(p.queries, 256 + p.queries % 128);
  const int64_t workspace_bytes = FusedAttention::WorkspaceBytes(direction, p);
  // In two parts, as a large batch would be.
  WEFT_ASSIGN_OR_RETURN(const FusedAttention fused,
                        FusedAttention::Create(direction, p, 2 * p.batch));
  p.batch *= 2;

  Buffers buffers(stream);
  std::vector<int32_t> positions(p.queries);
  std::iota(positions.begin(), positions.end(), 0);
  AttentionTensors ours = {.q = buffers.Random(p.query_elements()),
                           .k = buffers.Random(p.key_elements()),
                           .v = buffers.Random(p.key_elements()),
                           .positions = buffers.Upload(positions),
                           .out = buffers.Blank<uint16_t>(p.query_elements()),
                           .lse = buffers.Blank<float>(p.rows())};
  auto* workspace = buffers.Blank<std::byte>(workspace_bytes);
  WEFT_RETURN_IF_ERROR(buffers.status());
  WEFT_RETURN_IF_ERROR(ToStatus(LaunchAttention(stream, p, ours)));

  AttentionTensors theirs = ours;
  if (direction == Direction::kForward) {
    theirs.out = buffers.Blank<uint16_t>(p.query_elements());
    theirs.lse = buffers.Blank<float>(p.rows());
    WEFT_RETURN_IF_ERROR(buffers.status());
    WEFT_RETURN_IF_ERROR(fused.Run(stream, theirs, workspace));
    WEFT_RETURN_IF_ERROR(Compare<float>(buffers, "lse", ours.lse, theirs.lse, p.rows()));
    return Compare<uint16_t>(buffers, "out", ours.out, theirs.out, p.query_elements());
  }
  ours.d_out = theirs.d_out = buffers.Random(p.query_elements());
  for (AttentionTensors* x : {&ours, &theirs}) {
    x->dq = buffers.Blank<uint16_t>(p.query_elements());
    x->dk = buffers.Blank<uint16_t>(p.key_elements());
    x->dv = buffers.Blank<uint16_t>(p.key_elements());
  }
  auto* scratch = buffers.Blank<float>(p.rows());
  WEFT_RETURN_IF_ERROR(buffers.status());
  WEFT_RETURN_IF_ERROR(ToStatus(LaunchAttentionGrad(stream, p, ours, scratch)));
  WEFT_RETURN_IF_ERROR(fused.Run(stream, theirs, workspace));
  WEFT_RETURN_IF_ERROR(Compare<uint16_t>(buffers, "dq", ours.dq, theirs.dq, p.query_elements()));
  WEFT_RETURN_IF_ERROR(Compare<uint16_t>(buffers, "dk", ours.dk, theirs.dk, p.key_elements()));
  WEFT_RETURN_IF_ERROR(Compare<uint16_t>(buffers, "dv", ours.dv, theirs.dv, p.key_elements()));

  // dq is the sum that cuDNN's fastest kernels make with atomics.
  const std::vector<uint16_t> first = buffers.Download<uint16_t>(theirs.dq, p.query_elements());
  WEFT_RETURN_IF_ERROR(fused.Run(stream, theirs, workspace));
  const bool repeats = first == buffers.Download<uint16_t>(theirs.dq, p.query_elements());
  WEFT_RETURN_IF_ERROR(buffers.status());
  return repeats ? absl::OkStatus() : absl::InternalError("cuDNN gave other bits the second time");
}

}  // namespace weft::runtime::cuda
