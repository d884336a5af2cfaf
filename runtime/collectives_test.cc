// Partitioned graphs on thread ranks, against the interpreter.
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "runtime/testing/collective_cases.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

absl::Status Check(const std::string& text, double tolerance = 1e-5) {
  WEFT_ASSIGN_OR_RETURN(const auto graph, ParseGraph(text));
  return CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 1, tolerance);
}

TEST(Collectives, MoveEvenUnevenAndEmptyShards) {
  for (const Movement& movement : Movements()) {
    for (const char* type : {"f32[6,6]", "f32[7,5]", "i32[2,1]", "f32[1,4]", "f32[0,3]"}) {
      for (const bool overlapped : {false, true}) {
        const std::string text = GraphOf(movement, type, overlapped);
        EXPECT_OK(Check(text)) << text;
      }
    }
  }
}

TEST(Collectives, MoveNarrowElements) {
  for (const Movement& movement : Movements()) {
    const std::string text = GraphOf(movement, "bf16[7,5]", true);
    EXPECT_OK(Check(text, 0x1p-7)) << text;  // A sum is rounded on each rank, and once more.
    if (movement.from.find('|') == std::string::npos)
      EXPECT_OK(Check(GraphOf(movement, "bool[7,5]", true)));
  }
}

TEST(Collectives, SeveralArePendingWhileSomeRanksSkipNodes) {
  EXPECT_OK(Check(absl::StrCat(kMeshes, R"(
      %x = input : f32[7,5]<b, a>
      %l = input : f32[5]<@left c>
      %first = all_gather %x : f32[7,5]<b, _>
      %only_left = exp %l : f32[5]<@left c>
      %rows = wait %first : f32[7,5]<b, _>
      %second = all_gather %x : f32[7,5]<_, a>
      %sent = transfer %only_left : f32[5]<@right _>
      %sums = reduce_sum %x (axes=[1]) : f32[7]<b | sum a>
      %third = all_reduce %sums : f32[7]<b>
      %totals = wait %third : f32[7]<b>
      %received = wait %sent : f32[5]<@right _>
      %only_right = sin %received : f32[5]<@right _>
      %columns = wait %second : f32[7,5]<_, a>
      output rows = %rows
      output totals = %totals
      output only_right = %only_right
      output columns = %columns)")));
}

TEST(Shards, KernelsKnowWhereTheyLie) {
  EXPECT_OK(Check(absl::StrCat(kMeshes, R"(
      %x = input : f32[5,4]<a, b>
      %key = input : i32[3]
      %ids = input : i32[5]<a>
      %table = input : f32[2,4]<b, _>
      %dy = input : f32[5,4]<a, _>
      %dropped = dropout %x, %key (dropout=0.5, stream=1) : f32[5,4]<a, b>
      %bits = random_bits %key (shape=[5,4], stream=2) : i32[5,4]<a, b>
      %count = iota (size=7) : i32[7]<b*a>
      %given = constant (values=[1,2,3,4,5,6,7,8], shape=[4,2]) : f32[4,2]<b, a>
      %rows = embedding %table, %ids : f32[5,4]<a, _ | sum b>
      %d_table = embedding_grad %dy, %ids (rows=2) : f32[2,4]<b, _ | sum a>
      %lse, %picked = softmax_stats %x, %ids : f32[5]<a | logsumexp b>, f32[5]<a | sum b>
      %summing = all_reduce %lse : f32[5]<a>
      %whole = wait %summing : f32[5]<a>
      %dx = softmax_stats_grad %x, %ids, %whole, %whole, %whole : f32[5,4]<a, b>
      %once = to_partial %dy : f32[5,4]<a, _ | max b>
      output dropped = %dropped
      output bits = %bits
      output count = %count
      output given = %given
      output rows = %rows
      output d_table = %d_table
      output picked = %picked
      output dx = %dx
      output once = %once)")));
}

TEST(Shards, MicrobatchesAreCutAndAssembled) {
  EXPECT_OK(Check(absl::StrCat(kMeshes, R"(
      %x = input : f32[4,3]
      %first = assemble %x : f32[4,3]<b*0/2, a>
      %second = assemble %x : f32[4,3]<b*1/2, a>
      %y = exp %first : f32[4,3]<b*0/2, a>
      %both = assemble %y, %second : f32[4,3]<b, a>
      %half = assemble %second : f32[4,3]<b, a>
      output both = %both
      output half = %half)")));
}

TEST(Shards, PartialAndDistantStateIsWrittenUpdatedAndGathered) {
  EXPECT_OK(Check(absl::StrCat(kMeshes, R"(
      %sum = state : f32[5]<b | sum a>
      %w = parameter : f32[3]<@right c>
      %twice = add %sum, %sum : f32[5]<b | sum a>
      %next = exp %w : f32[3]<@right c>
      update %sum = %twice
      update %w = %next)")));
}

TEST(Shards, APieceOfATensorCannotBeGathered) {
  ASSERT_OK_AND_ASSIGN(const auto graph,
                       ParseGraph("partitioned\n%x = input : f32[4]<0/2>\noutput x = %x"));
  EXPECT_THAT(OnAllRanks({graph.get()}, 1,
                         [](Executor& executor) { return ReadResults(executor, 0).status(); }),
              FailsWith("the ranks hold only a piece of f32[4]<0/2>"));
}

}  // namespace
}  // namespace weft::runtime
