#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"
#include "trainer/io/json.h"
#include "trainer/train/watch/flops.h"
#include "trainer/train/watch/tensorboard.h"

namespace weft {
namespace {

TEST(Events, AreTheBytesThatTensorBoardWrites) {
  const std::pair<std::string_view, double> loss = {"loss", 2.5};
  EXPECT_EQ(
      absl::BytesToHexString(ScalarsEvent(absl::FromUnixSeconds(1'000'000), 300, {&loss, 1})),
      "1b000000000000001a0d9e13090000000080842e4110ac022a0d0a0b0a046c6f737315000020408a96adc3");
}

TEST(Flops, CountTheMatricesAndCausalAttention) {
  const ModelConfig gpt2 = ParseModelConfig(Json::Object{{"model_type", "gpt2"}}).value();
  const double matrices = (12 * 12 * 768 * 768) + (50257 * 768);
  EXPECT_EQ(TrainingFlopsPerToken(gpt2, 256), (6 * matrices) + (6 * 12 * 768 * 256));
  EXPECT_EQ(GpuPeakFlops("NVIDIA H100 PCIe", /*bfloat16=*/true), 756e12);
  EXPECT_EQ(GpuPeakFlops("NVIDIA RTX A1000", /*bfloat16=*/true), std::nullopt);
}

}  // namespace
}  // namespace weft
