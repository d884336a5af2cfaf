#include "runtime/executor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>
#include <string>
#include <thread>

#include "absl/time/time.h"
#include "autograd/passes/decompose.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/op_graphs.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "runtime/comm/threads.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu_backend.h"
#include "runtime/plan/planner.h"
#include "runtime/testing/thread_ranks.h"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

// Sanitizers bring their own allocator, which has a hook instead.
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void __sanitizer_malloc_hook(const volatile void* /*pointer*/, size_t /*bytes*/) {
  ++allocations;
}
#else
void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace weft::runtime {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::unique_ptr<Graph> Parse(std::string_view text) { return ParseGraph(text).value(); }

constexpr std::string_view kDataParallelStep = R"(
    mesh [dp=2]
    partitioned
    %x = input : f32[6,8]<dp, _>
    %w = parameter : f32[8,8]
    %y = matmul %x, %w : f32[6,8]<dp, _>
    %partial = matmul %x, %y (transpose_a=true) : f32[8,8]<_, _ | sum dp>
    %summing = all_reduce %partial : f32[8,8]<_, _>
    %moving = all_to_all %y : f32[6,8]<_, dp>
    %columns = wait %moving : f32[6,8]<_, dp>
    %gradient = wait %summing : f32[8,8]<_, _>
    %next = sub %w, %gradient
    update %w = %next
    output columns = %columns)";

// Counts the allocations of all threads while every rank runs the graph, for the first time too.
int64_t AllocationsInRuns(const Graph& graph, int threads) {
  std::atomic<int64_t> counted = 0;
  EXPECT_OK(OnAllRanks({&graph}, threads, [&](Executor& executor) -> absl::Status {
    WEFT_RETURN_IF_ERROR(WriteInputs(executor, 0, RandomInputs(graph, 1)));
    WEFT_RETURN_IF_ERROR(executor.Barrier());
    const int64_t before = allocations;
    for (const bool profiling : {false, true}) {
      executor.set_profiling(profiling);
      WEFT_RETURN_IF_ERROR(executor.Run(0));
    }
    counted += allocations - before;
    return executor.Barrier();
  }));
  return counted;
}

TEST(Executor, RunsAllocateNothing) {
  const int64_t before = allocations;
  EXPECT_EQ(AllocationsInRuns(*Parse(kDataParallelStep), 2), 0);
  EXPECT_GT(allocations, before) << "allocations are not being counted";
  for (const autograd::OpCase& op_case : autograd::OpCases()) {
    if (op_case.name.starts_with("convolution")) continue;  // oneDNN allocates its arguments.
    const auto graph = op_case.Build();
    ASSERT_OK(DecomposePass(HasCpuKernel).run(*graph));
    EXPECT_EQ(AllocationsInRuns(*graph, 2), 0) << op_case.name;
    if (const auto narrow = autograd::BFloat16Graph(op_case, HasCpuKernel))
      EXPECT_EQ(AllocationsInRuns(*narrow, 2), 0) << op_case.name << " in bf16";
  }
  // Large enough to be packed in blocks and shared among threads.
  for (const std::string dtype : {"f32", "bf16"}) {
    const auto product =
        Parse(absl::StrCat("%a = input : ", dtype, "[300,300]\n%y = matmul %a, %a\noutput y = %y"));
    EXPECT_EQ(AllocationsInRuns(*product, 2), 0) << dtype;
  }
}

TEST(Executor, ProgramsShareStateThatStartsAsZeros) {
  const auto add = Parse(R"(
      %x = input : f32[2]
      %total = state : f32[2]
      %next = add %x, %total
      update %total = %next)");
  const auto read = Parse(R"(
      %x = input : f32[2]
      %total = state : f32[2]
      %y = mul %total, %x
      output y = %y)");
  EXPECT_OK(OnAllRanks({add.get(), read.get()}, 1, [](Executor& executor) -> absl::Status {
    WEFT_RETURN_IF_ERROR(WriteInputs(executor, 0, {{"x", Literal({2}, {1, 2})}}));
    WEFT_RETURN_IF_ERROR(WriteInputs(executor, 1, {{"x", Literal({2}, {10, 100})}}));
    for (const int program : {0, 1, 0, 0, 1}) WEFT_RETURN_IF_ERROR(executor.Run(program));
    WEFT_ASSIGN_OR_RETURN(Evaluation results, ReadResults(executor, 1));
    EXPECT_THAT(results.outputs["y"].data, ElementsAre(30, 600));
    return absl::OkStatus();
  }));
}

TEST(Executor, UpdatesSeeOnlyOldValues) {
  const auto graph = Parse(R"(
      %a = state : f32[3]
      %b = state : f32[3]
      %c = state : f32[3]
      %d = state : f32[3]
      %e = state : f32[3]
      %f = state : f32[3]
      %next = exp %d
      %late = add %d, %e
      update %a = %b
      update %b = %c
      update %c = %a
      update %d = %next
      update %e = %next
      update %f = %f
      output old = %a
      output late = %late
      output new = %next)");
  EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 1));
}

TEST(Executor, RanksAgreeOnMaxima) {
  const auto graph = Parse("mesh [dp=3]");
  EXPECT_OK(OnAllRanks({graph.get()}, 1, [](Executor& executor) -> absl::Status {
    const double rank = executor.plan().rank;
    std::array<double, 2> values = {1e15 + rank, -rank};
    WEFT_RETURN_IF_ERROR(executor.MaxOverRanks(absl::MakeSpan(values)));
    EXPECT_THAT(values, ElementsAre(1e15 + 2, 0));
    return absl::OkStatus();
  }));
}

TEST(Executor, GathersAReplicatedValueAlone) {
  const auto graph = Parse(kDataParallelStep);
  EXPECT_OK(OnAllRanks({graph.get()}, 1, [](Executor& executor) -> absl::Status {
    if (executor.plan().rank == 0) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const WholeTensor w, executor.Gather(*executor.Persistent("w")));
    EXPECT_EQ(w.bytes.size(), 256U);
    return absl::OkStatus();
  }));
}

TEST(Executor, ProfilesOnlyWhenAsked) {
  const auto graph = Parse(kDataParallelStep);
  EXPECT_OK(OnAllRanks({graph.get()}, 1, [](Executor& executor) -> absl::Status {
    WEFT_RETURN_IF_ERROR(executor.Run(0));
    EXPECT_GT(executor.stall_seconds(), 0);
    EXPECT_TRUE(executor.Profile().empty());
    executor.set_profiling(true);
    for (int run = 0; run < 3; ++run) WEFT_RETURN_IF_ERROR(executor.Run(0));
    const std::vector<OpProfile> profile = executor.Profile();
    EXPECT_EQ(profile.size(), 4U);
    const OpProfile& matmul = *std::ranges::find(profile, "matmul", &OpProfile::op);
    EXPECT_EQ(matmul.calls, 6);
    EXPECT_EQ(matmul.flops, 6 * 2 * 3 * 8 * 8);
    EXPECT_THAT(ProfileToString(profile), HasSubstr("\nall_reduce "));
    return absl::OkStatus();
  }));
}

const OpRegistration kFailOnRankOne({.name = "fail_on_rank_one",
                                     .min_operands = 1,
                                     .infer = [](const Node& node) -> ResultTypes {
                                       return std::vector{node.operand(0)->type()};
                                     }});

const KernelRegistration kFailingKernel({"fail_on_rank_one", [](const KernelSetup& setup) {
                                           return Kernel([rank = setup.rank](const KernelCall&) {
                                             return rank == 1 ? absl::InternalError("out of luck")
                                                              : absl::OkStatus();
                                           });
                                         }});

TEST(Executor, AFailureReachesEveryRankAndStays) {
  const auto graph = Parse(R"(
      mesh [dp=3]
      partitioned
      %x = input : f32[3]<dp>
      %first = all_gather %x : f32[3]<_>
      %y = fail_on_rank_one %x : f32[3]<dp>
      %second = all_gather %y : f32[3]<_>
      %a = wait %first : f32[3]<_>
      %b = wait %second : f32[3]<_>)");
  EXPECT_OK(OnAllRanks({graph.get()}, 1, [](Executor& executor) {
    for (int run = 0; run < 2; ++run) {
      EXPECT_THAT(executor.Run(0), FailsWith("fail_on_rank_one(f32[3]<dp>): out of luck"));
    }
    EXPECT_THAT(executor.Barrier(), FailsWith("out of luck"));
    return absl::OkStatus();
  }));
}

TEST(Executor, ATimeoutNamesTheRankTheCollectiveAndTheOp) {
  const auto graph = Parse(kDataParallelStep);
  const auto without_rank_one = [](Executor& executor) {
    return executor.plan().rank == 1 ? absl::OkStatus() : executor.Run(0);
  };
  EXPECT_THAT(
      OnAllRanks({graph.get()}, CpuBackend(1), without_rank_one, absl::Seconds(1)).message(),
      testing::ContainsRegex(R"(rank 0 timed out after 1s in all_[a-z_]+.* waiting for rank 1 )"
                             R"(\(op: all_[a-z_]+ of matmul's f32\[.,8\], forward\))"));
}

TEST(Executor, AnEmulatedLinkKeepsToTheTimeout) {
  const auto graph = Parse(kDataParallelStep);
  const auto run = [](Executor& executor) { return executor.Run(0); };
  EXPECT_THAT(
      OnAllRanks({graph.get()}, CpuBackend(1, {.bytes_per_s = 1e-3}), run, absl::Seconds(1)),
      FailsWith("timed out after 1s on the emulated link"));
}

absl::Status Create(const Graph& graph, Communicator& communicator, int planned_threads = 1,
                    int threads = 1) {
  WEFT_ASSIGN_OR_RETURN(Plan plan,
                        PlanPrograms({&graph}, communicator.rank(), CpuBackend(planned_threads)));
  return Executor::Create(std::move(plan), &communicator, CpuBackend(threads)).status();
}

TEST(Executor, RefusesRanksWithDifferentPrograms) {
  const auto ranks = CreateThreadCommunicators(2, absl::Minutes(1));
  const auto refusal = FailsWith("ranks 0 and 1 compiled different programs");
  std::thread peer([&] { EXPECT_THAT(Create(*Parse("%x = input : f32[4]"), *ranks[1]), refusal); });
  EXPECT_THAT(Create(*Parse("%x = input : f32[5]"), *ranks[0]), refusal);
  peer.join();
}

TEST(Executor, RefusesWhatItCannotRun) {
  const auto create = [](std::string_view text, int threads = 1) {
    return Create(*Parse(text), *CreateThreadCommunicators(1, absl::Minutes(1))[0], 1, threads);
  };
  const absl::Status huge = create("%w = parameter : f32[1073741824,1048576]");
  EXPECT_EQ(huge.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(huge, FailsWith("rank 0 needs 4.0 PiB (parameters 4.0 PiB, state 0 bytes"));
  EXPECT_THAT(create(kDataParallelStep), FailsWith("needs 2 ranks, but there are 1"));
  EXPECT_THAT(create("", 0), FailsWith("at least one thread"));
  EXPECT_THAT(create("%x = input : f32[4,4]\n%y = reduce_sum %x (axes=[0])", 2),
              FailsWith("not made for a CPU with 2 threads"));
}

TEST(Executor, NamesWhatItLacks) {
  const auto graph = Parse("%x = input : f32[4]");
  EXPECT_OK(OnAllRanks({graph.get()}, 1, [](Executor& executor) {
    EXPECT_THAT(executor.Persistent("x"), FailsWith("no parameter or state named \"x\""));
    EXPECT_THAT(executor.Input(0, "y"), FailsWith("no input named \"y\""));
    EXPECT_THAT(executor.Output(0, "x"), FailsWith("no output named \"x\""));
    EXPECT_THAT(executor.Run(1), FailsWith("no program 1 among 1"));
    return absl::OkStatus();
  }));
}

}  // namespace
}  // namespace weft::runtime
