// Batch and instance normalization, with their running statistics.
#include <algorithm>
#include <vector>

#include "autograd/ops/convolution.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// Gives y, the two statistics, and the new running ones.
std::vector<Tensor> BatchNormed(AtenCall& c, bool training, bool updates_in_place) {
  c.Ignore({"cudnn_enabled"});
  const BatchNormResults results =
      BatchNorm(ChannelsLast(c.Float()), c.Optional("weight"), c.Optional("bias"),
                {c.Optional("running_mean"), c.Optional("running_var")},
                {c.Number("eps"), c.Number("momentum"), training});
  const auto [mean, variance] = results.running;
  if (training && updates_in_place && mean && variance) {
    c.Write("running_mean", StopGradient(mean));
    c.Write("running_var", StopGradient(variance));
  }
  std::vector<Tensor> all = {ChannelsFirst(results.y), StopGradient(results.mean),
                             StopGradient(results.rstd)};
  // The middle results are what PyTorch saves for its own backward pass. They may be empty or
  // scratch, so zeros stand in wherever the recorded type differs from Weft's.
  all.resize(c.num_results() - (updates_in_place ? 0 : std::min<size_t>(c.num_results(), 2)));
  for (size_t i = 1; i < all.size(); ++i) {
    if (!all[i] || all[i].type() != c.ResultType(i))
      all[i] = Filled(c.builder(), c.ResultType(i), 0);
  }
  if (!updates_in_place) all.insert(all.end(), {mean, variance});
  for (size_t i = 1; i < all.size(); ++i) all[i] = all[i] ? StopGradient(all[i]) : all[i];
  return all;
}

Tensor InstanceNormed(AtenCall& c) {
  c.Ignore({"cudnn_enabled"});
  const Tensor x = c.Float();
  if (x.rank() < 3) return c.Refuse("on a tensor with no positions");
  const Shape positions = AxisRange(2, x.rank());
  const bool from_input = c.Flag("use_input_stats");
  const double momentum = c.Number("momentum");
  // A statistic of each image. Evaluation takes the running one, if there is one.
  const auto tracked = [&](std::string_view name, Tensor measured, double correction) {
    if (!c.Has(name)) return measured;
    const Tensor old = c.Float(name);
    const Tensor running = BroadcastTo(AlongChannels(old, x.rank()), measured.shape());
    if (!from_input) return running;
    const Tensor over_batch = Reshape(Mean(StopGradient(measured), {0}), old.shape());
    c.Write(name, old * (1 - momentum) + over_batch * (momentum * correction));
    return IfTraining(measured, running);
  };
  const auto count = static_cast<double>(NumElements(ShapeView(x.shape()).subspan(2)));
  const Tensor centred = x - tracked("running_mean", Mean(x, positions, true), 1);
  const Tensor variance =
      tracked("running_var", Mean(centred * centred, positions, true), count / (count - 1));
  Tensor y = centred * Rsqrt(variance + c.Number("eps"));
  if (c.Has("weight")) y = y * AlongChannels(c.Float("weight"), x.rank());
  return c.Has("bias") ? y + AlongChannels(c.Float("bias"), x.rank()) : y;
}

const AtenOps kBatchNorms({
    {"batch_norm native_batch_norm _native_batch_norm_legit",
     [](AtenCall& c) { return BatchNormed(c, c.Flag("training"), /*updates_in_place=*/true); }},
    {"_native_batch_norm_legit_no_training _batch_norm_no_update",
     [](AtenCall& c) { return BatchNormed(c, /*training=*/false, /*updates_in_place=*/true); }},
    {"_batch_norm_with_update",
     [](AtenCall& c) { return BatchNormed(c, /*training=*/true, /*updates_in_place=*/true); }},
    {"_native_batch_norm_legit_functional _batch_norm_with_update_functional",
     [](AtenCall& c) {
       return BatchNormed(c, c.Flag("training", true), /*updates_in_place=*/false);
     }},
    {"instance_norm", InstanceNormed},
});

}  // namespace
}  // namespace weft::trainer
