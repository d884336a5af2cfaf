#include <string>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "sharding/testing/case.h"
#include "sharding/testing/judge.h"

namespace weft::sharding {
namespace {

using ::testing::HasSubstr;

Verdict JudgeProduct(std::string_view left, std::string_view right, std::string_view expectation) {
  const std::string json = absl::StrCat(
      R"([{"op": "matmul", "attrs": {"trans_y": true}, "mesh": [3, 2], "inputs": [)",
      R"({"shape": [700, 1, 50, 9], "dims_mapping": )", left,
      R"(}, {"shape": [5, 20, 9], "dims_mapping": )", right, "}], ", expectation, "}]");
  return Judge(ParseRuleCases(json).value().at(0));
}

TEST(RuleCases, Agree) {
  EXPECT_EQ(JudgeProduct("[0, -1, -1, 1]", "[-1, -1, -1]",
                         R"("expect_inputs": [[0, -1, -1, 1], [-1, -1, 1]],
      "expect_outputs": [{"dims_mapping": [0, -1, -1, -1], "partial": [1]}])")
                .kind,
            Verdict::kAgrees);
}

TEST(RuleCases, ADifferenceIsPrintedAndChecked) {
  const Verdict verdict = JudgeProduct("[0, -1, -1, -1]", "[-1, 0, -1]",
                                       R"("expect_inputs": [[-1, -1, -1, -1], null])");
  EXPECT_EQ(verdict.kind, Verdict::kDiffersButRight);
  EXPECT_THAT(verdict.detail, HasSubstr("input 0 is [0,-1,-1,-1], not [-1,-1,-1,-1]"));
  EXPECT_EQ(JudgeProduct("[-1, -1, -1, 0]", "[-1, -1, 1]", R"("expect_error": "two splits")").kind,
            Verdict::kDiffersButRight);
}

TEST(RuleCases, WhatHasNoMeaningFailsUnlessAnErrorIsExpected) {
  EXPECT_EQ(JudgeProduct("[0, -1, 0, -1]", "null", R"("expect_error": "twice")").kind,
            Verdict::kAgrees);
  EXPECT_THAT(JudgeProduct("[0, -1, 0, -1]", "null", R"("expect_inputs": null)").detail,
              HasSubstr("twice"));
  const RuleCase unknown = {.op = "conv", .mesh = {2}, .inputs = {{{4}}}, .expected_error = "any"};
  EXPECT_EQ(Judge(unknown).kind, Verdict::kFails);
}

TEST(RuleCases, ListsKeepALayoutForEachPosition) {
  RuleCase lists = {.op = "_foreach_add",
                    .mesh = {2},
                    .inputs = {{{4}, Shape{0}},
                               {{2, 6}, Shape{-1, 0}},
                               {{4}, Shape{-1}},
                               {{2, 6}, Shape{-1, -1}}},
                    .expected_inputs = {Shape{0}, Shape{-1, 0}, Shape{0}, Shape{-1, 0}},
                    .expected_outputs = {{.mapping = Shape{0}}, {.mapping = Shape{-1, 0}}}};
  EXPECT_EQ(Judge(lists).kind, Verdict::kAgrees);
  lists.expected_outputs.pop_back();
  EXPECT_EQ(Judge(lists).detail, "the op has 2 outputs");
}

TEST(RuleCases, AMalformedFileNamesTheCase) {
  EXPECT_THAT(ParseRuleCases(R"([{"op": "add", "mesh": [2], "inputs": []}, {"op": "add"}])"),
              FailsWith("case 2"));
  EXPECT_THAT(ParseRuleCases("[{"), FailsWith("line 1"));
}

}  // namespace
}  // namespace weft::sharding
