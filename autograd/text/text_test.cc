#include "autograd/text/text.h"

#include <string>

#include "absl/strings/str_replace.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"

namespace weft::autograd {
namespace {

constexpr std::string_view kEverything = R"(mesh [dp=2, tp=4]
mesh @m0 [tp=2] ranks [5,1]
partitioned
%x = input : f32[7,4]<dp*1/2, tp(2,1)>  # shard [2,2]
%"a \"weight\"" = parameter : f32[4]<@m0 tp>  # shard [2]
%n = state : i32[]
%c = constant (values=[0.1,-inf,1e-300], shape=[3]) stage 1 microbatch 0 : f32[3]
%s = reduce_max %x (axes=[-1]) after %c : f32[7]<dp*1/2 | max tp(2,1)>  # shard [2]
%0 = all_reduce %s : f32[7]<dp*1/2>  # shard [2]
%1 = wait %0 : f32[7]<dp*1/2>  # shard [2]
%m = neg %n : i32[]
output "the result" = %1
update %n = %m
)";

TEST(Text, PrintsWhatItParsed) { EXPECT_EQ(ToText(*MustParse(kEverything)), kEverything); }

TEST(Text, ReadsAFileSavedOnWindows) {
  const std::string saved =
      "\xef\xbb\xbf" + absl::StrReplaceAll(kEverything, {{"\n", " \r\n\r\n"}});
  EXPECT_EQ(ToText(*MustParse(saved)), kEverything);
}

TEST(Text, EveryOpAndRandomModelsComeBackWithTheSameMeaning) {
  const auto check = [](const Graph& graph) {
    const std::string text = ToText(graph);
    ASSERT_OK_AND_ASSIGN(const auto parsed, ParseGraph(text));
    EXPECT_EQ(ToText(*parsed), text);
    const Literals inputs = RandomInputs(graph, 0);
    EXPECT_OK(CheckClose(*Interpret(graph, inputs), *Interpret(*parsed, inputs), 0)) << text;
  };
  for (const OpCase& op_case : OpCases()) check(*op_case.Build());
  for (int seed = 0; seed < 50; ++seed) {
    Dice dice(seed);
    const auto graph = RandomModel(dice, RandomMesh(dice));
    MarkAtRandom(dice, *graph, 3, {.unknown_axes = true, .partial = true, .sub_meshes = true});
    check(*graph);
  }
}

TEST(Text, ErrorsNameTheLineAndTheCause) {
  const auto third_line = [](const std::string& line) {
    return ParseGraph("mesh [tp=2]\n%x = input : f32[2,3]\n" + line);
  };
  EXPECT_THAT(third_line("%y = tan %x"), FailsWith("line 3: there is no op named tan"));
  EXPECT_THAT(third_line("%y = exp %z"), FailsWith("line 3: exp: %z is not defined"));
  EXPECT_THAT(third_line("%x = exp %x"), FailsWith("line 3: %x is defined twice"));
  EXPECT_THAT(third_line("%y = exp %x : f32[3]"),
              FailsWith("line 3: exp gives f32[2,3], not f32[3]"));
  EXPECT_THAT(third_line("%y = matmul %x, %x"), FailsWith("line 3: matmul(f32[2,3], f32[2,3])"));
  EXPECT_THAT(third_line("%y = softmax %x"), FailsWith("axis is required"));
  EXPECT_THAT(third_line("%y = softmax %x (axis=1.5)"),
              FailsWith("expected an integer, but found \"1.5\""));
  EXPECT_THAT(third_line("%y = exp %x : f32[2,3]<tp, tp>"),
              FailsWith("line 3: exp: layout <tp, tp> on mesh [tp=2] uses mesh axis tp twice"));
  EXPECT_THAT(third_line("%y = exp %x : f32[2,3]<dp, _>"),
              FailsWith("line 3: exp: mesh [tp=2] has no axis named dp"));
  EXPECT_THAT(third_line("%y = all_gather %x"),
              FailsWith("line 3: all_gather(f32[2,3]): a collective needs"));
  EXPECT_THAT(third_line("output \"y = %x"), FailsWith("line 3: a string does not end"));
  EXPECT_THAT(ParseGraph("mesh [tp=2]\nmesh @far [tp=2] ranks [1,2]"),
              FailsWith("line 2: mesh @far has ranks outside"));
  EXPECT_THAT(third_line("%y = iota (size=2) : i32[2]<_ | logsumexp tp>"),
              FailsWith("needs a floating-point value"));
  EXPECT_THAT(third_line("update %x = %x"), FailsWith("only a parameter or state can be updated"));
}

TEST(Text, RefusesDeepNesting) {
  std::string text;
  for (int i = 0; i < 10'000; ++i) text += "%x = input : f32[]\n%y = while %x (max_trips=1) {\n";
  EXPECT_THAT(ParseGraph(text), FailsWith("regions nest more than 32 deep"));
}

TEST(Text, RefusesHugeMeshesAndLayouts) {
  const auto repeated = [](const std::string& start, std::string_view part) {
    std::string text = start;
    for (int i = 0; i < 100'000; ++i) text += part;
    return ParseGraph(text);
  };
  EXPECT_THAT(repeated("mesh [", "a=1, "), FailsWith("line 1: a mesh has more than 32 axes"));
  EXPECT_THAT(repeated("%x = input : f32[1]<", "_, "), FailsWith("a layout has more than 32 axes"));
  EXPECT_THAT(repeated("%x = input : f32[1]<", "0/1*"), FailsWith("more than 64 cuts"));
  EXPECT_THAT(ParseGraph("mesh [a=65536, b=65536]"), FailsWith("more than 1048576 ranks"));
}

TEST(Text, DamagedTextParsesOrIsBadInput) {
  Dice dice(0);
  for (int draw = 0; draw < NumDraws(3000); ++draw) {
    std::string text = dice.OneIn(4) ? std::string(kEverything) : dice.Pick(OpCases()).text;
    const std::string other =
        dice.Pick(OpCases()).text + " -9223372036854775807 4611686018427387904 ";
    text.replace(
        dice.Roll(0, std::ssize(text) - 1), dice.Roll(0, 2),
        other.substr(dice.Roll(0, std::ssize(other) - 1), dice.Pick(std::array{0, 1, 1, 2, 20})));
    const absl::Status status = ParseGraph(text).status();
    EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status << text;
  }
}

}  // namespace
}  // namespace weft::autograd
