#include "trainer/importer/importer.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/reference/interpreter.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/importer/archive/zip_archive.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Recorded(std::string_view name) {
  return absl::StrCat("trainer/importer/testdata/", name, ".pt2");
}

Literal LiteralOf(const TensorType& type, const Json::Array& values) {
  Literal literal(Window::Whole(type.shape));
  EXPECT_EQ(literal.size(), values.size());
  for (int64_t i = 0; i < literal.size(); ++i) literal[i] = values.at(i).number().value_or(NAN);
  return literal;
}

// Takes one step of SGD in the interpreter, and holds it to what record.py saw in PyTorch.
void ExpectPyTorchsStep(const std::string& path) {
  SCOPED_TRACE(path);
  Json expected;
  ASSERT_OK(ZipArchive::Open(path)->Read("model/extra/expected.json", ZipArchive::Checksum::kCheck,
                                         [&](std::string_view text) {
                                           expected = ParseJson(text).value();
                                           return absl::OkStatus();
                                         }));
  ASSERT_OK_AND_ASSIGN(const TorchProgram program, TorchProgram::Open(path));
  const std::unique_ptr<Graph> step = program.graph().Clone();
  ASSERT_OK(AddTrainingStep(
      *step, {.optimizer = Sgd{}, .frozen = program.engine_options().training->frozen}));
  Literals inputs;
  for (const Value* input : step->inputs()) {
    Json::Array values = ListField(FieldOf(expected, "arguments"), input->name());
    std::vector<float> stored(NumElements(input->shape()), 1);  // The rate and the step are 1.
    if (input->persistent() && !IsReservedName(input->name()))
      ASSERT_OK(
          program.engine_options().initializer(*input, Window::Whole(input->shape()), stored));
    if (values.empty()) values.assign(stored.begin(), stored.end());
    inputs[input->name()] = LiteralOf(input->type(), values);
  }
  ASSERT_OK_AND_ASSIGN(Evaluation result, Interpret(*step, inputs));
  EXPECT_OK(
      CheckClose(LiteralOf(F32({}), {FieldOf(expected, "loss")}), result.outputs.at("loss"), 1e-6));
  result.updates.merge(inputs);  // For the weights that do not change.
  size_t names = 0;
  for (const ProgramWeight& weight : program.weights()) {
    if (!weight.is_in_state_dict) continue;
    names += 1 + weight.tied_names.size();
    const TensorType& type = step->FindInput(weight.name)->type();
    EXPECT_OK(CheckClose(LiteralOf(type, ListField(FieldOf(expected, "state"), weight.name)),
                         result.updates.at(weight.name), 1e-6))
        << weight.name;
  }
  EXPECT_EQ(names, FieldOf(expected, "state").object()->size());
}

TEST(Importer, WritesReachEveryViewAndNoCopy) { ExpectPyTorchsStep(Recorded("aliasing")); }

TEST(Importer, KeepsTiesFrozenWeightsAndBuffers) {
  for (const char* name : {"weights", "weights_decomposed", "weights_dynamic"})
    ExpectPyTorchsStep(Recorded(name));
  ASSERT_OK_AND_ASSIGN(const TorchProgram program, TorchProgram::Open(Recorded("weights")));
  const auto tied = std::ranges::find(program.weights(), "first.weight", &ProgramWeight::name);
  ASSERT_NE(tied, program.weights().end());
  EXPECT_THAT(tied->tied_names, ElementsAre("second.weight"));
}

TEST(Importer, TakesTheOpsOnImages) {
  for (const char* name :
       {"convolutions", "convolutions_decomposed", "pooling", "pooling_decomposed", "resizing",
        "norms", "norms_decomposed", "network"})
    ExpectPyTorchsStep(Recorded(absl::StrCat("images_", name)));
}

TEST(Importer, ReadsAWindowOfAStridedWeight) {
  ASSERT_OK_AND_ASSIGN(const TorchProgram program, TorchProgram::Open(Recorded("weights")));
  const Value& weight = *program.graph().FindInput("strided");
  std::vector<float> whole(12), part(4);
  ASSERT_OK(program.engine_options().initializer(weight, Window::Whole(weight.shape()), whole));
  ASSERT_OK(program.engine_options().initializer(weight, {{2, 1}, {2, 2}}, part));
  EXPECT_THAT(part, ElementsAre(whole[7], whole[8], whole[10], whole[11]));
}

TEST(Importer, ListsAllThatItCannotTakeInOneMessage) {
  const std::string message(TorchProgram::Open(Recorded("refused")).status().message());
  EXPECT_THAT(message,
              AllOf(HasSubstr("aten.special_bessel_j0: in layers.0, layers.1\n"),
                    HasSubstr("aten.fft_fft: in layers.0, layers.1\n"),
                    HasSubstr("aten.masked_select, whose shape depends on the data: in layers.2"),
                    HasSubstr("as from .item(): in layers.2"), Not(HasSubstr("aten.exp"))));
}

TEST(Importer, RefusesADamagedArchive) {
  const ScratchFolder folder;
  const std::string whole(MappedFile::Open(Recorded("weights"))->bytes());
  folder.Write("cut.pt2", whole.substr(0, whole.size() / 2));
  EXPECT_THAT(TorchProgram::Open(folder.Path("cut.pt2")), FailsWith("cut.pt2: is cut off"));

  const auto first_values = [](const std::string& path, std::vector<float>& values) {
    const TorchProgram program = TorchProgram::Open(path).value();
    return program.engine_options().initializer(*program.graph().FindInput("first.bias"),
                                                Window::Whole({4}), values);
  };
  std::vector<float> values(4);
  ASSERT_OK(first_values(Recorded("weights"), values));
  std::string flipped = whole;
  flipped[flipped.find(BytesOf(values))] ^= 1;
  folder.Write("flipped.pt2", flipped);
  EXPECT_THAT(first_values(folder.Path("flipped.pt2"), values), FailsWith("checksum is wrong"));
}

}  // namespace
}  // namespace weft::trainer
