// Layer, RMS, group and weight normalization.
#include <algorithm>
#include <limits>
#include <vector>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

Tensor AffineOr(AtenCall& c, std::string_view name, ShapeView shape, double otherwise) {
  return c.Has(name) ? c.Float(name) : Filled(c.builder(), F32(shape), otherwise);
}

// The normalized tensor, and then the mean and the reciprocal deviation in their recorded shapes.
std::vector<Tensor> WithStatistics(AtenCall& c, std::vector<Tensor> results) {
  results.resize(std::min(results.size(), c.num_results()));
  for (size_t i = 1; i < results.size(); ++i)
    results[i] = Reshape(results[i], c.ResultType(i).shape);
  return results;
}

std::vector<Tensor> LayerNormOf(Tensor x, Tensor weight, Tensor bias, double eps) {
  return x.builder().MultiOp("layer_norm", {x, weight, bias}, {{"eps", eps}}, 3);
}

std::vector<Tensor> NormOverLastAxes(AtenCall& c) {
  c.Ignore({"cudnn_enable"});
  const Shape shape = c.Ints("normalized_shape");
  const Tensor weight = AffineOr(c, "weight", shape, 1);
  const Tensor bias = AffineOr(c, "bias", shape, 0);
  const std::vector<Tensor> results = LayerNormOf(c.Float(), weight, bias, c.Number("eps", 1e-5));
  // PyTorch passes no gradient through these statistics, though it does through group norm's.
  return WithStatistics(c, {results[0], StopGradient(results[1]), StopGradient(results[2])});
}

std::vector<Tensor> NormOverGroups(AtenCall& c) {
  c.Ignore({"cudnn_enabled", "N", "C", "HxW"});
  const Tensor x = c.Float();
  const Tensor groups = Reshape(x, {x.dim(0), c.Int(c.Has("group") ? "group" : "num_groups"), -1});
  const Tensor ones = Filled(c.builder(), F32({groups.dim(-1)}), 1);
  std::vector<Tensor> results = LayerNormOf(groups, ones, ZerosLike(ones), c.Number("eps", 1e-5));
  Tensor& y = results[0];
  y = Reshape(y, x.shape());
  if (c.Has("weight")) y = y * AlongChannels(c.Float("weight"), x.rank());
  if (c.Has("bias")) y = y + AlongChannels(c.Float("bias"), x.rank());
  return WithStatistics(c, std::move(results));
}

const AtenOps kNorms({
    {"layer_norm native_layer_norm", NormOverLastAxes},
    {"group_norm native_group_norm", NormOverGroups},
    {"rms_norm _fused_rms_norm",
     [](AtenCall& c) {
       const bool is_double = c.MetaOf().scalar_type == ScalarType::kFloat64;
       const double eps = c.Number("eps", is_double ? std::numeric_limits<double>::epsilon()
                                                    : std::numeric_limits<float>::epsilon());
       return RmsNorm(c.Float(), AffineOr(c, "weight", c.Ints("normalized_shape"), 1), eps);
     }},
    {"_weight_norm _weight_norm_interface",
     [](AtenCall& c) {
       const Tensor v = c.Float();
       // Here -1 means the norm of the whole tensor.
       const int kept = c.Int("dim", 0) == -1 ? -1 : c.Axis("dim", v.rank(), 0);
       Shape axes = AxisRange(0, v.rank());
       axes.erase(std::remove(axes.begin(), axes.end(), kept), axes.end());
       const Tensor norm = VectorNorm(v, 2, axes, /*keep_dims=*/true);
       return v * (c.Float("g") / norm);
     }},
});

}  // namespace
}  // namespace weft::trainer
