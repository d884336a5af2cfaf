// Qwen3: Llama with a norm on each head of the queries and keys.
#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

ModelConfig ReadQwen3(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 151936,
                                              .kv_heads = 32,
                                              .head_dim = 128,
                                              .mlp_width = 22016,
                                              .max_positions = 32768});
  for (LayerSpec& layer : config.layers) {
    layer.qkv_bias = layer.attention_output_bias = fields.Flag("attention_bias", false);
    layer.qk_norm = QkNorm::kEachHead;
  }
  ReadQwenWindows(fields, config);
  return config;
}

const FamilyRegistration kQwen3({"qwen3", ReadQwen3});

}  // namespace
}  // namespace weft::trainer
