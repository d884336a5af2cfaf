// Mistral: Llama with a sliding window. In Ministral only some of the layers have it.
#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

// `transformers` loads a Mistral config that has `layer_types` as a Ministral, so one reader
// serves.
ModelConfig ReadMistral(const ConfigFields& fields) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = 32000,
                                              .kv_heads = 8,
                                              .mlp_width = 14336,
                                              .max_positions = 131072,
                                              .eos_tokens = 2});
  const std::optional<int64_t> window = ReadWindow(fields, 4096);
  ReadLayerTypes(fields, window, [&](int64_t) { return window.has_value(); }, config);
  return config;
}

const FamilyRegistration kMistral({"mistral", ReadMistral});
const FamilyRegistration kMinistral({"ministral", ReadMistral});

}  // namespace
}  // namespace weft::trainer
