#include "runtime/cuda/attention/fused.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "autograd/base/status.h"
#include "runtime/cuda/attention/tiled.h"
#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {
namespace {

constexpr int64_t kMostScoreBytes = int64_t{1} << 30;
constexpr int64_t kSlackBytes = 1 << 20;

int64_t PaddedRows(const AttentionProblem& p) {
  return p.batch * p.key_heads * p.group * CudnnPaddedLength(p.queries);
}

int64_t ScoreBytes(const AttentionProblem& p) {
  return CudnnScoreBytes(p.batch, p.key_heads * p.group, p.queries);
}

int64_t StatisticsBytes(const AttentionProblem& part) { return ScratchBytes(part.rows() * 4); }

int64_t PlanBytes(Direction direction, const AttentionProblem& part) {
  if (direction == Direction::kForward) return kSlackBytes;
  // Allow for float32 sums of dq, float32 sums of dk and dv for every query head, and two floats
  // for each row.
  const int64_t lanes = (part.head_dim + 63) / 64 * 64;
  const int64_t sums = PaddedRows(part) * (lanes * (part.group > 1 ? 3 : 1) + 2) * 4;
  return kSlackBytes + sums + ScoreBytes(part);
}

// cuDNN wants vectors at multiples of 16 bytes, and has one stride for all the query heads.
bool CudnnTakesStrides(const AttentionProblem& p) {
  const auto aligned = [](const VectorStrides& strides) {
    return strides.batch % 8 == 0 && strides.token % 8 == 0 && strides.key_head % 8 == 0;
  };
  const auto even = [&](const VectorStrides& strides) {
    return p.group == 1 || p.key_heads == 1 || strides.key_head == p.group * p.head_dim;
  };
  return std::ranges::all_of(std::array{p.q, p.k, p.v, p.dq, p.dk, p.dv}, aligned) && even(p.q) &&
         even(p.dq);
}

// Advances a bfloat16 pointer, unless it is null.
template <typename Void>
void Advance(Void*& tensor, int64_t elements) {
  using Word = std::conditional_t<std::is_const_v<Void>, const uint16_t, uint16_t>;
  if (tensor != nullptr) tensor = static_cast<Word*>(tensor) + elements;
}

}  // namespace

AttentionProblem FusedAttention::PartOf(Direction direction, const AttentionProblem& whole) {
  AttentionProblem part = whole;
  while (direction == Direction::kBackward && part.batch > 1 &&
         (whole.batch % part.batch != 0 || ScoreBytes(part) > kMostScoreBytes)) {
    --part.batch;
  }
  return part;
}

int64_t FusedAttention::WorkspaceBytes(Direction direction, const AttentionProblem& part) {
  return StatisticsBytes(part) + PlanBytes(direction, part);
}

absl::StatusOr<FusedAttention> FusedAttention::Create(Direction direction,
                                                      const AttentionProblem& part, int64_t batch) {
  if (!CudnnTakesStrides(part))
    return absl::UnimplementedError("cuDNN does not take these strides");
  FusedAttention fused;
  fused.direction_ = direction;
  fused.batch_ = batch;
  fused.part_ = part;
  const int64_t limit = PlanBytes(direction, part);
  WEFT_ASSIGN_OR_RETURN(fused.plan_, PlanWithCudnn(direction, part, limit));
  if (fused.plan_->workspace_bytes() > limit) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cuDNN wants more workspace than was planned: ", fused.plan_->workspace_bytes(),
        " bytes, not ", limit));
  }
  return fused;
}

absl::Status FusedAttention::Run(cudaStream_t stream, const AttentionTensors& tensors,
                                 std::byte* workspace) const {
  // cuDNN takes strides for its statistics, but only the packed, head-major ones are sure to work
  // on every architecture.
  AttentionTensors x = tensors;
  x.lse = reinterpret_cast<float*>(workspace);
  const int64_t heads = part_.key_heads * part_.group;
  for (int64_t done = 0; done < batch_; done += part_.batch) {
    float* lse = tensors.lse + done * part_.queries * heads;
    if (direction_ == Direction::kBackward) {
      WEFT_RETURN_IF_ERROR(ToStatus(
          LaunchTransposeStatistics(stream, part_.batch, part_.queries, heads, lse, x.lse)));
    }
    WEFT_RETURN_IF_ERROR(plan_->Run(stream, x, workspace + StatisticsBytes(part_)));
    if (direction_ == Direction::kForward) {
      WEFT_RETURN_IF_ERROR(ToStatus(
          LaunchTransposeStatistics(stream, part_.batch, heads, part_.queries, x.lse, lse)));
    }
    Advance(x.q, part_.batch * part_.q.batch);
    Advance(x.k, part_.batch * part_.k.batch);
    Advance(x.v, part_.batch * part_.v.batch);
    Advance(x.out, part_.batch * part_.out.batch);
    Advance(x.d_out, part_.batch * part_.out.batch);
    Advance(x.dq, part_.batch * part_.dq.batch);
    Advance(x.dk, part_.batch * part_.dk.batch);
    Advance(x.dv, part_.batch * part_.dv.batch);
  }
  return absl::OkStatus();
}

}  // namespace weft::runtime::cuda
