// A layer of experts and its gradients. Each op sorts the choices, and then works through their
// rows in rounds that fit its workspace. The first round's hidden units are those of the caches, if
// the node has any. A later round has rows only if the router is far from even, and computes its
// hidden units again.
#include <array>

#include "autograd/base/status.h"
#include "autograd/ops/experts.h"
#include "runtime/cuda/choice/experts_choice.h"
#include "runtime/cuda/experts/products.h"
#include "runtime/cuda/experts/row_maps.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda::experts {
namespace {

using Of = autograd::ExpertOperands;

struct Layer {
  explicit Layer(const BoundNode& op)
      : sizes(op.node, op.operand(Of::kChoices).shape, op.operand(Of::kGate).shape),
        rounds(op.node, sizes),
        dtype(op.operand(Of::kTokens).dtype),
        routing{sizes.tokens, sizes.picks, op.operand(Of::kGate).offset[0], sizes.experts} {}

  // The bytes of one vector of `width` for each row of a round, rounded up for alignment.
  int64_t BytesOfRows(int64_t width) const {
    return CeilDiv(rounds.rows * width * SizeOf(dtype), 128) * 128;
  }

  autograd::ExpertSizes sizes;
  ExpertRounds rounds;
  DType dtype;
  RoutingShape routing;
};

// The workspace holds these, in this order, and then the routing.
struct Scratch {
  bool outputs;  // A vector of D for each row, to be summed by token.
  int hidden;    // How many vectors of F there are for each row.
};

// The launches that the three ops are made of.
class RoundSteps {
 public:
  RoundSteps(const Layer& layer, const KernelCall& call, const Routing& routing, int64_t index,
             std::byte* hidden)
      : layer_(layer),
        call_(call),
        routing_(routing),
        round_(routing, index * layer.rounds.rows, layer.rounds.rows),
        hidden_(hidden) {}

  const KernelCall& call() const { return call_; }
  bool first() const { return round_.first == 0; }
  bool cached() const { return first() && layer_.rounds.cached; }
  void* Hidden(int index) const { return hidden_ + index * layer_.BytesOfRows(units()); }
  // x or dy.
  Rows TokensOf(int operand) const { return {call_.operand(operand), round_.tokens}; }

  absl::Status ExpandTokens(void* g, void* u) const {
    RowProduct product = Product(width(), units(), /*transposed=*/true);
    product.first = {TokensOf(Of::kTokens), call_.operand(Of::kGate), g};
    product.second = {TokensOf(Of::kTokens), call_.operand(Of::kUp), u};
    product.second_is = RowProduct::Second::kApart;
    return Multiply(product);
  }

  absl::Status Activate(const void* g, const void* u, void* h) const {
    return ToStatus(LaunchActivate(call_.stream, round_, Units(g, u), h));
  }

  absl::Status Differentiate(const void* g, const void* u, const HiddenGradients& to) const {
    RowProduct product = Product(width(), units(), /*transposed=*/false);
    product.first = {TokensOf(Of::kIncoming), call_.operand(Of::kDown), to.h};
    WEFT_RETURN_IF_ERROR(Multiply(product));
    return ToStatus(LaunchDifferentiate(call_.stream, round_, Units(g, u), to));
  }

  absl::Status AddToOutput(const void* h) const {
    RowProduct product = Product(units(), width(), /*transposed=*/true);
    product.first = {{h}, call_.operand(Of::kDown), call_.workspace};
    return AddToTokens(product);
  }

  absl::Status AddToInputGrad(const void* dg, const void* du) const {
    RowProduct product = Product(units(), width(), /*transposed=*/false);
    product.first = {{dg}, call_.operand(Of::kGate), call_.workspace};
    product.second = {{du}, call_.operand(Of::kUp)};
    product.second_is = RowProduct::Second::kAddedToFirst;
    return AddToTokens(product);
  }

  // `hidden` is dg, du or h.
  absl::Status AddToWeightGrad(int matrix, const void* hidden, Element result,
                               const void* addend) const {
    const bool down = matrix == Of::kDown;
    return ToStatus(LaunchOuterProduct(call_.stream, round_,
                                       {.element = element(),
                                        .tensor_cores = OnTensorCores(),
                                        .height = down ? width() : units(),
                                        .width = down ? units() : width(),
                                        .left = down ? TokensOf(Of::kIncoming) : Rows{hidden},
                                        .right = down ? Rows{hidden} : TokensOf(Of::kTokens),
                                        .result_element = result,
                                        .addend = first() ? addend : call_.result(),
                                        .result = call_.result()}));
  }

 private:
  int width() const { return static_cast<int>(layer_.sizes.width); }
  int units() const { return static_cast<int>(layer_.sizes.hidden); }
  Element element() const { return static_cast<Element>(layer_.dtype); }
  bool OnTensorCores() const { return WhyNotOnTensorCores(layer_.dtype, width(), units()).empty(); }

  HiddenUnits Units(const void* g, const void* u) const {
    return {element(), units(), call_.operand<float>(Of::kWeights), g, u};
  }
  RowProduct Product(int in, int out, bool transposed) const {
    return {element(), OnTensorCores(), in, out, transposed};
  }
  absl::Status Multiply(const RowProduct& product) const {
    return ToStatus(LaunchRowProduct(call_.stream, round_, product));
  }
  absl::Status AddToTokens(const RowProduct& product) const {
    WEFT_RETURN_IF_ERROR(Multiply(product));
    return ToStatus(LaunchSumByToken(call_.stream, routing_, round_, element(), width(),
                                     product.first.result, call_.result()));
  }

  const Layer& layer_;
  const KernelCall& call_;
  const Routing& routing_;
  Round round_;
  std::byte* hidden_;
};

// Calls `run_round(steps)` for each round.
template <typename RunRound>
Kernel InRounds(const Layer& layer, Scratch scratch, const RunRound& run_round) {
  const int64_t hidden_at = scratch.outputs ? layer.BytesOfRows(layer.sizes.width) : 0;
  const int64_t routing_at = hidden_at + scratch.hidden * layer.BytesOfRows(layer.sizes.hidden);
  const auto run = [=](const KernelCall& call) -> absl::Status {
    const Routing routing(layer.routing, call.operand<int32_t>(Of::kChoices),
                          call.workspace + routing_at);
    WEFT_RETURN_IF_ERROR(ToStatus(LaunchSortChoices(call.stream, routing)));
    for (int64_t i = 0; i < layer.rounds.count; ++i)
      WEFT_RETURN_IF_ERROR(run_round({layer, call, routing, i, call.workspace + hidden_at}));
    return absl::OkStatus();
  };
  return {.run = run, .workspace_bytes = routing_at + layer.routing.WorkspaceBytes()};
}

Kernel PrepareExperts(const BoundNode& op) {
  const Layer layer(op);
  const Scratch scratch = {.outputs = true, .hidden = layer.rounds.uncached() > 0 ? 2 : 1};
  return InRounds(layer, scratch, [](const RoundSteps& round) -> absl::Status {
    void* const g = round.cached() ? round.call().result(1) : round.Hidden(0);
    void* const u = round.cached() ? round.call().result(2) : round.Hidden(1);
    void* const h = round.Hidden(0);
    WEFT_RETURN_IF_ERROR(round.ExpandTokens(g, u));
    WEFT_RETURN_IF_ERROR(round.Activate(g, u, h));
    return round.AddToOutput(h);
  });
}

Kernel PrepareExpertsInputGrad(const BoundNode& op) {
  const Layer layer(op);
  const Scratch scratch = {.outputs = true, .hidden = layer.rounds.uncached() > 0 ? 3 : 0};
  const size_t dweights_bytes = op.result(1).size() * sizeof(float);
  return InRounds(layer, scratch, [=](const RoundSteps& round) -> absl::Status {
    const KernelCall& call = round.call();
    auto* const dweights = call.result<float>(1);
    // Zero `dweights` first, since nothing is written for a choice of another rank's expert.
    if (round.first() && dweights_bytes > 0)
      WEFT_RETURN_IF_ERROR(ToStatus(cudaMemsetAsync(dweights, 0, dweights_bytes, call.stream)));
    if (round.cached()) {
      const HiddenGradients to = {call.result(2), call.result(3), call.result(4), dweights};
      WEFT_RETURN_IF_ERROR(round.Differentiate(call.operand(Of::kFirstCache),
                                               call.operand(Of::kFirstCache + 1), to));
      return round.AddToInputGrad(to.dg, to.du);
    }
    const HiddenGradients to = {round.Hidden(0), round.Hidden(1), round.Hidden(2), dweights};
    WEFT_RETURN_IF_ERROR(round.ExpandTokens(to.dg, to.du));
    WEFT_RETURN_IF_ERROR(round.Differentiate(to.dg, to.du, to));
    return round.AddToInputGrad(to.dg, to.du);
  });
}

// Leaves dg, du or h, whichever the gradient of `matrix` needs, in `round.Hidden(0)`.
absl::Status RecomputeHidden(const RoundSteps& round, int matrix) {
  void* const g = round.Hidden(matrix == Of::kUp ? 1 : 0);
  void* const u = round.Hidden(matrix == Of::kUp ? 0 : 1);
  WEFT_RETURN_IF_ERROR(round.ExpandTokens(g, u));
  return matrix == Of::kDown ? round.Activate(g, u, g)
                             : round.Differentiate(g, u, {g, u, round.Hidden(2), nullptr});
}

Kernel PrepareExpertsWeightGrad(const BoundNode& op) {
  const Layer layer(op);
  const int matrix = autograd::DifferentiatedMatrix(op.node);
  const int recomputed = matrix == Of::kDown ? 2 : 3;
  const Scratch scratch = {.outputs = false,
                           .hidden = layer.rounds.uncached() > 0 ? recomputed : 0};
  const Element result = ElementOf(op.result());
  const int addend = Of::kFirstCache + (layer.rounds.cached ? 1 : 0);
  return InRounds(layer, scratch, [=](const RoundSteps& round) -> absl::Status {
    if (!round.cached()) WEFT_RETURN_IF_ERROR(RecomputeHidden(round, matrix));
    const void* hidden = round.cached() ? round.call().operand(Of::kFirstCache) : round.Hidden(0);
    return round.AddToWeightGrad(matrix, hidden, result, round.call().operand(addend));
  });
}

const std::array kLayerKernels = {
    KernelRegistration({"experts", PrepareExperts, nullptr, kGroupedTilesKernel}),
    KernelRegistration(
        {"experts_input_grad", PrepareExpertsInputGrad, nullptr, kGroupedTilesKernel}),
    KernelRegistration(
        {"experts_weight_grad", PrepareExpertsWeightGrad, nullptr, kGroupedTilesKernel}),
    KernelRegistration(
        {"experts_weight_grad_add", PrepareExpertsWeightGrad, nullptr, kGroupedTilesKernel}),
};

}  // namespace
}  // namespace weft::runtime::cuda::experts
