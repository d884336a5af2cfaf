// Llama 1 to 3, and the models that share its class, such as SmolLM2.
#include "trainer/models/families/llama_like.h"

namespace weft::trainer {
namespace {

ModelConfig ReadLlama(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 32000,
                                              .mlp_width = 11008,
                                              .max_positions = 2048,
                                              .eos_tokens = 2,
                                              .heads_must_divide_width = true});
  for (LayerSpec& layer : config.layers) {
    layer.qkv_bias = layer.attention_output_bias = fields.Flag("attention_bias", false);
    layer.mlp_bias = fields.Flag("mlp_bias", false);
  }
  return config;
}

const FamilyRegistration kLlama({"llama", ReadLlama});

}  // namespace
}  // namespace weft::trainer
