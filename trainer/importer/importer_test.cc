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

std::string RefusalOf(std::string_view name) {
  return std::string(TorchProgram::Open(Recorded(name)).status().message());
}

Literal LiteralOf(const TensorType& type, const Json::Array& values) {
  Literal literal(Window::Whole(type.shape));
  EXPECT_EQ(literal.size(), values.size());
  for (int64_t i = 0; i < literal.size(); ++i) literal[i] = values.at(i).number().value_or(NAN);
  return literal;
}

// Takes one step of SGD in the interpreter, and holds it to what record_programs.py saw in PyTorch.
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

TEST(Importer, KeepsDetachAndNoGradThroughDecomposition) {
  ExpectPyTorchsStep(Recorded("teacher_decomposed"));
}

TEST(Importer, KnowsWhichOpsReturnTheirOperand) { ExpectPyTorchsStep(Recorded("returns_itself")); }

TEST(Importer, RefusesWhatLostItsGradientInTheExport) {
  const auto in_function = [](std::string_view op) {
    return HasSubstr(absl::StrCat(op, " in a torch.autograd.Function"));
  };
  EXPECT_THAT(RefusalOf("functions"), AllOf(in_function("view_as"), in_function("round"),
                                            Not(HasSubstr("sin")), Not(HasSubstr("floor"))));
  EXPECT_THAT(RefusalOf("functions_strict"), AllOf(in_function("sin"), Not(HasSubstr("floor"))));
  EXPECT_THAT(RefusalOf("functions_decomposed"), HasSubstr("clamp in place under no_grad"));
  EXPECT_THAT(RefusalOf("reentrant"), HasSubstr("use_reentrant=False"));
}

TEST(Importer, FindsTiesInAProgramWithoutValues) {
  ASSERT_OK_AND_ASSIGN(const TorchProgram program, TorchProgram::Open(Recorded("lookups_meta")));
  ASSERT_EQ(program.weights().size(), 3);
  EXPECT_EQ(program.weights()[1].name, "large.weight");
  EXPECT_THAT(program.weights()[1].tied_names, ElementsAre("head.weight"));
}

TEST(Importer, RefusesWeightsThatItCouldNotKeep) {
  EXPECT_THAT(RefusalOf("weights_overlapping"),
              HasSubstr("first.weight and second.weight share memory"));
  ASSERT_OK_AND_ASSIGN(const TorchProgram program,
                       TorchProgram::Open(Recorded("weights_large_integer")));
  std::vector<float> value(1);
  EXPECT_THAT(program.engine_options().initializer(*program.graph().FindInput("calls"),
                                                   Window::Whole({}), value),
              FailsWith("calls: has an integer of 2^24 or more"));
}

using Integers = std::vector<int32_t>;

absl::Status CheckLookups(std::string_view name, const Integers& ids, const Integers& labels) {
  return TorchProgram::Open(Recorded(name))->CheckBatch({{"ids", ids}, {"labels", labels}});
}

TEST(Importer, RefusesIndicesOutOfRange) {
  const Integers zeros(4);
  EXPECT_OK(CheckLookups("lookups", {2, 7, 0, -1}, {8, 255, -100, 0}));
  EXPECT_THAT(CheckLookups("lookups", {0, 0, 3, 0}, zeros),
              FailsWith("in small has the index 3, made from ids, which is not from 0 to 2"));
  EXPECT_THAT(CheckLookups("lookups", {0, -2, 0, 0}, zeros), FailsWith("large has the index -1"));
  EXPECT_THAT(CheckLookups("lookups", zeros, {0, 0, 0, 9}), FailsWith("index 9, made from labels"));
  EXPECT_THAT(CheckLookups("lookups", zeros, {-1, 0, 0, 0}), FailsWith("index -1"));
  EXPECT_THAT(CheckLookups("lookups", {0, 8, 0, 0}, zeros), FailsWith("the result 2400000000"));
  EXPECT_THAT(RefusalOf("lookups_too_long"), HasSubstr("in positions has the index 1,"));
}

TEST(Importer, RefusesDataThatOneTensorStoodForInTheExport) {
  const Integers ids = {0, 1, 2, 3};
  const Integers labels = {-100, 1, 2, 3};
  EXPECT_OK(CheckLookups("lookups_one_tensor", ids, ids));
  EXPECT_THAT(CheckLookups("lookups_one_tensor", ids, labels),
              FailsWith("one tensor as both ids and labels"));
  EXPECT_OK(TorchProgram::Open(Recorded("lookups_unread"))
                ->CheckBatch({{"ids", ids}, {"mask", ids}, {"labels", labels}}));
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
  EXPECT_THAT(RefusalOf("refused") + "\n",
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
