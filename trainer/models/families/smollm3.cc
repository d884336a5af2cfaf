// SmolLM3: Llama without rotation in some layers, by default every fourth.
#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

ModelConfig ReadSmolLm3(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 128256,
                                              .width = 2048,
                                              .layers = 36,
                                              .heads = 16,
                                              .kv_heads = 4,
                                              .mlp_width = 11008,
                                              .max_positions = 32768,
                                              .tied_embeddings = true,
                                              .rotation = {{.theta = 2e6}},
                                              .eos_tokens = 128001,
                                              .pad_token = 128004});
  // Despite its name, the list has a 1 for each layer that does rotate.
  const Json::Array* rotates = fields.PerLayer("no_rope_layers", std::ssize(config.layers));
  for (int64_t i = 0; i < std::ssize(config.layers); ++i) {
    LayerSpec& layer = config.layers[i];
    layer.qkv_bias = layer.attention_output_bias = fields.Flag("attention_bias", false);
    layer.mlp_bias = fields.Flag("mlp_bias", false);
    if (rotates != nullptr && !(*rotates)[i].integer())
      fields.Refuse("no_rope_layers", "expected 0 or 1 for each layer");
    if (rotates != nullptr ? (*rotates)[i].integer() == 0
                           : (i + 1) % fields.Size("no_rope_layer_interval", 4, kMaxPositions) == 0)
      layer.rotation.reset();
  }
  const std::optional<int64_t> window = ReadWindow(fields, std::nullopt);
  const bool is_used = window && fields.Flag("use_sliding_window", false);
  ReadLayerTypes(
      fields, window, [&](int64_t i) { return is_used && !config.layers[i].rotation; }, config);
  return config;
}

const FamilyRegistration kSmolLm3({"smollm3", ReadSmolLm3});

}  // namespace
}  // namespace weft::trainer
