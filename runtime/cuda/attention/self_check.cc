#include "runtime/cuda/attention/self_check.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <string_view>
#include <vector>

#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "autograd/base/types.h"
#include "runtime/cuda/attention/fused.h"
#include "runtime/cuda/attention/tensor_tiles/launch.h"
#include "runtime/cuda/attention/tiled.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

// As a share of a tensor's largest magnitude. Both sides round their results to bfloat16, which can
// put them 2^-7 apart, and the fast kernels also round the probabilities and their gradients.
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

  // The leading bits of floats in [-1, 1), so a uint16_t is a bfloat16.
  template <typename T = uint16_t>
  T* Random(int64_t count) {
    const RandomStream stream(0, 0, buffers_.size());
    std::vector<T> values(count);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = std::bit_cast<uint32_t>(2 * UnitUniform(stream[i]) - 1) >> (32 - 8 * sizeof(T));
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

// Runs a fast kernel beside the float32 tiles.
class Comparison {
 public:
  using Run = std::function<absl::Status(const AttentionTensors&, std::byte* workspace)>;

  // Query i is at position i × keys / queries.
  Comparison(cudaStream_t stream, const AttentionProblem& p, std::string_view kernel)
      : stream_(stream), p_(p), kernel_(kernel), buffers_(stream) {
    std::vector<int32_t> positions(p.queries);
    for (int i = 0; i < p.queries; ++i) positions[i] = static_cast<int32_t>(i * p.keys / p.queries);
    plain_ = {.q = buffers_.Random(SizeOf(p.q)),
              .k = buffers_.Random(SizeOf(p.k)),
              .v = buffers_.Random(SizeOf(p.v)),
              .positions = buffers_.Upload(positions),
              .row_bits = buffers_.Random<int32_t>(p.rows()),
              .out = buffers_.Blank<uint16_t>(SizeOf(p.out)),
              .lse = buffers_.Blank<float>(p.rows())};
    if (p.biased) plain_.bias = reinterpret_cast<float*>(buffers_.Random<uint32_t>(scores()));
  }

  absl::Status Check(Direction direction, int64_t workspace_bytes, const Run& run) {
    auto* workspace = buffers_.Blank<std::byte>(workspace_bytes);
    WEFT_RETURN_IF_ERROR(buffers_.status());
    WEFT_RETURN_IF_ERROR(ToStatus(LaunchAttention(stream_, p_, plain_)));
    return direction == Direction::kForward ? CheckForward(run, workspace)
                                            : CheckBackward(run, workspace);
  }

 private:
  int64_t SizeOf(const VectorStrides& strides) const { return p_.batch * strides.batch; }
  int64_t scores() const { return p_.rows() * p_.keys; }

  absl::Status CheckForward(const Run& run, std::byte* workspace) {
    AttentionTensors fast = plain_;
    fast.out = buffers_.Blank<uint16_t>(SizeOf(p_.out));
    fast.lse = buffers_.Blank<float>(p_.rows());
    WEFT_RETURN_IF_ERROR(buffers_.status());
    WEFT_RETURN_IF_ERROR(run(fast, workspace));
    // lse is a logarithm, so its error is absolute and not relative.
    WEFT_RETURN_IF_ERROR(
        Compare<float>("lse", plain_.lse, fast.lse, p_.rows(), /*relative=*/false));
    return Compare<uint16_t>("out", plain_.out, fast.out, SizeOf(p_.out));
  }

  absl::Status CheckBackward(const Run& run, std::byte* workspace) {
    plain_.d_out = buffers_.Random(SizeOf(p_.out));
    AttentionTensors fast = plain_;
    for (AttentionTensors* x : {&plain_, &fast}) {
      x->dq = buffers_.Blank<uint16_t>(SizeOf(p_.dq));
      x->dk = buffers_.Blank<uint16_t>(SizeOf(p_.dk));
      x->dv = buffers_.Blank<uint16_t>(SizeOf(p_.dv));
      if (p_.biased) x->d_scores = buffers_.Blank<float>(scores());
    }
    auto* means = buffers_.Blank<float>(p_.rows());
    WEFT_RETURN_IF_ERROR(buffers_.status());
    WEFT_RETURN_IF_ERROR(ToStatus(LaunchAttentionGrad(stream_, p_, plain_, means)));
    WEFT_RETURN_IF_ERROR(run(fast, workspace));
    WEFT_RETURN_IF_ERROR(Compare<uint16_t>("dq", plain_.dq, fast.dq, SizeOf(p_.dq)));
    WEFT_RETURN_IF_ERROR(Compare<uint16_t>("dk", plain_.dk, fast.dk, SizeOf(p_.dk)));
    WEFT_RETURN_IF_ERROR(Compare<uint16_t>("dv", plain_.dv, fast.dv, SizeOf(p_.dv)));
    if (p_.biased) {
      WEFT_RETURN_IF_ERROR(Compare<float>("d_scores", plain_.d_scores, fast.d_scores, scores()));
    }

    // Check that a second run gives the same bits. dq is the one to compare, since cuDNN's fastest
    // kernels sum it with atomics.
    const std::vector<uint16_t> first = buffers_.Download<uint16_t>(fast.dq, SizeOf(p_.dq));
    WEFT_RETURN_IF_ERROR(run(fast, workspace));
    const bool repeats = first == buffers_.Download<uint16_t>(fast.dq, SizeOf(p_.dq));
    WEFT_RETURN_IF_ERROR(buffers_.status());
    if (repeats) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(kernel_, " gave other bits the second time"));
  }

  // What the float32 tiles leave unwritten, such as the gaps between strided vectors, must stay so.
  template <typename T>
  absl::Status Compare(std::string_view name, const void* plain, const void* fast, int64_t count,
                       bool relative = true) {
    const std::vector<T> expected = buffers_.Download<T>(plain, count);
    const std::vector<T> actual = buffers_.Download<T>(fast, count);
    WEFT_RETURN_IF_ERROR(buffers_.status());
    float largest = 0;
    for (const T value : expected) largest = std::fmax(largest, std::abs(Widen(value)));
    const float allowed = kTolerance * (relative ? largest : 1);
    for (int64_t i = 0; i < count; ++i) {
      const float got = Widen(actual[i]);
      const float wanted = Widen(expected[i]);
      if (std::isnan(wanted) ? std::isnan(got) : std::abs(got - wanted) <= allowed) continue;
      return absl::InternalError(absl::StrCat(
          kernel_, std::isnan(got) ? " gave no number in its check" : " failed its check",
          ": element ", i, " of ", name, " is ", got, ", not ", wanted));
    }
    return absl::OkStatus();
  }

  cudaStream_t stream_;
  AttentionProblem p_;
  std::string_view kernel_;
  Buffers buffers_;
  AttentionTensors plain_;
};

}  // namespace

absl::Status CheckCudnn(cudaStream_t stream, Direction direction, const AttentionProblem& like) {
  AttentionProblem p = like;
  p.batch = std::min<int64_t>(p.batch, 2);
  p.key_heads = std::min<int64_t>(p.key_heads, 2);
  // Longer than one of cuDNN's tiles, with the same remainder as the real length.
  p.queries = p.keys = std::min(p.queries, 256 + p.queries % 128);
  p = p.Dense();
  const AttentionProblem dense = like.Dense();
  using Problem = AttentionProblem;
  for (const auto of :
       {&Problem::q, &Problem::k, &Problem::v, &Problem::dq, &Problem::dk, &Problem::dv}) {
    const VectorStrides& real = like.*of;
    if (real != dense.*of) p.*of = {p.queries * real.token, real.token, real.key_head};
  }
  const int64_t workspace_bytes = FusedAttention::WorkspaceBytes(direction, p);
  // In two parts, as a large batch would be.
  WEFT_ASSIGN_OR_RETURN(const FusedAttention fused,
                        FusedAttention::Create(direction, p, 2 * p.batch));
  p.batch *= 2;
  return Comparison(stream, p, "cuDNN")
      .Check(direction, workspace_bytes, [&](const AttentionTensors& x, std::byte* workspace) {
        return fused.Run(stream, x, workspace);
      });
}

AttentionProblem TensorTilesTrial(const AttentionProblem& like) {
  const int64_t head_dim = std::max<int64_t>(like.head_dim, 1);
  // The trial is causal, and sized so that its tiles include fully visible, partly masked, fully
  // hidden and incomplete ones.
  AttentionProblem trial =
      AttentionProblem{
          .element = Element::kBF16,
          .batch = 1,
          .queries = 75,
          .keys = 150,
          .key_heads = 1,
          .group = 2,
          .head_dim = head_dim,
          .scale = std::copysign(3 / std::sqrt(static_cast<float>(head_dim)), like.scale),
          .dropout_rate = like.dropout_rate > 0 ? 0.25F : 0,
          .soft_cap = like.soft_cap > 0 ? 2.0F : 0,
          .biased = like.biased}
          .Dense();
  trial.bias = trial.d_scores;
  return trial;
}

absl::Status CheckTensorTiles(cudaStream_t stream, Direction direction,
                              const AttentionProblem& trial) {
  return Comparison(stream, trial, "the tensor-core kernel")
      .Check(direction, tensor_tiles::WorkspaceBytes(direction, trial),
             [&](const AttentionTensors& x, std::byte* workspace) {
               return ToStatus(tensor_tiles::LaunchPass(stream, direction, trial, x, workspace));
             });
}

}  // namespace weft::runtime::cuda
