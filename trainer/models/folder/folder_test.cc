#include <sys/resource.h>

#include <numbers>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/safetensors.h"
#include "trainer/io/text.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;

absl::StatusOr<ModelConfig> Parse(std::string_view type, std::string_view fields = "") {
  const std::string text =
      absl::StrCat(R"({"model_type": ")", type, fields.empty() ? "\"" : "\", ", fields, "}");
  WEFT_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  return ParseModelConfig(json);
}

std::vector<int64_t> Sizes(const ModelConfig& c) {
  return {c.vocab_size, c.width,    std::ssize(c.layers),  c.heads,
          c.kv_heads,   c.head_dim, c.layers[0].mlp_width, c.max_positions};
}

TEST(ModelConfig, AbsentFieldsTakeTheDefaultsOfTransformers) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig gpt2, Parse("gpt2"));
  EXPECT_THAT(Sizes(gpt2), ElementsAre(50257, 768, 12, 12, 12, 64, 3072, 1024));
  EXPECT_TRUE(gpt2.tied_embeddings && gpt2.layers[0].qkv_bias &&
              gpt2.layers[0].attention_output_bias && gpt2.layers[0].mlp_bias);
  EXPECT_EQ(gpt2.layers[0].activation, Activation::kGeluTanh);
  EXPECT_THAT((std::vector{gpt2.embedding_dropout, gpt2.layers[0].attention_dropout,
                           gpt2.layers[0].residual_dropout, gpt2.norm_eps, gpt2.initializer_range}),
              ElementsAre(0.1, 0.1, 0.1, 1e-5, 0.02));
  EXPECT_THAT(gpt2.eos_tokens, ElementsAre(50256));

  ASSERT_OK_AND_ASSIGN(const ModelConfig llama, Parse("llama"));
  EXPECT_THAT(Sizes(llama), ElementsAre(32000, 4096, 32, 32, 32, 128, 11008, 2048));
  EXPECT_FALSE(llama.tied_embeddings || llama.layers[0].qkv_bias || llama.layers[0].mlp_bias ||
               llama.pad_token);
  EXPECT_EQ(llama.norm_eps, 1e-6);

  ASSERT_OK_AND_ASSIGN(const ModelConfig qwen2, Parse("qwen2", R"("num_attention_heads": 64)"));
  EXPECT_THAT(Sizes(qwen2), ElementsAre(151936, 4096, 32, 64, 32, 64, 22016, 32768));
  EXPECT_TRUE(qwen2.layers[0].qkv_bias && !qwen2.layers[0].attention_output_bias &&
              qwen2.eos_tokens.empty());
}

TEST(ModelConfig, ReadsWhatIsGiven) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig llama, Parse("llama", R"(
      "vocab_size": 50, "hidden_size": 36, "num_hidden_layers": 2, "num_attention_heads": 9,
      "num_key_value_heads": 3, "head_dim": 8, "intermediate_size": 7, "hidden_act": "gelu",
      "attention_bias": true, "eos_token_id": [3, 50, 4], "pad_token_id": -1)"));
  EXPECT_THAT(Sizes(llama), ElementsAre(50, 36, 2, 9, 3, 8, 7, 2048));
  EXPECT_EQ(llama.layers[0].activation, Activation::kGeluExact);
  EXPECT_TRUE(llama.layers[0].qkv_bias && llama.layers[0].attention_output_bias &&
              !llama.layers[0].mlp_bias);
  EXPECT_THAT(llama.eos_tokens, ElementsAre(3, 4));
  EXPECT_EQ(llama.pad_token, 49);

  ASSERT_OK_AND_ASSIGN(const ModelConfig gpt2, Parse("gpt2", R"(
      "vocab_size": 9, "hidden_size": 24, "n_inner": null, "scale_attn_weights": false,
      "scale_attn_by_inverse_layer_idx": true)"));
  EXPECT_THAT(Sizes(gpt2), ElementsAre(9, 24, 12, 12, 12, 2, 96, 1024));
  EXPECT_EQ(gpt2.layers[0].attention_scale, 1);
  EXPECT_EQ(gpt2.layers[3].attention_scale, 0.25);
  EXPECT_TRUE(gpt2.eos_tokens.empty());
}

TEST(ModelConfig, ComputesRotaryFrequencies) {
  const auto frequencies = [](const std::string& fields) {
    const absl::StatusOr<ModelConfig> config = Parse("llama", R"("head_dim": 6, )" + fields);
    EXPECT_OK(config);
    return config.value().rotations[0].inverse_frequencies;
  };
  for (const char* base : {R"("rope_theta": 8, "rope_scaling": null)",
                           R"("rope_theta": 5, "rope_parameters": {"rope_theta": 8.0})"}) {
    EXPECT_THAT(frequencies(base), ElementsAre(1, DoubleEq(0.5), DoubleEq(0.25)));
  }
  EXPECT_THAT(frequencies(R"("rope_theta": 8, "rope_scaling": {"type": "linear", "factor": 2})"),
              ElementsAre(0.5, DoubleEq(0.25), DoubleEq(0.125)));
  // Wavelengths of 6.3, 63 and 628 positions lie below, within and above the band from 25 to 100.
  const double kept = ((100 / (20 * std::numbers::pi)) - 1) / 3;
  EXPECT_THAT(frequencies(R"("rope_parameters": {"rope_type": "llama3", "rope_theta": 1000,
                  "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                  "original_max_position_embeddings": 100})"),
              ElementsAre(1, DoubleEq((0.1 * kept) + (0.1 / 8 * (1 - kept))), DoubleEq(0.01 / 8)));
}

TEST(ModelConfig, TheFingerprintFollowsTheArithmeticAlone) {
  const auto of = [](std::string_view type, std::string_view fields) {
    return Fingerprint(Parse(type, fields).value()).Dump();
  };
  EXPECT_EQ(
      of("llama", R"("rope_theta": 500000, "max_position_embeddings": 9, "_name_or_path": "a")"),
      of("llama", R"("rope_parameters": {"rope_theta": 5e5}, "hidden_act": "swish")"));
  for (const char* change :
       {R"("rope_theta": 10001)", R"("rms_norm_eps": 1e-5)", R"("pad_token_id": 0)",
        R"("rope_scaling": {"type": "linear", "factor": 2})", R"("hidden_act": "relu")"}) {
    EXPECT_NE(of("llama", change), of("llama", "")) << change;
  }
  EXPECT_EQ(
      of("gpt2", ""),
      R"({"model_type": "gpt2", "vocab_size": 50257, "width": 768, "layers": 12, "heads": 12, )"
      R"("key_heads": 12, "head_dim": 64, "mlp_width": 3072, "norm_eps": 1e-05, )"
      R"("activation": "gelu_new", "tied_embeddings": true, "qkv_bias": true, )"
      R"("attention_output_bias": true, "mlp_bias": true, "attention_dropout": 0.1, )"
      R"("positions": 1024, "embedding_dropout": 0.1, "residual_dropout": 0.1, )"
      R"("scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false})");
}

TEST(ModelConfig, RefusesByName) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases = {
      {R"("rope_scaling": {"rope_type": "dynamic"})", R"(rope_scaling.rope_type = "dynamic")"},
      {R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is not set"},
      {R"("rope_parameters": 3)", "rope_parameters = 3: expected an object"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor = 0.5"},
      {R"("layer_types": ["sliding_attention"])", "layer_types = "},
      {R"("quantization_config": {})", "quantization_config"},
      {R"("add_cross_attention": true)", "add_cross_attention"},
      {R"("is_causal": false)", "is_causal"},
      {R"("hidden_act": "mish")", R"(hidden_act = "mish")"},
      {R"("num_key_value_heads": 5)", "num_key_value_heads = 5"},
      {R"("num_attention_heads": 0)", "num_attention_heads = 0"},
      {R"("head_dim": 7)", "head_dim = 7"},
      {R"("hidden_size": 1e30)", "hidden_size = 1e+30: expected a whole number"},
      {R"("vocab_size": "9")", "vocab_size = \"9\""},
      {R"("attention_dropout": 1)", "attention_dropout = 1"},
      {R"("tie_word_embeddings": "no")", "expected true or false"},
  };
  for (const auto& [fields, message] : cases)
    EXPECT_THAT(Parse("qwen2", fields), FailsWith(message));
  EXPECT_OK(Parse("qwen2", R"("sliding_window": 4, "use_sliding_window": false)"));
  EXPECT_OK(Parse("qwen2", R"("use_sliding_window": true, "max_window_layers": 32)"));
  EXPECT_THAT(Parse("gpt2", R"("n_head": 5)"), FailsWith("n_head = 5"));
  EXPECT_THAT(Parse("bert"), FailsWith(R"(model_type = "bert": Weft supports)"));
}

constexpr const char* kEmbedding = "transformer.wte.weight";

// A tied GPT-2 whose tensors are all [2, 2].
class Folder : public ::testing::Test {
 protected:
  Folder() {
    folder_.Write("m/config.json", R"({"model_type": "gpt2", "vocab_size": 2, "n_embd": 2,
                                       "n_head": 1, "torch_dtype": "bfloat16", "note": [1.0]})");
  }

  static std::vector<float> From(float first) { return {first, first + 1, first + 2, first + 3}; }

  void Store(const std::vector<std::pair<std::string, float>>& firsts,
             std::string_view file = "m/model.safetensors") const {
    std::vector<NamedShape> tensors;
    tensors.reserve(firsts.size());
    for (const auto& [name, first] : firsts) tensors.push_back({name, {2, 2}});
    ASSERT_OK_AND_ASSIGN(auto writer, SafetensorsWriter::Create(folder_.Path(file), tensors));
    for (const auto& [name, first] : firsts) ASSERT_OK(writer.Append(From(first)));
    ASSERT_OK(writer.Commit());
  }

  absl::StatusOr<ModelFolder> Open(std::string_view name = "m") const {
    return ModelFolder::Open(folder_.Path(name));
  }

  static std::vector<float> SecondColumn(const absl::StatusOr<ModelFolder>& model,
                                         std::string_view name) {
    std::vector<float> values(2);
    EXPECT_OK(model.ok() ? model->ReadTensor(name, {{0, 1}, {2, 1}}, values) : model.status());
    return values;
  }

  absl::Status Write(const ModelFolder& source, std::string_view name,
                     const absl::StatusOr<std::vector<float>>& values) const {
    const std::vector<NamedShape> tensors = {{kEmbedding, {2, 2}}};
    return WriteModelFolder(*ExportedFiles(source), {folder_.Path(name)}, tensors,
                            [&](const NamedShape&, int64_t) { return values; });
  }

  std::vector<std::string> List(std::string_view name) const {
    return *ListFolder(folder_.Path(name));
  }

  ScratchFolder folder_;
};

TEST_F(Folder, MayHoldJustAConfig) {
  folder_.Write("m/training_args.bin", "x");
  ASSERT_OK_AND_ASSIGN(const ModelFolder model, Open());
  EXPECT_FALSE(model.has_weights() || model.has_tokenizer());
  EXPECT_THAT(model.CheckTensor(kEmbedding, {2, 2}), FailsWith("has no weights"));
  folder_.Write("m/vocab.json", "{}");
  EXPECT_TRUE(Open()->has_tokenizer());
}

TEST_F(Folder, FindsTensorsByTheirFullNames) {
  Store({{"wte.weight", 0}, {"h.0.attn.bias", 0}, {"wpe.weight", 10}});
  ASSERT_OK_AND_ASSIGN(const ModelFolder model, Open());
  EXPECT_THAT(SecondColumn(model, "transformer.wpe.weight"), ElementsAre(11, 13));
  EXPECT_THAT(SecondColumn(model, "lm_head.weight"), ElementsAre(1, 3));
  EXPECT_OK(model.CheckTensor(kEmbedding, {2, 2}));
  EXPECT_THAT(model.CheckTensor(kEmbedding, {4}),
              FailsWith("has shape [2,2], but config.json calls for [4]"));
  EXPECT_THAT(model.CheckTensor("transformer.ln_f.bias", {2}),
              FailsWith("model.safetensors: has no tensor transformer.ln_f.bias"));
}

TEST_F(Folder, TiedTensorsStandForEachOtherAndMustAgree) {
  Store({{"lm_head.weight", 5}});
  EXPECT_THAT(SecondColumn(Open(), kEmbedding), ElementsAre(6, 8));
  Store({{"lm_head.weight", 5}, {kEmbedding, 5}});
  EXPECT_OK(Open());
  Store({{"lm_head.weight", 5}, {kEmbedding, 6}});
  EXPECT_THAT(Open(), FailsWith("lm_head.weight differs"));
}

TEST_F(Folder, NeverStartsAtRandomBesideWeights) {
  for (const std::string name : {"pytorch_model.bin", "model-00001-of-00002.safetensors", "m.gguf",
                                 "model.safetensors.part", "model.safetensors"}) {
    const std::string path = folder_.Write("m/" + name, "x");
    EXPECT_THAT(Open(), FailsWith(name + ": "));
    EXPECT_FALSE(ModelFolder::Open(folder_.Path("m"), /*ignore_weights=*/true)->has_weights());
    ASSERT_OK(RemovePath(path));
  }
}

TEST_F(Folder, RefusesWhatIsNoModel) {
  EXPECT_THAT(Open("gpt2"), FailsWith("gpt2: no such model folder"));
  EXPECT_THAT(Open("m/config.json"), FailsWith("is not a folder"));
  EXPECT_THAT(Open("."), FailsWith("config.json: cannot open"));
  folder_.Write("m/config.json", "{}");
  EXPECT_THAT(Open(), FailsWith("config.json: model_type is not set"));
  folder_.Write("m/config.json", "{\n\"n_embd\": ");
  EXPECT_THAT(Open(), FailsWith("config.json: line 2, column"));
}

TEST_F(Folder, IsWrittenWithWhatItCameWith) {
  folder_.Write("m/tokenizer.json", "{}");
  folder_.Write("m/additional_chat_templates/tools.jinja", "{{ x }}");
  folder_.Write("m/notes.txt", "");
  ASSERT_OK(Write(*Open(), "run/model/", From(20)));
  EXPECT_THAT(List("run"), ElementsAre("model"));
  EXPECT_THAT(List("run/model"),
              ElementsAre("additional_chat_templates", "config.json", "model.safetensors",
                          "tokenizer.json", "weft-export.json"));
  EXPECT_EQ(*ReadText(folder_.Path("run/model/additional_chat_templates/tools.jinja")), "{{ x }}");
  ASSERT_OK_AND_ASSIGN(const ModelFolder written, Open("run/model"));
  EXPECT_THAT(SecondColumn(written, kEmbedding), ElementsAre(21, 23));
  EXPECT_EQ(written.config_json().Dump(),
            R"({"model_type": "gpt2", "vocab_size": 2, "n_embd": 2, "n_head": 1, )"
            R"("torch_dtype": "float32", "note": [1.0], "dtype": "float32"})");
}

TEST_F(Folder, ReplacesItsSourceOnlyOnceComplete) {
  Store({{kEmbedding, 0}}, "m/model-00001-of-00001.safetensors");
  folder_.Write(
      "m/model.safetensors.index.json",
      R"({"weight_map": {"transformer.wte.weight": "model-00001-of-00001.safetensors"}})");
  folder_.Write("m/notes.txt", "");
  folder_.Write("m/tokenizer.json", "{}");
  ASSERT_OK_AND_ASSIGN(const ModelFolder source, Open());
  const std::vector<std::string> before = List("m");
  EXPECT_THAT(Write(source, "m", absl::InternalError("lost a rank")), FailsWith("lost a rank"));
  EXPECT_THAT(Write(source, "new", std::vector<float>(3)), FailsWith("got 6 values"));
  EXPECT_THAT(Write(source, "m/notes.txt", From(0)), FailsWith("is a file"));
  EXPECT_EQ(List("m"), before);
  EXPECT_THAT(List("."), ElementsAre("m"));

  ASSERT_OK(Write(source, "m", From(20)));
  EXPECT_THAT(List("m"), ElementsAre("config.json", "model.safetensors", "notes.txt",
                                     "tokenizer.json", "weft-export.json"));
  EXPECT_THAT(SecondColumn(Open(), kEmbedding), ElementsAre(21, 23));
}

TEST_F(Folder, MayHaveMoreShardsThanAProcessMayOpen) {
  Json::Object shards;
  for (int i = 0; i < 100; ++i) {
    const std::string name = absl::StrCat("w", i);
    Store({{name, static_cast<float>(i)}}, absl::StrCat("m/", name, ".safetensors"));
    shards.emplace_back(name, name + ".safetensors");
  }
  folder_.Write("m/model.safetensors.index.json",
                Json(Json::Object{{"weight_map", shards}}).Dump());
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit few = {64, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  EXPECT_THAT(SecondColumn(Open(), "w99"), ElementsAre(100, 102));
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);
}

}  // namespace
}  // namespace weft::trainer
