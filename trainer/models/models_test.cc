#include <cmath>
#include <string>
#include <vector>

#include "autograd/testing/status_matchers.h"
#include "trainer/engine/engine.h"
#include "trainer/models/decoder.h"
#include "trainer/models/flops.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/models/sampler.h"
#include "trainer/models/weights.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

TEST(Decoding, CachedStepsGiveTheLossOfTheWholeSequence) {
  // They go round a window's cache twice, and outgrow LongRoPE's short context.
  const std::vector<int32_t> tokens = {5, 30, 7, 33, 1, 9, 0, 21, 4, 17, 8};
  const std::vector<int32_t> targets = {30, 7, 33, 1, 9, 0, 21, 4, 17, 8, 2};
  const std::vector length = {static_cast<int32_t>(tokens.size())};
  for (const std::string name :
       {"gpt2_tied", "llama_masked", "qwen2_frozen", "qwen3_yarn", "gemma3_windows", "gemma2_caps",
        "mistral_window", "olmo2_norms", "phi3_longrope", "smollm3_unrotated", "qwen3_moe_mixed",
        "mixtral_window", "olmoe_clipped"}) {
    ASSERT_OK_AND_ASSIGN(const ModelFolder folder,
                         ModelFolder::Open("trainer/testing/oracle_cases/" + name + "/model"));
    ASSERT_OK_AND_ASSIGN(const LanguageModel whole,
                         BuildTrainingModel(folder.config(), 1, length[0]));
    ASSERT_OK_AND_ASSIGN(const LanguageModel cached, BuildDecodingModel(folder.config(), 13));
    ASSERT_OK_AND_ASSIGN(const Initializer weights, WeightInitializer(whole, folder, 0));
    ASSERT_OK_AND_ASSIGN(const auto trainer,
                         Engine::Create(*whole.graph, {.initializer = weights}));
    ASSERT_OK_AND_ASSIGN(const auto decoder,
                         Engine::Create(*cached.graph, {.training = std::nullopt,
                                                        .initializer = weights,
                                                        .step_outputs = {"logits"}}));
    double loss = 0;
    for (int32_t i = 0; i < length[0]; ++i) {
      const std::vector token = {tokens[i]};
      const std::vector position = {i};
      const std::vector<float> logits =
          decoder->Step({{"tokens", token}, {"position", position}, {"length", length}})
              ->outputs.at("logits")
              .floats;
      double total = 0;
      for (const float logit : logits) total += std::exp(logit);
      loss += (std::log(total) - logits[targets[i]]) / length[0];
    }
    Batch batch = {{"tokens", tokens}, {"targets", targets}};
    if (whole.balance_weight) batch.emplace(LanguageModel::kSequenceLengths, length);
    EXPECT_NEAR(loss, trainer->Evaluate(batch)->at("loss").floats[0], 1e-5) << name;
  }
}

TEST(TrainingFlops, CountOnlyTheExpertsThatATokenPicks) {
  const auto flops = [](std::string_view fields) {
    const Json json =
        ParseJson(absl::StrCat(R"({"hidden_size": 64, "num_hidden_layers": 1, )", fields, "}"))
            .value();
    return TrainingFlops(*BuildTrainingModel(ParseModelConfig(json).value(), 2, 8)->graph, {});
  };
  const double router = 6.0 * 16 * 64 * 8;
  EXPECT_DOUBLE_EQ(flops(R"("model_type": "mixtral", "intermediate_size": 10)"),
                   flops(R"("model_type": "mistral", "intermediate_size": 20)") + router);
}

TEST(RandomWeights, FollowTheConfig) {
  const ScratchFolder scratch;
  scratch.Write(
      "config.json",
      R"({"model_type": "gpt2", "vocab_size": 50, "n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 8})");
  ASSERT_OK_AND_ASSIGN(const ModelFolder folder, ModelFolder::Open(scratch.path()));
  ASSERT_OK_AND_ASSIGN(const LanguageModel model, BuildTrainingModel(folder.config(), 1, 2));
  ASSERT_OK_AND_ASSIGN(
      const auto engine,
      Engine::Create(*model.graph, {.initializer = *WeightInitializer(model, folder, 1)}));
  const auto root_mean_square = [&](const std::string& name) {
    const std::vector<float> values = engine->Read("transformer.h.0." + name).value().floats;
    double squares = 0;
    for (const float x : values) squares += x * x;
    return std::sqrt(squares / static_cast<double>(values.size()));
  };
  EXPECT_NEAR(root_mean_square("mlp.c_fc.weight"), 0.02, 5e-4);
  EXPECT_NEAR(root_mean_square("mlp.c_proj.weight"), 0.01, 5e-4);
  EXPECT_EQ(root_mean_square("ln_1.weight"), 1);
  EXPECT_EQ(root_mean_square("ln_1.bias"), 0);
}

TEST(PickToken, HonoursTemperatureTopKAndTopP) {
  const std::vector<float> logits = {0, std::log(6.0F), std::log(3.0F)};
  EXPECT_EQ(*PickToken(logits, {.temperature = 0}, 0.99), 1);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1}, 0.59), 1);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1}, 0.61), 2);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1}, 0.91), 0);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1, .top_k = 2}, 0.99), 2);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1, .top_p = 0.59}, 0.99), 1);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1, .top_p = 0.61}, 0.65), 1);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1, .top_p = 0.61}, 0.99), 2);
  EXPECT_EQ(*PickToken(logits, {.temperature = 1, .top_k = 2, .top_p = 0.65}, 0.99), 1);
  EXPECT_EQ(*PickToken(logits, {.temperature = 0.5}, 0.77), 1);
  EXPECT_THAT(PickToken(std::vector<float>{1, NAN}, {}, 0), FailsWith("not finite"));
}

}  // namespace
}  // namespace weft::trainer
