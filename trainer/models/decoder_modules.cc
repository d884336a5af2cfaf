#include "trainer/models/decoder_modules.h"

#include <utility>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"

namespace weft::trainer {

Modules::Modules(const ModelConfig& config, const ModelLayout& layout, Model& model)
    : config_(config), marks_(config, layout), model_(model), builder_(model.graph.get()) {
  model.graph->set_mesh(marks_.mesh());
}

Tensor Modules::Vocabulary(const std::string& module, std::optional<int64_t> zero_row) {
  return marks_.Weight(Matrix(module, {config_.vocab_size}, {config_.width},
                              {.stddev = config_.initializer_range, .zero_row = zero_row}),
                       0, marks_.units());
}

Tensor Modules::Norm(const std::string& module, Tensor x) {
  const Shape channels = {x.dim(-1)};
  const Tensor scale = NormScale(module, channels);
  if (config_.norm != ModelConfig::Norm::kLayer) return RmsNorm(x, scale, config_.norm_eps);
  return LayerNorm(x, scale, Vector(module + ".bias", channels, 0), config_.norm_eps);
}

Tensor Modules::NormScale(const std::string& module, ShapeView factors) {
  if (config_.norm == ModelConfig::Norm::kRmsPlusOne)
    return Vector(module + ".weight", factors, 0) + 1;
  return Vector(module + ".weight", factors, 1);
}

Tensor Modules::Matrix(const std::string& module, ShapeView rows, ShapeView columns,
                       WeightInfo info) {
  info.stored_shape = {NumElements(rows), NumElements(columns)};
  model_.weights[module + ".weight"] = info;
  return builder_.Parameter(module + ".weight", F32(Join(rows, columns)));
}

Tensor Modules::StackOfExperts(const std::string& module, const Shape& shape) {
  model_.weights[module + ".weight"] = {.stored_shape = shape,
                                        .stddev = config_.initializer_range,
                                        .is_hidden_matrix = true,
                                        .stacks_experts = true};
  return builder_.Parameter(module + ".weight", F32(shape));
}

Tensor Modules::Vector(const std::string& name, ShapeView factors, float initial) {
  model_.weights[name] = {{NumElements(factors)}, initial};
  return builder_.Parameter(name, F32(factors));
}

Tensor LayerModules::Expand(const std::string& module, Tensor x, ShapeView out, bool bias,
                            const Cuts& cuts, int first_cut) const {
  const Tensor weight =
      marks().Weight(HiddenMatrix(module, {config().width}, out, config().initializer_range),
                     first_cut + (names().input_axis_first ? 1 : 0), cuts);
  const Tensor y = Times(x, weight, /*axes=*/1);
  return bias ? y + all_.Vector(FullName(module) + ".bias", out, 0) : y;
}

Tensor LayerModules::Contract(const std::string& module, Tensor x, ShapeView in, bool bias,
                              const Cuts& cuts) const {
  const Tensor weight = HiddenMatrix(module, in, {config().width},
                                     config().initializer_range / config().block_output_divisor);
  const Tensor y = marks().BlockOutput(Times(x, weight, std::ssize(in)), cuts);
  return bias ? y + all_.Vector(FullName(module) + ".bias", {config().width}, 0) : y;
}

Tensor LayerModules::RouterLogits(Tensor x) const {
  const Tensor weight = marks().Weight(
      HiddenMatrix(names().router, {config().width}, {spec().experts}, config().initializer_range),
      0, {});
  return x.builder().Op("matmul", {x, weight},
                        {{"transpose_b", true}, {std::string(kWideResult), true}});
}

ExpertWeights LayerModules::ExpertMatrices() const {
  const auto stack = [&](const std::string& module, int units_axis) {
    Shape shape = {spec().experts, config().width, config().width};
    shape[units_axis] = spec().mlp_width;
    const Tensor weight =
        all_.StackOfExperts(FullName(absl::StrCat(names().experts, ".", module)), shape);
    return Transformed(marks().ExpertWeight(weight, units_axis));
  };
  return {stack(names().expert_gate, 1), stack(names().expert_up, 1),
          stack(names().expert_down, 2)};
}

Tensor LayerModules::HiddenMatrix(const std::string& module, ShapeView in, ShapeView out,
                                  double stddev) const {
  if (!names().input_axis_first) std::swap(in, out);
  return all_.Matrix(FullName(module), in, out, {.stddev = stddev, .is_hidden_matrix = true});
}

Tensor LayerModules::Transformed(Tensor weight) const {
  return spec().transform_matrix ? spec().transform_matrix(weight) : weight;
}

Tensor LayerModules::Times(Tensor x, Tensor weight, int64_t axes) const {
  return Product(x, Transformed(weight),
                 {.contract = axes, .transpose_b = !names().input_axis_first});
}

}  // namespace weft::trainer
