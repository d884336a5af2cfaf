// Phi-3 and Phi-4: Llama with fused matrices, and perhaps a sliding window and partial rotation.
#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

// `transformers` does not apply this config's `embd_pdrop`, so neither does Weft.
ModelConfig ReadPhi3(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(
      fields,
      {.vocab_size = 32064,
       .width = 3072,
       .mlp_width = 8192,
       .max_positions = 4096,
       .norm_eps = 1e-5,
       .rotation = {{.original_positions = 4096, .may_be_partial = true, .yarn_is_longrope = true}},
       .eos_tokens = 32000,
       .pad_token = 32000});
  config.names.qkv = "self_attn.qkv_proj";
  config.names.gate_up = "mlp.gate_up_proj";
  for (LayerSpec& layer : config.layers) {
    layer.fused_qkv = layer.fused_gate_up = true;
    layer.window = ReadWindow(fields, std::nullopt).value_or(0);
    layer.residual_dropout = fields.DropoutRate("resid_pdrop", 0);
  }
  config.own_fingerprint.emplace_back("residual_dropout", config.layers[0].residual_dropout);
  return config;
}

const FamilyRegistration kPhi3({"phi3", ReadPhi3});

}  // namespace
}  // namespace weft::trainer
