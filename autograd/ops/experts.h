// Mixtures of experts. A router gives each token k *choices*, which number experts, and a weight
// for each. No token is dropped, and every value stays in the tokens' order, so its shape does not
// depend on the routing. Kernels sort the choices by expert, and work only on those that are there.
//
// A choice that is out of range, as any negative one is, gives zeros. So does one whose expert a
// rank does not hold. Splitting the experts over ranks therefore leaves a partial sum, and expert
// parallelism is only a layout: gather the tokens, and reduce-scatter the results.
//
// These are the ops, for x and dy[tokens..., D], choices and weights[tokens..., k], gate and
// up[E, F, D] and down[E, D, F]:
//
//   y            = experts             x, choices, weights, gate, up, down
//   dx, dweights = experts_input_grad  x, choices, weights, gate, up, down, dy
//   dmatrix      = experts_weight_grad x, choices, weights, gate, up, down, dy (of="gate")
//
// As written, each gradient computes the hidden units again. After partitioning, "route-tokens"
// lets the three hand those on in *caches* instead. Each is [ranks, capacity, F], of x's type:
//
//   y, g, u                 = experts             ...           (cache=[ranks, capacity])
//   dx, dweights, dg, du, h = experts_input_grad  ..., dy, g, u (cache=...)
//   dmatrix                 = experts_weight_grad ..., dy, dg   (cache=...), or du, or h for down
//
// A cache has a row for each of a rank's first `capacity` choices, in order of expert and then of
// token. g and u are the products with gate and up, dg and du their gradients, and h is
// weight * silu(g) * u. Choices past the capacity are computed again, so a cache never changes a
// result, and the reference neither writes nor reads one.
#pragma once

#include <cstdint>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"
#include "autograd/ops/indexing.h"

namespace weft {

// Multiplies each row of x[tokens..., k, in] by the matrix that its choice picks from
// matrices[E, in, out], or from [E, out, in] with `transpose`. `x` may have 1 in place of k.
Tensor GroupedMatMul(Tensor x, Tensor matrices, Tensor choices, bool transpose = false);

struct ExpertWeights {
  Tensor gate;
  Tensor up;
  Tensor down;
};

// For each token, the weighted sum of down(silu(gate(x)) * up(x)) over its experts. `picks` holds
// the weights and the choices, as TopK gives them. `distinct` promises that no token picks an
// expert twice, which lowers the bound on a rank's work.
Tensor Experts(Tensor x, const Selection& picks, const ExpertWeights& weights,
               bool distinct = true);

namespace autograd {

// The operands of the three `experts` ops.
struct ExpertOperands {
  static constexpr int kTokens = 0;
  static constexpr int kChoices = 1;
  static constexpr int kWeights = 2;
  static constexpr int kGate = 3;
  static constexpr int kUp = 4;
  static constexpr int kDown = 5;
  static constexpr int kIncoming = 6;  // dy.
  static constexpr int kFirstCache = 7;
};

// Whether the node is the forward op, `experts`, and whether it is `experts_input_grad`.
bool IsExperts(const Node& node);
bool IsExpertsInputGrad(const Node& node);

// For any node whose op is a `grouped_product`: its choices, and the operands that hold a matrix
// for each expert.
Value* ChoicesOf(const Node& node);
std::vector<int> ExpertMatricesOf(const Node& node);

// Which matrix an `experts_weight_grad` node is the gradient of: kGate, kUp or kDown.
int DifferentiatedMatrix(const Node& node);

// The rows of each of the node's caches, or 0 if it has none.
int64_t CacheRows(const Node& node);

// The sizes of one of the three `experts` ops, from a rank's shards of its choices and its gate.
struct ExpertSizes {
  ExpertSizes(const Node& node, ShapeView choices, ShapeView gate);

  // How many choices name this rank's experts if the router spreads them evenly, and at the worst.
  double balanced_rows() const;
  int64_t most_rows() const;
  // How many rows a rank sets memory aside for: twice the balanced number, or fewer if that is
  // enough for the worst case.
  int64_t capacity() const;

  int64_t tokens;
  int64_t picks;  // k.
  int64_t experts;
  int64_t all_experts;  // On all ranks.
  int64_t hidden;       // F.
  int64_t width;        // D.
  bool distinct;
};

}  // namespace autograd
}  // namespace weft
