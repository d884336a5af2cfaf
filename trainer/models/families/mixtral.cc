// Mixtral: Mistral with experts in every layer.
#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/sparse_layers.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

ModelConfig ReadMixtral(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 32000,
                                              .kv_heads = 8,
                                              .mlp_width = 14336,
                                              .max_positions = 131072,
                                              .norm_eps = 1e-5,
                                              .rotation = {{.theta = 1e6}},
                                              .eos_tokens = 2});
  for (LayerSpec& layer : config.layers)
    layer.window = ReadWindow(fields, std::nullopt).value_or(0);
  if (fields.Fraction("router_jitter_noise", 0) > 0)
    fields.Refuse("router_jitter_noise", "Weft adds no noise to the router's input; set it to 0");
  ReadSparseLayers(fields,
                   {.default_experts = 8,
                    .default_experts_per_token = 2,
                    .expert_width = config.layers[0].mlp_width,
                    .normalizes_picks = true},
                   config);
  config.names.router = "block_sparse_moe.gate";
  config.names.experts = "block_sparse_moe.experts";
  config.names.expert_gate = "w1";
  config.names.expert_up = "w3";
  config.names.expert_down = "w2";
  return config;
}

const FamilyRegistration kMixtral({"mixtral", ReadMixtral});

}  // namespace
}  // namespace weft::trainer
