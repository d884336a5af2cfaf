// OLMo 2: Llama with its norms after the blocks, and norms over all heads of the queries and keys.
#include "trainer/models/families/llama_like.h"

namespace weft::trainer {
namespace {

ModelConfig ReadOlmo2(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 50304,
                                              .mlp_width = 11008,
                                              .max_positions = 2048,
                                              .norm_eps = 1e-5,
                                              .eos_tokens = 50279,
                                              .pad_token = 1});
  config.names.attention_output_norm = "post_attention_layernorm";
  config.names.mlp_output_norm = "post_feedforward_layernorm";
  for (LayerSpec& layer : config.layers) {
    layer.norm_before_blocks = false;
    layer.norm_after_blocks = true;
    layer.qkv_bias = layer.attention_output_bias = fields.Flag("attention_bias", false);
    layer.qk_norm = QkNorm::kAllHeads;
  }
  return config;
}

const FamilyRegistration kOlmo2({"olmo2", ReadOlmo2});

}  // namespace
}  // namespace weft::trainer
