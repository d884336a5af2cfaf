#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"
#include "trainer/io/json.h"
#include "trainer/models/decoder.h"
#include "trainer/models/flops.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/train/watch/tensorboard.h"

namespace weft::trainer {
namespace {

TEST(Events, AreTheBytesThatTensorBoardWrites) {
  const std::pair<std::string_view, double> loss = {"loss", 2.5};
  EXPECT_EQ(
      absl::BytesToHexString(ScalarsEvent(absl::FromUnixSeconds(1'000'000), 300, {&loss, 1})),
      "1b000000000000001a0d9e13090000000080842e4110ac022a0d0a0b0a046c6f737315000020408a96adc3");
}

constexpr int64_t kSeqLen = 256;

double FlopsPerToken(std::string_view config, const ParameterFilter& frozen = nullptr) {
  const LanguageModel model =
      BuildTrainingModel(ParseModelConfig(ParseJson(config).value()).value(), 1, kSeqLen).value();
  return TrainingFlops(*model.graph, frozen) / kSeqLen;
}

TEST(Flops, CountTheMatricesAndCausalAttention) {
  const double matrices = (12 * 12 * 768 * 768) + (50257 * 768);
  EXPECT_EQ(FlopsPerToken(R"({"model_type": "gpt2"})"), (6 * matrices) + (6 * 12 * 768 * kSeqLen));
}

// Its four heads of 64 are four times as wide as the model.
constexpr std::string_view kWideHeads = R"({"model_type": "llama", "vocab_size": 100,
    "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4,
    "head_dim": 64, "tie_word_embeddings": false})";
constexpr double kLayerWeights = (4 * 64 * 256) + (3 * 64 * 128);
constexpr double kHeadWeights = 100 * 64;
constexpr double kForwardAttention = 2 * 256 * kSeqLen;

TEST(Flops, CountAttentionAtTheWidthOfItsHeads) {
  EXPECT_EQ(FlopsPerToken(kWideHeads), 6 * (kLayerWeights + kHeadWeights) + 3 * kForwardAttention);
}

TEST(Flops, LeaveOutGradientsThatNoTrainedWeightNeeds) {
  const auto training_only = [](std::string_view name) {
    return [name](const Value& weight) { return weight.name() != name; };
  };
  EXPECT_EQ(FlopsPerToken(kWideHeads, training_only("lm_head.weight")),
            2 * kLayerWeights + 4 * kHeadWeights + kForwardAttention);
  EXPECT_EQ(FlopsPerToken(kWideHeads, training_only("model.embed_tokens.weight")),
            4 * (kLayerWeights + kHeadWeights) + 3 * kForwardAttention);
}

TEST(Flops, PeaksAreKnownByName) {
  EXPECT_EQ(GpuPeakFlops("NVIDIA H100 PCIe", DType::kBF16), 756e12);
  EXPECT_EQ(GpuPeakFlops("NVIDIA H100 80GB HBM3 MIG 1g.10gb", DType::kBF16), std::nullopt);
  EXPECT_EQ(GpuPeakFlops("NVIDIA RTX A1000", DType::kBF16), std::nullopt);
}

}  // namespace
}  // namespace weft::trainer
