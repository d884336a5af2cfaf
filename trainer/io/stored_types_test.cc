#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/io/safetensors.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

absl::StatusOr<std::vector<float>> AfterStoring(StoredType type, std::vector<float> values) {
  const ScratchFolder folder;
  const std::string path = folder.Path("w.safetensors");
  const std::vector<NamedShape> tensors = {{"w", {std::ssize(values)}, type}};
  WEFT_ASSIGN_OR_RETURN(SafetensorsWriter writer, SafetensorsWriter::Create(path, tensors));
  WEFT_RETURN_IF_ERROR(writer.Append(values));
  WEFT_RETURN_IF_ERROR(writer.Commit());
  WEFT_ASSIGN_OR_RETURN(const SafetensorsReader reader, SafetensorsReader::Open(path));
  EXPECT_EQ(reader.TypeOf("w"), type);
  WEFT_RETURN_IF_ERROR(reader.Read("w", Window::Whole(tensors[0].shape), values));
  return values;
}

TEST(StoredTypes, RoundToTheNearestWithTiesToEven) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_THAT(
      AfterStoring(StoredType::kFloat16, {1 + 0x1p-11F, 1 + 0x3p-11F, -1 - 0x5p-13F, 65519,
                                          0x1p-25F, 0x3p-25F, 0x1p-14F - 0x1p-26F, -kInfinity})
          .value(),
      ::testing::ElementsAre(1, 1 + 0x1p-9F, -1 - 0x1p-10F, 65504, 0, 0x1p-23F, 0x1p-14F,
                             -kInfinity));
  EXPECT_THAT(AfterStoring(StoredType::kBfloat16, {1 + 0x1p-8F, 1 + 0x3p-8F, 0x1p100F}).value(),
              ::testing::ElementsAre(1, 1 + 0x1p-6F, 0x1p100F));
  EXPECT_TRUE(std::isnan(AfterStoring(StoredType::kFloat16, {NAN})->front()));
}

TEST(StoredTypes, Float16RefusesWhatItCannotHold) {
  EXPECT_THAT(AfterStoring(StoredType::kFloat16, {65520}), FailsWith("too large for float16"));
}

}  // namespace
}  // namespace weft::trainer
