#include "trainer/models/decoder_mlp.h"

#include <vector>

#include "autograd/ops/ops.h"

namespace weft::trainer {
namespace {

Tensor Activate(Activation activation, Tensor x) {
  if (activation == Activation::kRelu) return Relu(x);
  if (activation == Activation::kSilu) return Silu(x);
  return Gelu(x, /*approximate=*/activation == Activation::kGeluTanh);
}

Tensor Gated(Activation activation, Tensor gate, Tensor up) {
  return activation == Activation::kSilu ? SwiGlu(gate, up) : Activate(activation, gate) * up;
}

Tensor HiddenUnits(const LayerModules& layer, Tensor x) {
  const LayerSpec& spec = layer.spec();
  const Cuts cuts = layer.marks().units();
  if (spec.fused_gate_up) {
    const std::vector<Tensor> halves =
        Split(layer.Expand(layer.names().gate_up, x, {2, spec.mlp_width}, spec.mlp_bias, cuts, 1),
              2, {1, 1});
    return Reshape(Gated(spec.activation, halves[0], halves[1]),
                   {x.dim(0), x.dim(1), spec.mlp_width});
  }
  const auto expand = [&](const std::string& module) {
    return layer.Expand(module, x, {spec.mlp_width}, spec.mlp_bias, cuts);
  };
  if (!spec.gated_mlp) return Activate(spec.activation, expand(layer.names().up));
  const Tensor gate = expand(layer.names().gate);
  return Gated(spec.activation, gate, expand(layer.names().up));
}

}  // namespace

Tensor MlpBlock(const LayerModules& layer, Tensor x) {
  return layer.Contract(layer.names().down, HiddenUnits(layer, x), {layer.spec().mlp_width},
                        layer.spec().mlp_bias, layer.marks().units());
}

}  // namespace weft::trainer
