// Qwen3-MoE: Qwen3 with experts, in all of its layers or in some.
#include <set>

#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/sparse_layers.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

std::set<int64_t> ReadMlpOnlyLayers(const ConfigFields& fields) {
  const Json* given = fields.Get("mlp_only_layers");
  if (given == nullptr) return {};
  std::set<int64_t> layers;
  for (const Json& layer : given->array() != nullptr ? *given->array() : Json::Array{Json()}) {
    if (!layer.integer()) fields.Refuse("mlp_only_layers", "expected a list of layers' numbers");
    layers.insert(layer.integer().value_or(-1));
  }
  return layers;
}

ModelConfig ReadQwen3Moe(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 151936,
                                              .width = 2048,
                                              .layers = 24,
                                              .kv_heads = 4,
                                              .mlp_width = 6144,
                                              .max_positions = 32768});
  // Unlike Qwen3's, this window is in every layer, whatever max_window_layers says.
  const bool slides = fields.Flag("use_sliding_window", false);
  for (LayerSpec& layer : config.layers) {
    layer.qkv_bias = layer.attention_output_bias = fields.Flag("attention_bias", false);
    layer.qk_norm = QkNorm::kEachHead;
    layer.window = slides ? ReadWindow(fields, 4096).value_or(0) : 0;
  }
  const int64_t step = fields.Size("decoder_sparse_step", 1, kMaxCount);
  const std::set<int64_t> dense = ReadMlpOnlyLayers(fields);
  ReadSparseLayers(
      fields,
      {.default_experts = 128,
       .default_experts_per_token = 8,
       .expert_width = fields.Size("moe_intermediate_size", 768, kMaxWidth),
       .normalizes_picks = fields.Flag("norm_topk_prob", false),
       .is_sparse = [&](int64_t i) { return (i + 1) % step == 0 && !dense.contains(i); }},
      config);
  return config;
}

const FamilyRegistration kQwen3Moe({"qwen3_moe", ReadQwen3Moe});

}  // namespace
}  // namespace weft::trainer
