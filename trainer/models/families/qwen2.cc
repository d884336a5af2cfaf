// Qwen2 and Qwen2.5: Llama with biases on queries, keys and values.
#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

ModelConfig ReadQwen2(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(
      fields, {.vocab_size = 151936, .kv_heads = 32, .mlp_width = 22016, .max_positions = 32768});
  for (LayerSpec& layer : config.layers) layer.qkv_bias = true;
  ReadQwenWindows(fields, config);
  return config;
}

const FamilyRegistration kQwen2({"qwen2", ReadQwen2});

}  // namespace
}  // namespace weft::trainer
