// The built-in ops, as functions on tensors. Axes may be negative, counting from the end. Errors go
// to the tensors' builder.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/layout.h"

namespace weft {

// Sources.

// `values` holds one number for all elements, or one for each.
Tensor Constant(Builder& builder, const TensorType& type, std::vector<double> values);
Tensor ScalarLike(Tensor like, double value);
Tensor ZerosLike(Tensor like);
// 0, 1, ... as i32[size].
Tensor Iota(Builder& builder, int64_t size);
// Random i32 words, new at each step.
Tensor RandomBits(Builder& builder, ShapeView shape);

// Elementwise, with NumPy's broadcasting. Operands have one element type; a number takes it.

Tensor operator-(Tensor x);
Tensor operator+(Tensor a, Tensor b);
Tensor operator-(Tensor a, Tensor b);
Tensor operator*(Tensor a, Tensor b);
Tensor operator/(Tensor a, Tensor b);
inline Tensor operator+(Tensor a, double b) { return a + ScalarLike(a, b); }
inline Tensor operator-(Tensor a, double b) { return a - ScalarLike(a, b); }
inline Tensor operator-(double a, Tensor b) { return ScalarLike(b, a) - b; }
inline Tensor operator*(Tensor a, double b) { return a * ScalarLike(a, b); }
inline Tensor operator/(Tensor a, double b) { return a / ScalarLike(a, b); }
inline Tensor operator/(double a, Tensor b) { return ScalarLike(b, a) / b; }
Tensor Maximum(Tensor a, Tensor b);
Tensor Minimum(Tensor a, Tensor b);
Tensor Pow(Tensor base, Tensor exponent);
Tensor Abs(Tensor x);
Tensor Reciprocal(Tensor x);
Tensor Sqrt(Tensor x);
Tensor Rsqrt(Tensor x);
Tensor Exp(Tensor x);
Tensor Log(Tensor x);
Tensor Sin(Tensor x);
Tensor Cos(Tensor x);
Tensor Tanh(Tensor x);
Tensor Sigmoid(Tensor x);
Tensor Erf(Tensor x);
Tensor Equal(Tensor a, Tensor b);
Tensor Less(Tensor a, Tensor b);
Tensor LessEqual(Tensor a, Tensor b);
Tensor And(Tensor a, Tensor b);
Tensor Not(Tensor x);
Tensor Where(Tensor condition, Tensor if_true, Tensor if_false);
Tensor WhereOrZero(Tensor condition, Tensor if_true);
// To i32 truncates and saturates; NaN becomes 0.
Tensor Cast(Tensor x, DType dtype);
Tensor StopGradient(Tensor x);

// Marks: sharding annotations on the graph's mesh. Use the tensor that they return.

// The layout propagates to producers and users, and to the gradient. An input is marked in place.
Tensor Mark(Tensor x, const Layout& layout);
// No layout propagates through this mark, so any resharding that it needs happens exactly here.
Tensor Reshard(Tensor x, const Layout& layout);
// Sets the layout in which an op reads `x`. A parameter is stored so; anything else is resharded.
Tensor MarkOperand(Tensor x, const Layout& layout);

// Shapes.

// One extent may be -1, for whatever is left.
Tensor Reshape(Tensor x, ShapeView shape);
Tensor Unsqueeze(Tensor x, int64_t axis);
Tensor Transpose(Tensor x, ShapeView permutation);
Tensor BroadcastTo(Tensor x, ShapeView shape);
// Elements begin, begin + step, ... below `end`, along `axis`. Negative bounds count from the end.
Tensor Slice(Tensor x, int64_t axis, int64_t begin, int64_t end, int64_t step = 1);
// `base`, with that slice of it replaced by `part`.
Tensor SliceScatter(Tensor base, Tensor part, int64_t axis, int64_t begin, int64_t end,
                    int64_t step = 1);
Tensor Select(Tensor x, int64_t axis, int64_t index);
// `parts` must not be empty.
Tensor Concat(absl::Span<const Tensor> parts, int64_t axis);
Tensor Stack(absl::Span<const Tensor> parts, int64_t axis);
std::vector<Tensor> Split(Tensor x, int64_t axis, ShapeView sizes);

// Reductions.

Tensor Sum(Tensor x, ShapeView axes, bool keep_dims = false);
Tensor Max(Tensor x, ShapeView axes, bool keep_dims = false);
Tensor Min(Tensor x, ShapeView axes, bool keep_dims = false);
Tensor Mean(Tensor x, ShapeView axes, bool keep_dims = false);
Tensor LogSumExp(Tensor x, ShapeView axes, bool keep_dims = false);
Tensor Sum(Tensor x);
Tensor Mean(Tensor x);
// Undoes a broadcast from `shape` by summing.
Tensor SumTo(Tensor x, ShapeView shape);

// Products.

// a[batch..., m..., k...] times b[batch..., k..., n...] gives [batch..., m..., n...]. Each group
// may hold any number of axes, so a weight keeps its real factors, such as [head, head_dim, width].
struct ProductSpec {
  int64_t batch = 0;
  int64_t contract = 1;
  bool transpose_a = false;  // a is [batch..., k..., m...]
  bool transpose_b = false;  // b is [batch..., n..., k...]
};
Tensor Product(Tensor a, Tensor b, const ProductSpec& spec);
// NumPy's matmul on the last two axes, with the others broadcast.
Tensor MatMul(Tensor a, Tensor b, bool transpose_a = false, bool transpose_b = false);
// Rows of table[rows, ...] picked by i32 `ids`.
Tensor Embedding(Tensor table, Tensor ids);

// An op with this attribute maps each of a stack of matrices, whole, to one of the same shape. Its
// first `batch` axes count the matrices, and the others hold the elements of one with so many rows.
inline constexpr std::string_view kMatrixRows = "matrix_rows";
// Such an op: it keeps each matrix's singular vectors, and brings its singular values near 1.
Tensor Orthogonalize(Tensor x, int64_t batch, int64_t rows);

// Layers.

Tensor Relu(Tensor x);
Tensor Silu(Tensor x);
Tensor Gelu(Tensor x, bool approximate);
// silu(gate) * up.
Tensor SwiGlu(Tensor gate, Tensor up);
// Over the trailing axes that `weight` has.
Tensor LayerNorm(Tensor x, Tensor weight, Tensor bias, double eps);
Tensor RmsNorm(Tensor x, Tensor weight, double eps);
Tensor Softmax(Tensor x, int64_t axis);
Tensor LogSoftmax(Tensor x, int64_t axis);
Tensor Dropout(Tensor x, double rate);
// Turns lanes i and i + D/2 of x[B, T, ..., D] by the angles whose cos and sin are [T, D/2].
Tensor Rotary(Tensor x, Tensor cos, Tensor sin);

// A query sees the keys that every given option allows. All the tensors are optional.
struct AttentionOptions {
  double scale = 1;
  double dropout = 0;
  // i32, broadcast to [B, Tq]: the positions of the first and the last key that each query sees,
  // for packed documents, padding or a prefix.
  Tensor first_keys;
  Tensor last_keys;
  // A query sees no key after its own position.
  bool causal = true;
  // If not 0, a query sees only the keys that are fewer than this many positions from it.
  int64_t window = 0;
  // If not 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  double soft_cap = 0;
  // [B, Hk, G, Tq, Tk], or broadcast along any axes but the last: added to the scores after the
  // cap. A bias of -inf hides its key.
  Tensor bias;
  // i32[Tk], if they are not 0, 1, ...
  Tensor key_positions;
};
// Grouped-query attention of q[B, Tq, Hk, G, D] on k and v[B, Tk, Hk, D]. The queries' `positions`,
// i32[Tq], are data so that they may be a shard or one decoding step; if absent they are 0, 1, ...
// A query that sees no key gives zeros.
Tensor Attention(Tensor q, Tensor k, Tensor v, Tensor positions, const AttentionOptions& options);

// Losses: means over the i32 `targets` that are not negative, and 0 if all are.

Tensor NllLoss(Tensor log_probabilities, Tensor targets);
Tensor CrossEntropy(Tensor logits, Tensor targets);

// Control flow.

// An array is a tensor whose first axis counts slots, which start as zeros. `index` is an i32
// scalar; out of range, it reads zeros and writes nothing.
Tensor NewArray(Builder& builder, int64_t slots, const TensorType& slot);
Tensor ArrayRead(Tensor array, Tensor index);
Tensor ArrayWrite(Tensor array, Tensor index, Tensor value);

// Replaces `state` by body(state) while condition(state), a scalar, holds, at most `max_trips`
// times. The two functions may use only the tensors that they are given.
std::vector<Tensor> While(absl::Span<const Tensor> state, int64_t max_trips,
                          absl::FunctionRef<Tensor(absl::Span<const Tensor>)> condition,
                          absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> body);

}  // namespace weft
