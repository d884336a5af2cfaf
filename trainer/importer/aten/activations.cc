// Activations, softmax and dropout.
#include <algorithm>

#include "autograd/ops/functions.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// At either bound the gradient is 0.
Tensor HardLimited(Tensor x, double least, double most) {
  const Tensor raised = Where(LessEqual(x, ScalarLike(x, least)), ScalarLike(x, least), x);
  return Where(LessEqual(ScalarLike(x, most), x), ScalarLike(x, most), raised);
}

Tensor HardSigmoid(Tensor x) { return HardLimited(x + 3, 0, 6) / 6; }

Tensor Elu(Tensor x, double alpha, double scale, double input_scale) {
  const Tensor is_positive = IsAbove(x, 0);
  // The exponential of a large x would overflow, and make the gradient NaN.
  const Tensor negative = Scaled(WhereOrZero(Not(is_positive), x), input_scale);
  return Scaled(Where(is_positive, x, Scaled(Expm1(negative), alpha)), scale);
}

Tensor Shrunk(AtenCall& c, bool is_soft) {
  const Tensor x = c.Float();
  const double bound = c.Number("lambd", 0.5);
  const Tensor kept = is_soft ? Where(IsAbove(x, 0), x - bound, x + bound) : x;
  return WhereOrZero(IsAbove(Abs(x), bound), kept);
}

Tensor AlongDim(AtenCall& c, Tensor (*apply)(Tensor, int64_t)) {
  c.Ignore({"half_to_float"});
  const Tensor x = c.Float();
  const int axis = c.Axis("dim", x.rank());
  return Reshape(apply(x.rank() == 0 ? Unsqueeze(x, 0) : x, axis), x.shape());
}

// A row that is -inf throughout gives zeros.
Tensor SafeSoftmax(Tensor x, int64_t axis) {
  const Tensor is_seen = IsAbove(Max(x, {axis}, /*keep_dims=*/true), -kInfinity);
  return WhereOrZero(is_seen, Softmax(WhereOrZero(is_seen, x), axis));
}

double DropoutRate(AtenCall& c) {
  const double rate = c.Number("p");
  return c.Flag("train", true) ? rate : 0;
}

// 0 for each element that is dropped, and 1 / (1 - rate) for the others. In evaluation, ones.
Tensor DropoutFactors(AtenCall& c, ShapeView shape) {
  return Dropout(Filled(c.builder(), F32(shape), 1), DropoutRate(c));
}

const AtenOps kActivations({
    {"relu",
     [](AtenCall& c) {
       const Tensor x = c.Get();
       return IsFloat(x.dtype()) ? Relu(x) : Maximum(x, ScalarLike(x, 0));
     }},
    {"relu6", [](AtenCall& c) { return HardLimited(c.Float(), 0, 6); }},
    {"hardtanh",
     [](AtenCall& c) {
       return HardLimited(c.Float(), c.Number("min_val", -1), c.Number("max_val", 1));
     }},
    {"sigmoid special_expit", [](AtenCall& c) { return Sigmoid(c.Float()); }},
    {"hardsigmoid", [](AtenCall& c) { return HardSigmoid(c.Float()); }},
    {"hardswish", [](AtenCall& c) { return c.Float() * HardSigmoid(c.Float()); }},
    {"silu", [](AtenCall& c) { return Silu(c.Float()); }},
    {"gelu", [](AtenCall& c) { return Gelu(c.Float(), c.Text("approximate", "none") == "tanh"); }},
    {"mish", [](AtenCall& c) { return c.Float() * Tanh(Softplus(c.Float())); }},
    {"log_sigmoid log_sigmoid_forward", [](AtenCall& c) { return -Softplus(-c.Float()); }},
    {"softplus",
     [](AtenCall& c) {
       const double beta = c.Number("beta", 1);
       const Tensor scaled = Scaled(c.Float(), beta);
       const Tensor is_linear = IsAbove(scaled, c.Number("threshold", 20));
       return Where(is_linear, c.Float(), Scaled(Softplus(scaled), 1 / beta));
     }},
    {"leaky_relu",
     [](AtenCall& c) {
       const Tensor x = c.Float();
       const Tensor leaked = x * c.Number("negative_slope", 0.01);
       return Where(IsAbove(x, 0), x, leaked);
     }},
    {"prelu",
     [](AtenCall& c) {
       const Tensor x = c.Float();
       const Tensor leaked = x * AlongChannels(c.Float("weight"), x.rank());
       return Reshape(Where(IsAbove(x, 0), x, leaked), x.shape());
     }},
    {"elu",
     [](AtenCall& c) {
       return Elu(c.Float(), c.Number("alpha", 1), c.Number("scale", 1),
                  c.Number("input_scale", 1));
     }},
    {"celu",
     [](AtenCall& c) { return Elu(c.Float(), c.Number("alpha", 1), 1, 1 / c.Number("alpha", 1)); }},
    {"selu", [](AtenCall& c) { return Elu(c.Float(), 1.6732632423543772, 1.0507009873554805, 1); }},
    {"threshold",
     [](AtenCall& c) {
       const Tensor x = c.Float();
       const Tensor is_low = LessEqual(x, c.Float("threshold"));
       return Where(is_low, c.Float("value"), x);
     }},
    {"hardshrink", [](AtenCall& c) { return Shrunk(c, /*is_soft=*/false); }},
    {"softshrink", [](AtenCall& c) { return Shrunk(c, /*is_soft=*/true); }},
    {"glu",
     [](AtenCall& c) {
       const Tensor x = c.Float();
       const int axis = c.Axis("dim", x.rank(), -1);
       const std::vector<Tensor> halves = Split(x, axis, {x.dim(axis) / 2, x.dim(axis) / 2});
       return halves[0] * Sigmoid(halves[1]);
     }},

    {"softmax _softmax special_softmax", [](AtenCall& c) { return AlongDim(c, Softmax); }},
    {"_safe_softmax", [](AtenCall& c) { return AlongDim(c, SafeSoftmax); }},
    {"log_softmax _log_softmax special_log_softmax",
     [](AtenCall& c) { return AlongDim(c, LogSoftmax); }},

    {"dropout",
     [](AtenCall& c) -> AtenResults {
       if (DropoutRate(c) == 0) return BaseItself();
       return Dropout(c.Float(), DropoutRate(c));
     }},
    {"feature_dropout",
     [](AtenCall& c) -> AtenResults {
       if (DropoutRate(c) == 0) return BaseItself();
       const Tensor x = c.Float();
       Shape channels = x.shape();
       for (int axis = 2; axis < x.rank(); ++axis) channels[axis] = 1;
       return x * DropoutFactors(c, channels);
     }},
    {"native_dropout",
     [](AtenCall& c) {
       const Tensor factors = DropoutFactors(c, c.Get().shape());
       return std::vector{c.Float() * factors, factors};
     }},
});

}  // namespace
}  // namespace weft::trainer
