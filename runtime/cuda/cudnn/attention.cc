// Attention, as a graph of cuDNN's frontend.
#include <memory>

#include "autograd/base/status.h"
#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/cudnn/frontend.h"

namespace weft::runtime::cuda {
namespace {

// Earlier versions have known bugs in backward at lengths that are not a multiple of a tile.
constexpr size_t kFirstForRaggedBackward = 91501;

enum Uid : int64_t { kQ = 1, kK, kV, kOut, kStats, kDOut, kDq, kDk, kDv };

const VectorStrides& StridesOf(const AttentionProblem& p, Uid uid) {
  switch (uid) {
    case kQ:
      return p.q;
    case kK:
      return p.k;
    case kV:
      return p.v;
    case kDq:
      return p.dq;
    case kDk:
      return p.dk;
    case kDv:
      return p.dv;
    default:
      return p.out;
  }
}

// cuDNN's axes are [batch, head, position, lane], whatever their order in memory. It gives query
// head h the key head h / group, as we do.
void Describe(const AttentionProblem& p, Uid uid, fe::graph::Tensor_attributes& tensor) {
  const bool keys = uid == kK || uid == kV || uid == kDk || uid == kDv;
  const int64_t heads = p.key_heads * (keys ? 1 : p.group);
  tensor.set_uid(uid).set_name(absl::StrCat("tensor", static_cast<int64_t>(uid)));
  if (uid == kStats) {
    tensor.set_data_type(fe::DataType_t::FLOAT)
        .set_dim({p.batch, heads, p.queries, 1})
        .set_stride({heads * p.queries, p.queries, 1, 1});
  } else {
    const VectorStrides& strides = StridesOf(p, uid);
    const int64_t head_stride = heads == p.key_heads ? strides.key_head : p.head_dim;
    tensor.set_data_type(fe::DataType_t::BFLOAT16)
        .set_dim({p.batch, heads, p.queries, p.head_dim})
        .set_stride({strides.batch, head_stride, strides.token, 1});
  }
}

void AddAttention(Direction direction, const AttentionProblem& p, fe::graph::Graph& graph) {
  graph.set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto input = [&](Uid uid) {
    fe::graph::Tensor_attributes tensor;
    Describe(p, uid, tensor);
    return graph.tensor(tensor);
  };
  if (direction == Direction::kForward) {
    fe::graph::SDPA_attributes options;
    options.set_name("attention");
    options.set_generate_stats(true).set_causal_mask(true).set_attn_scale(p.scale);
    const auto [out, stats] = graph.sdpa(input(kQ), input(kK), input(kV), options);
    Describe(p, kOut, out->set_output(true));
    Describe(p, kStats, stats->set_output(true));
    return;
  }
  fe::graph::SDPA_backward_attributes options;
  options.set_name("attention_grad");
  options.set_deterministic_algorithm(true).set_causal_mask(true).set_attn_scale(p.scale);
  const auto [dq, dk, dv] = graph.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut),
                                                input(kDOut), input(kStats), options);
  Describe(p, kDq, dq->set_output(true));
  Describe(p, kDk, dk->set_output(true));
  Describe(p, kDv, dv->set_output(true));
}

class AttentionPlan final : public CudnnPlan {
 public:
  explicit AttentionPlan(Direction direction) : direction_(direction) {}

  absl::Status Build(const AttentionProblem& problem, int64_t workspace_limit) {
    return graph_.Build([&](fe::graph::Graph& graph) { AddAttention(direction_, problem, graph); },
                        {.workspace_limit = workspace_limit});
  }

  int64_t workspace_bytes() const override { return graph_.workspace_bytes(); }

  absl::Status Run(cudaStream_t stream, const AttentionTensors& x, void* workspace) const override {
    std::unordered_map<int64_t, void*> addresses = {{kQ, const_cast<void*>(x.q)},
                                                    {kK, const_cast<void*>(x.k)},
                                                    {kV, const_cast<void*>(x.v)},
                                                    {kOut, x.out},
                                                    {kStats, x.lse}};
    if (direction_ == Direction::kBackward) {
      addresses.insert(
          {{kDOut, const_cast<void*>(x.d_out)}, {kDq, x.dq}, {kDk, x.dk}, {kDv, x.dv}});
    }
    return graph_.Run(stream, std::move(addresses), workspace);
  }

 private:
  Direction direction_;
  FrontendGraph graph_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CudnnPlan>> PlanWithCudnn(Direction direction,
                                                         const AttentionProblem& problem,
                                                         int64_t workspace_limit) {
  WEFT_RETURN_IF_ERROR(LoadCudnn());
  if (direction == Direction::kBackward && problem.keys % 128 != 0 &&
      fe::detail::get_backend_version() < kFirstForRaggedBackward) {
    return absl::UnimplementedError(
        "cuDNN before 9.15.1 is not trusted with a backward pass whose length is not a multiple of "
        "128");
  }
  auto plan = std::make_unique<AttentionPlan>(direction);
  WEFT_RETURN_IF_ERROR(plan->Build(problem, workspace_limit));
  return plan;
}

}  // namespace weft::runtime::cuda
