// Plans on emulated GPUs, against the interpreter.
#include <latch>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "runtime/cpu/device.h"
#include "runtime/cuda/testing/emulator/hooks.h"
#include "runtime/testing/collective_cases.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

namespace emulator = cuda::emulator;

absl::Status Check(const std::string& text, uint64_t seed, double tolerance = 1e-5) {
  emulator::SetSeed(seed);
  WEFT_ASSIGN_OR_RETURN(const auto graph, ParseGraph(text));
  return CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), *FindGpuBackend(), tolerance);
}

// The gather runs beside compute.
constexpr char kOverlapped[] = R"(
    mesh [a=2]
    partitioned
    %x = input : f32[6]<a>
    %before = exp %x : f32[6]<a>
    %moving = all_gather %before : f32[6]<_>
    %beside = sin %x : f32[6]<a>
    %whole = wait %moving : f32[6]<_>
    %after = sin %whole : f32[6]<_>
    output beside = %beside
    output after = %after)";

TEST(GpuKernels, CoverWhatTheCpuRuns) {
  std::set<const OpDef*> seen;
  const auto check = [](const Node& node) {
    EXPECT_TRUE(!HasCpuKernel(node) || FindGpuBackend()->HasKernel(node)) << node.op().name;
  };
  for (const autograd::OpCase& op_case : autograd::OpCases()) {
    const auto graph = op_case.Build();
    for (const Node& node : graph->nodes()) {
      seen.insert(&node.op());
      check(node);
    }
  }
  for (const OpDef* op : AllOps()) {
    if (!seen.contains(op)) check(Node(op));
  }
}

TEST(GpuCollectives, MoveEvenUnevenAndEmptyShards) {
  uint64_t seed = 0;
  for (const Movement& movement : Movements()) {
    for (const char* type : {"f32[6,6]", "f32[7,5]", "i32[2,1]", "f32[1,4]", "f32[0,3]"}) {
      for (const bool overlapped : {false, true, true, true}) {
        const std::string text = GraphOf(movement, type, overlapped);
        ASSERT_OK(Check(text, ++seed)) << text << "seed " << seed;
      }
    }
  }
}

TEST(GpuCollectives, StartOnlyOnceTheDeviceHasFinishedSettingUp) {
  emulator::ResetHooks();
  ASSERT_OK_AND_ASSIGN(const auto graph, ParseGraph(kOverlapped));
  EXPECT_OK(OnAllRanks({graph.get()}, *FindGpuBackend(), [](Executor& executor) {
    EXPECT_EQ(emulator::DeviceSynchronizations(executor.plan().rank), 1);
    return absl::OkStatus();
  }));
}

TEST(GpuCollectives, MoveNarrowElements) {
  for (const Movement& movement : Movements()) {
    const std::string text = GraphOf(movement, "bf16[7,5]", true);
    EXPECT_OK(Check(text, 1, 6 * 0x1p-8)) << text;  // NCCL rounds after each of six ranks' terms.
    if (movement.from.find('|') == std::string::npos)
      EXPECT_OK(Check(GraphOf(movement, "bool[7,5]", true), 2));
  }
}

TEST(GpuCollectives, ReduceWhatNcclLacks) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    EXPECT_OK(Check(absl::StrCat(kMeshes, R"(
        %x = input : f32[5,4]<_, b>
        %ids = input : i32[5]
        %flags = input : bool[5]
        %lse, %picked = softmax_stats %x, %ids : f32[5]<_ | logsumexp b>, f32[5]<_ | sum b>
        %any = to_partial %flags : bool[5]<_ | sum a*b>
        %all = to_partial %flags : bool[5]<_ | min a*b>
        %first = all_reduce %lse : f32[5]<_>
        %second = reduce_scatter %lse : f32[5]<b>
        %third = all_reduce %any : bool[5]<_>
        %fourth = reduce_scatter %all : bool[5]<a*b>
        %p = wait %first : f32[5]<_>
        %q = wait %second : f32[5]<b>
        %r = wait %third : bool[5]<_>
        %s = wait %fourth : bool[5]<a*b>
        output p = %p
        output q = %q
        output r = %r
        output s = %s)"),
                    seed));
  }
}

TEST(GpuCollectives, BucketsAndSendsArePendingTogether) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    EXPECT_OK(Check(absl::StrCat(kMeshes, R"(
        %x = input : f32[6,7,5]<b, _, _>
        %y = input : f32[3,2]<b, _>
        %l = input : f32[5]<@left c>
        %u = reduce_sum %x (axes=[0]) : f32[7,5]<_, _ | sum b>
        %v = reduce_sum %y (axes=[0]) : f32[2]<_ | sum b>
        %su, %sv = reduce_scatter %u, %v : f32[7,5]<_, b>, f32[2]<b>
        %sent = send %l : f32[5]<@right c>
        %au, %av = all_reduce %u, %v : f32[7,5]<_, _>, f32[2]<_>
        %pu = wait %su : f32[7,5]<_, b>
        %pv = wait %sv : f32[2]<b>
        %gu, %gv = all_gather %pu, %pv : f32[7,5]<_, _>, f32[2]<_>
        %o1 = wait %sent : f32[5]<@right c>
        %o2 = wait %au : f32[7,5]<_, _>
        %o3 = wait %av : f32[2]<_>
        %o4 = wait %gu : f32[7,5]<_, _>
        %o5 = wait %gv : f32[2]<_>
        output o1 = %o1
        output o2 = %o2
        output o3 = %o3
        output o4 = %o4
        output o5 = %o5)"),
                    seed));
  }
}

TEST(GpuExecutor, NeedsEachPlannedWait) {
  const auto fails = [](int64_t dropped, int seeds) {
    for (int seed = 0; seed < seeds; ++seed) {
      emulator::ResetHooks();
      if (dropped >= 0) emulator::DropEventWait(dropped, /*device=*/0);
      if (!Check(kOverlapped, seed).ok()) return true;
    }
    return false;
  };
  ASSERT_FALSE(fails(/*dropped=*/-1, /*seeds=*/50));
  // The last capture ends with the gather's wait, compute's wait for it, and the streams' join.
  const int64_t waits = emulator::EventWaits(/*device=*/0);
  // The ranks' threads race too, so a seed does not settle whether an order shows the fault.
  EXPECT_TRUE(fails(waits - 3, /*seeds=*/1000));
  EXPECT_TRUE(fails(waits - 2, /*seeds=*/1000));
  emulator::ResetHooks();
}

TEST(GpuExecutor, TimedRunsAndReplaysAgree) {
  ASSERT_OK_AND_ASSIGN(const auto graph, ParseGraph(kOverlapped));
  EXPECT_OK(OnAllRanks({graph.get()}, *FindGpuBackend(), [&](Executor& executor) -> absl::Status {
    uint64_t seed = 0;
    for (const bool timed : {false, true, true, false}) {
      // The last write counts, even when both pinned slots are in use.
      for (int write = 0; write < 3; ++write)
        WEFT_RETURN_IF_ERROR(WriteInputs(executor, 0, RandomInputs(*graph, ++seed)));
      executor.set_profiling(timed);
      WEFT_RETURN_IF_ERROR(executor.Run(0));
      EXPECT_EQ(executor.stall_seconds() > 0, timed);
      WEFT_ASSIGN_OR_RETURN(const Evaluation actual, ReadResults(executor, 0));
      WEFT_RETURN_IF_ERROR(
          CheckClose(*Interpret(*graph, RandomInputs(*graph, seed)), actual, 1e-5));
    }
    for (const OpProfile& op : executor.Profile())
      EXPECT_EQ(op.calls, op.op == "sin" ? 4 : 2) << op.op;
    std::string order;
    for (const TimedSpan& span : executor.Timeline(0)) {
      absl::StrAppend(&order, span.stream, ":", span.node ? span.node->op().name : "wait", " ");
      EXPECT_LE(span.start, span.end);
    }
    EXPECT_EQ(order, "0:exp 1:all_gather 0:sin 0:wait 0:sin ");
    return absl::OkStatus();
  }));
}

TEST(GpuExecutor, StateStartsAsZerosAndIsReadInParts) {
  ASSERT_OK_AND_ASSIGN(const auto graph, ParseGraph(R"(
      mesh [a=2]
      partitioned
      %x = input : f32[4,2]<a, _>
      %total = state : f32[4,2]<a, _>
      %next = add %total, %x : f32[4,2]<a, _>
      update %total = %next)"));
  EXPECT_OK(OnAllRanks({graph.get()}, *FindGpuBackend(), [](Executor& executor) -> absl::Status {
    WEFT_RETURN_IF_ERROR(
        WriteInputs(executor, 0, {{"x", Literal({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8})}}));
    for (int run = 0; run < 3; ++run) WEFT_RETURN_IF_ERROR(executor.Run(0));
    WEFT_ASSIGN_OR_RETURN(const WholeTensor part,
                          executor.Gather(*executor.Persistent("total"), {{1, 1}, {2, 1}}));
    EXPECT_THAT(absl::Span(reinterpret_cast<const float*>(part.bytes.data()), 2),
                ::testing::ElementsAre(12, 18));
    return absl::OkStatus();
  }));
}

// Rank 5 starts its step only once all the others have given up theirs.
void RunWithoutOneRank(absl::Duration timeout, bool it_fails, const std::string& expected) {
  ASSERT_OK_AND_ASSIGN(const auto graph,
                       ParseGraph(GraphOf({"all_gather", "b*a, _", "_, _"}, "f32[6,6]", true)));
  std::latch given_up(5);
  const auto body = [&](Executor& executor) {
    const bool late = executor.plan().rank == 5;
    if (late && it_fails) executor.Run(/*program=*/7).IgnoreError();
    if (late) given_up.wait();
    for (int run = 0; run < 2; ++run) EXPECT_THAT(executor.Run(0), FailsWith(expected));
    if (!late) given_up.count_down();
    return absl::OkStatus();
  };
  EXPECT_OK(OnAllRanks({graph.get()}, *FindGpuBackend(), body, timeout));
}

TEST(GpuExecutor, AStalledRankTimesOutOnAllRanks) {
  RunWithoutOneRank(absl::Seconds(2), /*it_fails=*/false, "timed out after 2s in a step on GPU");
}

TEST(GpuExecutor, AFailureReachesEveryRank) {
  RunWithoutOneRank(absl::InfiniteDuration(), /*it_fails=*/true, "there is no program 7");
}

TEST(GpuExecutor, SaysWhatDoesNotFit) {
  ASSERT_OK_AND_ASSIGN(const auto graph, ParseGraph("%w = parameter : f32[200000,200000]"));
  const absl::Status status =
      OnAllRanks({graph.get()}, *FindGpuBackend(), [](Executor&) { return absl::OkStatus(); });
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(status, FailsWith("rank 0 needs 149.0 GiB"));
}

}  // namespace
}  // namespace weft::runtime
