// OLMoE: Llama with experts in every layer, and norms over all heads of the queries and keys.
#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/sparse_layers.h"

namespace weft::trainer {
namespace {

ModelConfig ReadOlmoe(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 50304,
                                              .width = 2048,
                                              .layers = 16,
                                              .heads = 16,
                                              .mlp_width = 2048,
                                              .max_positions = 4096,
                                              .norm_eps = 1e-5,
                                              .eos_tokens = 50279,
                                              .pad_token = 1});
  const double clip = fields.Get("clip_qkv") == nullptr ? 0 : fields.Positive("clip_qkv");
  for (LayerSpec& layer : config.layers) {
    layer.qkv_bias = layer.attention_output_bias = fields.Flag("attention_bias", false);
    layer.qk_norm = QkNorm::kAllHeads;
    layer.qkv_clip = clip;
  }
  config.own_fingerprint.emplace_back("qkv_clip", clip);
  ReadSparseLayers(fields,
                   {.default_experts = 64,
                    .default_experts_per_token = 8,
                    .default_balance_weight = 0.01,
                    .expert_width = config.layers[0].mlp_width,
                    .normalizes_picks = fields.Flag("norm_topk_prob", false)},
                   config);
  return config;
}

const FamilyRegistration kOlmoe({"olmoe", ReadOlmoe});

}  // namespace
}  // namespace weft::trainer
