// How the families read their configs. Their arithmetic is held to PyTorch's in oracle_test.cc.
#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/io/json.h"
#include "trainer/models/folder/model_config.h"

namespace weft::trainer {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;

// With four layers.
absl::StatusOr<ModelConfig> ReadAs(std::string_view type, std::string_view fields = "",
                                   std::optional<double> dropout = std::nullopt) {
  WEFT_ASSIGN_OR_RETURN(Json json, ParseJson(absl::StrCat("{", fields, "}")));
  json.Set("model_type", type);
  json.Set("num_hidden_layers", 4);
  return ParseModelConfig(json, dropout);
}

std::vector<int64_t> WindowsOf(std::string_view type, std::string_view fields = "") {
  const ModelConfig config = ReadAs(type, fields).value();
  std::vector<int64_t> windows;
  windows.reserve(config.layers.size());
  for (const LayerSpec& layer : config.layers) windows.push_back(layer.window);
  return windows;
}

std::string FingerprintOf(std::string_view type, std::string_view fields) {
  return Fingerprint(ReadAs(type, fields).value()).Dump();
}

TEST(Families, EachHasItsOwnRuleForWindows) {
  EXPECT_THAT(WindowsOf("mistral"), ElementsAre(4096, 4096, 4096, 4096));
  EXPECT_THAT(WindowsOf("mistral", R"("sliding_window": null)"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(WindowsOf("phi3", R"("sliding_window": 7)"), ElementsAre(7, 7, 7, 7));
  EXPECT_THAT(WindowsOf("llama", R"("sliding_window": 7)"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(WindowsOf("mixtral"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(WindowsOf("qwen3_moe", R"("sliding_window": 7)"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(WindowsOf("qwen3_moe", R"("use_sliding_window": true, "max_window_layers": 3)"),
              ElementsAre(4096, 4096, 4096, 4096));
  EXPECT_THAT(WindowsOf("gemma2"), ElementsAre(4096, 0, 4096, 0));
  EXPECT_THAT(WindowsOf("gemma3_text", R"("sliding_window": 7, "sliding_window_pattern": 3)"),
              ElementsAre(7, 7, 0, 7));
  EXPECT_THAT(WindowsOf("smollm3", R"("sliding_window": 7, "use_sliding_window": true,
                                      "no_rope_layers": [1, 0, 0, 1])"),
              ElementsAre(0, 7, 7, 0));
  EXPECT_THAT(WindowsOf("smollm3", R"("no_rope_layers": [1, 1, 1, 0, 1])"),
              ElementsAre(0, 0, 0, 0));
  for (const char* type : {"qwen2", "qwen3"}) {
    EXPECT_THAT(WindowsOf(type, R"("max_window_layers": 1)"), ElementsAre(0, 0, 0, 0));
    EXPECT_THAT(WindowsOf(type, R"("max_window_layers": 3, "use_sliding_window": true)"),
                ElementsAre(0, 0, 0, 4096));
  }
  for (const char* type : {"qwen2", "mistral", "ministral", "gemma2", "gemma3_text", "smollm3"}) {
    EXPECT_THAT(WindowsOf(type, R"("sliding_window": 7, "use_sliding_window": true, "layer_types":
        ["full_attention", "sliding_attention", "full_attention", "full_attention"])"),
                ElementsAre(0, 7, 0, 0))
        << type;
  }
}

TEST(Families, Qwen3MoeHasDenseLayersAmongTheSparse) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig config,
                       ReadAs("qwen3_moe", R"("decoder_sparse_step": 2, "mlp_only_layers": [3])"));
  std::vector<std::pair<int64_t, int64_t>> mlps;
  mlps.reserve(config.layers.size());
  for (const LayerSpec& layer : config.layers) mlps.emplace_back(layer.experts, layer.mlp_width);
  using ::testing::Pair;
  EXPECT_THAT(mlps, ElementsAre(Pair(0, 6144), Pair(128, 768), Pair(0, 6144), Pair(0, 6144)));
}

TEST(Families, OlderSpellingsMeanTheSame) {
  for (const char* type : {"qwen3_moe", "mixtral", "olmoe"}) {
    EXPECT_EQ(FingerprintOf(type, R"("num_experts": 9)"),
              FingerprintOf(type, R"("num_local_experts": 9)"));
  }
  EXPECT_EQ(FingerprintOf("gemma3_text", R"("sliding_window_pattern": 2, "rope_theta": 900,
                "rope_local_base_freq": 30, "rope_scaling": {"rope_type": "linear", "factor": 8})"),
            FingerprintOf("gemma3_text", R"("rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 900},
                "sliding_attention": {"rope_theta": 30}}, "layer_types":
                ["sliding_attention", "full_attention", "sliding_attention", "full_attention"])"));
  EXPECT_EQ(FingerprintOf("phi3", R"("head_dim": 8, "partial_rotary_factor": 0.5,
                "rope_scaling": {"type": "su", "short_factor": [1, 2], "long_factor": [3, 4]})"),
            FingerprintOf("phi3", R"("head_dim": 8, "rope_parameters": {"rope_type": "longrope",
                "partial_rotary_factor": 0.5, "short_factor": [1, 2], "long_factor": [3, 4]})"));
  EXPECT_EQ(FingerprintOf("smollm3", R"("no_rope_layer_interval": 3)"),
            FingerprintOf("smollm3", R"("no_rope_layers": [1, 1, 0, 1])"));
}

TEST(Families, YarnSlowsTheLowFrequencies) {
  // Pairs 0.6 and 2.6 would turn 50 times and half a time in the original context.
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadAs("qwen3", R"("head_dim": 8, "rope_scaling":
      {"type": "yarn", "factor": 4, "beta_fast": 50, "beta_slow": 0.5,
       "original_max_position_embeddings": 1250})"));
  EXPECT_THAT(config.rotations[0].inverse_frequencies,
              ElementsAre(1, DoubleEq(0.075), DoubleEq(0.005), DoubleEq(0.00025)));
  EXPECT_DOUBLE_EQ(config.rotations[0].attention_scaling, 1 + (0.2 * std::numbers::ln2));
}

// A resume compares only the members that both sides have.
TEST(Families, AChangeOfArithmeticChangesAMemberOfTheFingerprint) {
  for (const auto& [type, change] : std::vector<std::pair<const char*, const char*>>{
           {"qwen2", R"("use_sliding_window": true, "max_window_layers": 2)"},
           {"qwen3", R"("rope_scaling": {"type": "yarn", "factor": 1, "attention_factor": 2})"},
           {"qwen3_moe", R"("norm_topk_prob": true)"},
           {"qwen3_moe", R"("mlp_only_layers": [1])"},
           {"mixtral", R"("num_experts_per_tok": 1)"},
           {"olmoe", R"("clip_qkv": 8)"},
           {"mistral", R"("sliding_window": 9)"},
           {"gemma2", R"("attn_logit_softcapping": null)"},
           {"gemma2", R"("query_pre_attn_scalar": 9)"},
           {"gemma3_text", R"("final_logit_softcapping": 9)"},
           {"gemma3_text", R"("rope_local_base_freq": 9)"},
           {"phi3", R"("partial_rotary_factor": 0.5)"},
           {"phi3", R"("resid_pdrop": 0.5)"},
           {"smollm3", R"("no_rope_layer_interval": 2)"}}) {
    const Json before = Fingerprint(ReadAs(type).value());
    const Json after = Fingerprint(ReadAs(type, change).value());
    EXPECT_EQ(before.object()->size(), after.object()->size()) << change;
    EXPECT_NE(before.Dump(), after.Dump()) << change;
  }
}

TEST(Families, LlamasFingerprintIsAsCheckpointsStoreIt) {
  EXPECT_EQ(FingerprintOf("llama", R"("head_dim": 4)"),
            R"({"model_type": "llama", "vocab_size": 32000, "width": 4096, "layers": 4, )"
            R"("heads": 32, "key_heads": 32, "head_dim": 4, "mlp_width": 11008, )"
            R"("norm_eps": 1e-06, "activation": "silu", "tied_embeddings": false, )"
            R"("qkv_bias": false, "attention_output_bias": false, "mlp_bias": false, )"
            R"("attention_dropout": 0.0, "rotary_frequencies": "1 to 0.01, sum 1.01", )"
            R"("pad_token": -1})");
}

TEST(Families, OneRateReplacesThoseThatTheFamilyHas) {
  const auto rates = [](std::string_view type) {
    const ModelConfig config = ReadAs(type, R"("attention_dropout": 0.5)", 0.25).value();
    return std::vector{config.embedding_dropout, config.layers[3].attention_dropout,
                       config.layers[3].residual_dropout};
  };
  EXPECT_THAT(rates("gpt2"), ElementsAre(0.25, 0.25, 0.25));
  EXPECT_THAT(rates("phi3"), ElementsAre(0, 0.25, 0.25));
  EXPECT_THAT(rates("llama"), ElementsAre(0, 0.25, 0));
}

TEST(Families, RefuseByName) {
  for (const auto& [type, fields, message] :
       std::vector<std::tuple<const char*, const char*, const char*>>{
           {"mistral", R"("sliding_window": 0)", "sliding_window = 0"},
           {"mistral", R"("layer_types": ["full_attention"])", "each of the 4 layers"},
           {"gemma2", R"("layer_types": ["full_attention", "conv", 0, 0])", R"(layer 1 is "conv")"},
           {"gemma2", R"("sliding_window": null)", "sliding_window = null: layer 0 slides"},
           {"gemma2", R"("final_logit_softcapping": 0)", "final_logit_softcapping = 0"},
           {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
           {"gemma3_text", R"("rope_parameters": {"rope_theta": 9})", "each type of layer"},
           {"gemma3_text", R"("rope_scaling": {"type": "linear"})", "spells it rope_type"},
           {"gemma3", R"("text_config": {"model_type": "gemma3_text"})", "multimodal"},
           {"mixtral", R"("router_jitter_noise": 0.01)", "router_jitter_noise = 0.01"},
           {"mixtral", R"("num_experts_per_tok": 9)", "cannot pick 9 of 8 experts"},
           {"olmoe", R"("hidden_act": "gelu")", "only silu in experts"},
           {"olmoe", R"("num_experts": 9, "num_local_experts": 8)", "num_experts says 9"},
           {"olmoe", R"("router_aux_loss_coef": -1)", "router_aux_loss_coef = -1"},
           {"qwen3_moe", R"("mlp_only_layers": 1)", "mlp_only_layers = 1"},
           {"olmo2", R"("rope_parameters": {"full_attention": {}})", "full_attention = {}"},
           {"phi3", R"("partial_rotary_factor": 1.5)", "partial_rotary_factor = 1.5"},
           {"phi3", R"("partial_rotary_factor": 0.001)", "partial_rotary_factor = 0.001"},
           {"phi3", R"("rope_scaling": {"type": "longrope", "long_factor": [1]})",
            "long_factor = [1]: expected a list of 48"},
           {"qwen3", R"("rope_scaling": {"type": "yarn", "factor": 1e-300})", "overflow"},
           {"smollm3", R"("no_rope_layers": [1, 1, "no", 1])", "no_rope_layers"}}) {
    EXPECT_THAT(ReadAs(type, fields), FailsWith(message));
  }
}

}  // namespace
}  // namespace weft::trainer
