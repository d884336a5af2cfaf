// A model family from outside the core. It is Llama with layers that differ: each MLP is narrower
// than the one before, and every second layer has no rotation. Its matrices are rounded to bf16.
#include "autograd/ir/builder.h"
#include "trainer/models/families/llama_like.h"

namespace weft::trainer {
namespace {

Tensor Rounded(Tensor matrix) {
  return matrix.builder().Op("repack", {matrix.builder().Op("repack", {matrix})});
}

ModelConfig ReadTapered(const ConfigFields& fields) {
  ModelConfig config =
      ReadLlamaLike(fields, {.vocab_size = 256, .mlp_width = 384, .max_positions = 64});
  const bool rounds = fields.Flag("round_matrices", true);
  config.own_fingerprint.emplace_back("round_matrices", rounds);
  for (int64_t i = 0; i < std::ssize(config.layers); ++i) {
    LayerSpec& layer = config.layers[i];
    layer.mlp_width = CeilDiv(layer.mlp_width, i + 1);
    if (i % 2 == 1) layer.rotation.reset();
    if (rounds) layer.transform_matrix = Rounded;
  }
  config.names.layers = "model.blocks";
  return config;
}

const FamilyRegistration kTapered({"tapered", ReadTapered});

}  // namespace
}  // namespace weft::trainer
