#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/machine/known.h"
#include "trainer/machine/machine_costs.h"
#include "trainer/machine/machine_file.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

absl::StatusOr<Machine> H100With(std::string_view before, std::string_view after) {
  return ParseMachine(absl::StrReplaceAll(*BuiltInMachineText("h100"), {{before, after}}));
}

TEST(MachineFile, PrintsAndParsesBack) {
  for (const char* name : {"h100", "h200", "A100", "cpu"}) {
    ASSERT_OK_AND_ASSIGN(const Machine machine, FindMachine(name));
    EXPECT_EQ(ParseMachine(MachineToText(machine)).value(), machine) << name;
  }
}

TEST(MachineFile, ReadsAsWindowsSavesIt) {
  const ScratchFolder folder;
  const std::string text = absl::StrReplaceAll(*BuiltInMachineText("h100"), {{"\n", "\r\n"}});
  EXPECT_EQ(FindMachine(folder.Write("m.toml", "\xEF\xBB\xBF" + text)).value(),
            FindMachine("h100").value());
}

TEST(MachineFile, SaysWhatIsWrong) {
  EXPECT_THAT(H100With("370e9", "370"),
              FailsWith("within_host.bytes_per_s = 370: expected at least 1e5"));
  EXPECT_THAT(H100With("370e9", "nan"), FailsWith("within_host.bytes_per_s"));
  EXPECT_THAT(H100With("1.9e-6", "1.9"), FailsWith("expected seconds from 0 to 1"));
  EXPECT_THAT(H100With(R"("74GiB")", "80"), FailsWith("memory = 80: expected a size"));
  EXPECT_THAT(H100With("74GiB", "lots"), FailsWith(R"(line 7: memory = "lots": expected a size)"));
  EXPECT_THAT(H100With("ranks_per_host", "rank_per_host"),
              FailsWith("did you mean ranks_per_host?"));
  EXPECT_THAT(H100With("ops.matmul", "ops.matmull"), FailsWith("did you mean matmul?"));
  EXPECT_THAT(H100With("bytes_per_s = 48e9", ""), FailsWith("it lacks between_hosts.bytes_per_s;"));
  EXPECT_THAT(H100With("power_limit_w = 700", "power_limit_w = 0.7"),
              FailsWith("power_limit_w = 0.7: expected watts from 175 to 700"));
  EXPECT_THAT(H100With("rated_power_w = 700", ""), FailsWith("power_limit_w needs rated_power_w"));
  EXPECT_THAT(H100With("oversubscription = 7", "oversubscription = 0.5"),
              FailsWith("expected 1 or more"));
  EXPECT_THAT(H100With("[ops.matmul]", "[ops.matmul]\npower_limit_w = 500"),
              FailsWith("power_limit_w belongs above the first section"));
  EXPECT_THAT(H100With("[offload]", "[offload]\noversubscription = 3"),
              FailsWith("oversubscription belongs under [between_hosts]"));
  EXPECT_THAT(ParseMachine("ops.matmul = 3"), FailsWith("write [ops.matmul] above its keys"));
}

// Of the first node, on four hosts.
double SecondsOf(const std::string& text) {
  return MachineCosts(*FindMachine("h100"), {.ranks = 32})
      .Seconds(autograd::MustParse(text)->nodes().front());
}

TEST(MachineCosts, AnOpTakesItsLaunchItsArithmeticAndItsBytes) {
  EXPECT_DOUBLE_EQ(SecondsOf("%a = input : bf16[1000,1000]\n%b = matmul %a, %a"),
                   3e-6 + (2e9 / 745e12 + 6e6 / 2.9e12));
}

TEST(MachineCosts, AFusionOfProductsGoesAtTheirRate) {
  Machine machine = *FindMachine("cpu");
  machine.ops["matmul"] = {
      .bytes_per_s = INFINITY, .float32_flops_per_s = 1e9, .bfloat16_flops_per_s = 4e9};
  const auto graph = autograd::MustParse(R"(
      %c = input : f32[100,100]
      %a = input : bf16[100,100]
      %y = product_fusion %c, %a {
        %c = input : f32[100,100]
        %a = input : bf16[100,100]
        %p = matmul %a, %a (wide=true)
        %y = mul %p, %c
        output y = %y
      })");
  EXPECT_DOUBLE_EQ(MachineCosts(machine, {}).Seconds(graph->nodes().front()), 2e6 / 4e9);
}

TEST(MachineCosts, AProductWithOddRowsPaysForItsPaddingOrLosesItsFastKernel) {
  const auto seconds = [](int64_t rows) {
    return SecondsOf(absl::StrCat("%a = input : bf16[", rows, ",1000]\n",
                                  "%b = input : bf16[1001,1000]\n",
                                  "%c = matmul %a, %b (transpose_b=true)"));
  };
  const double padded_result = 1000 * 1024 * 2;
  // The product, the copy of its result, and a product for the last column, which reads `a` again.
  EXPECT_DOUBLE_EQ(seconds(1000),
                   9e-6 + 2.002e9 / 745e12 + (6.004e6 + 2 * padded_result + 2e6) / 2.9e12);
  EXPECT_DOUBLE_EQ(seconds(10), 3e-6 + 2.002e7 / 50e12 + 2.04202e6 / 2.9e12);
}

// The rate at which a machine prices the backward pass of bfloat16 attention with 32 heads.
double BackwardRate(const Machine& machine, int64_t length, int64_t head_dim) {
  const auto graph = autograd::MustParse(absl::Substitute(R"(
      %q = input : bf16[1,$0,8,4,$1]
      %k = input : bf16[1,$0,8,$1]
      %lse = input : f32[1,$0,8,4]
      %at = iota (size=$0)
      %dq, %dk, %dv = attention_grad %q, %k, %k, %q, %lse, %q, %at (scale=1.0))",
                                                          length, head_dim));
  const Node& node = graph->nodes().back();
  const auto [launches, seconds] = MachineCosts(machine, {}).PriceLaunches(node)[0];
  return Flops(node) / (seconds - static_cast<double>(launches.count) * machine.compute.launch_s);
}

TEST(MachineCosts, AttentionHasCudnnsRateOnlyWhereCudnnRuns) {
  const Machine h100 = *FindMachine("h100");
  EXPECT_DOUBLE_EQ(BackwardRate(h100, 8192, 128), 476e12);
  EXPECT_DOUBLE_EQ(BackwardRate(h100, 8192, 256), 476e12);
  EXPECT_DOUBLE_EQ(BackwardRate(h100, 8192, 100), 0.35 * 476e12);
  EXPECT_DOUBLE_EQ(BackwardRate(h100, 8192, 264), 15e12);
  EXPECT_DOUBLE_EQ(BackwardRate(h100, 8193, 128), 0.35 * 476e12);
  EXPECT_DOUBLE_EQ(BackwardRate(*H100With("step_s", "cudnn = false\nstep_s"), 8192, 128),
                   0.35 * 476e12);

  const Machine a100 = *ParseMachine(
      absl::StrReplaceAll(*BuiltInMachineText("a100"), {{"compute_capability = 8.0", ""}}));
  EXPECT_DOUBLE_EQ(BackwardRate(a100, 8192, 128), 122e12);
  EXPECT_DOUBLE_EQ(BackwardRate(a100, 8192, 256), 0.75 * 122e12);
}

TEST(MachineCosts, TheLastRankOfASequenceHasMoreAttentionOnlyAsFarAsTheMaskSays) {
  Machine machine = *FindMachine("cpu");
  machine.ops["attention"] = {.bytes_per_s = INFINITY, .float32_flops_per_s = 1000};
  // Each of a rank's 250 queries takes 4 FLOPs for a key.
  const auto keys_seen = [&](std::string_view attributes) {
    const auto graph = autograd::MustParse(
        absl::Substitute(R"(
        mesh [cp=4]
        partitioned
        %q = input : f32[1,1000,1,1,1]<_, cp, _, _, _>
        %k = input : f32[1,1000,1,1]
        %at = input : i32[1000]<cp>
        %out, %lse = attention %q, %k, %k, %at (scale=1$0) )"
                         ": f32[1,1000,1,1,1]<_, cp, _, _, _>, f32[1,1000,1,1]<_, cp, _, _>",
                         attributes));
    return MachineCosts(machine, {.threads = 1}).Seconds(graph->nodes().back());
  };
  EXPECT_DOUBLE_EQ(keys_seen(""), 875);
  EXPECT_DOUBLE_EQ(keys_seen(", window=100"), 100);
  EXPECT_DOUBLE_EQ(keys_seen(", causal=false"), 1000);
}

TEST(MachineCosts, ARingIsAsFastAsItsWayOutOfAHost) {
  const auto gather = [](std::string_view mesh, std::string_view axis) {
    return SecondsOf(absl::StrCat("mesh ", mesh, "\npartitioned\n%a = input : f32[32000000]<", axis,
                                  ">\n%b = all_gather %a : f32[32000000]\n%c = wait %b"));
  };
  EXPECT_DOUBLE_EQ(gather("[dp=4, tp=8]", "tp"), 7 * 1.9e-6 + 112e6 / 370e9);
  EXPECT_DOUBLE_EQ(gather("[dp=4, tp=8]", "dp"), 3 * 9.6e-6 + 96e6 / 48e9);
  EXPECT_DOUBLE_EQ(gather("[dp=10]", "dp"), 8 * 1.9e-6 + 9.6e-6 + 115.2e6 / 96e9);
  EXPECT_DOUBLE_EQ(gather("[dp=8, tp=4]", "dp"), 4 * 1.9e-6 + 3 * 9.6e-6 + 112e6 / 96e9);
}

TEST(MachineCosts, APowerLimitSlowsArithmeticAlone) {
  const auto graph = autograd::MustParse("%a = input : bf16[1000,1000]\n%b = matmul %a, %a");
  const auto seconds = [&](std::string_view before, std::string_view after) {
    return MachineCosts(H100With(before, after).value(), {}).Seconds(graph->nodes().front());
  };
  EXPECT_DOUBLE_EQ(seconds("power_limit_w = 700", "power_limit_w = 448"),
                   3e-6 + (2e9 / (0.8 * 745e12) + 6e6 / 2.9e12));
  EXPECT_DOUBLE_EQ(seconds("rated_power_w = 700\npower_limit_w = 700", ""),
                   3e-6 + (2e9 / 745e12 + 6e6 / 2.9e12));
}

TEST(MachineCosts, OnlyWhatLeavesAPodFeelsTheOversubscription) {
  const auto rate = [](std::string_view network, std::string_view mesh, std::string_view axis) {
    const auto graph = autograd::MustParse(
        absl::StrCat("mesh ", mesh, "\npartitioned\n%a = input : f32[32000000]<", axis,
                     ">\n%b = all_gather %a : f32[32000000]\n%c = wait %b"));
    const Node& gather = graph->nodes().front();
    const MachineCosts costs(H100With("hosts_per_pod = 384\noversubscription = 7", network).value(),
                             {.ranks = 32});
    return static_cast<double>(BytesSent(gather)) / costs.CostOf(gather).busy_s;
  };
  constexpr std::string_view kPairs = "hosts_per_pod = 2\noversubscription = 6";
  EXPECT_DOUBLE_EQ(rate(kPairs, "[a=2, b=2, c=8]", "b"), 48e9);
  EXPECT_DOUBLE_EQ(rate(kPairs, "[a=2, b=2, c=8]", "a"), 48e9 / 6);
  EXPECT_DOUBLE_EQ(rate(kPairs, "[a=2, b=2, c=8]", "a*b"), 2 * 48e9 / 6);
  EXPECT_DOUBLE_EQ(rate(kPairs, "[a=32]", "a"), 16 * 48e9 / 6);
  EXPECT_DOUBLE_EQ(rate("oversubscription = 2", "[a=2, b=2, c=8]", "b"), 48e9 / 2);
  EXPECT_DOUBLE_EQ(rate("oversubscription = 2", "[a=2, b=2, c=8]", "c"), 370e9);
  EXPECT_DOUBLE_EQ(rate("", "[a=2, b=2, c=8]", "a"), 48e9);
}

TEST(MachineCosts, ExpertsGoAtTheRateOfProductsUnlessTheyHaveTheirOwn) {
  const auto graph = autograd::MustParse(R"(
      %x = input : f32[10,4]
      %choices = input : i32[10,2]
      %weights = input : f32[10,2]
      %w = input : f32[8,4,4]
      %y = experts %x, %choices, %weights, %w, %w, %w)");
  const Node& experts = graph->nodes().front();
  Machine machine = *FindMachine("cpu");
  machine.ops["matmul"] = {.bytes_per_s = INFINITY, .float32_flops_per_s = 1000};
  EXPECT_DOUBLE_EQ(MachineCosts(machine, {}).Seconds(experts), Flops(experts) / 1000);
  machine.ops["experts"] = {.bytes_per_s = INFINITY, .float32_flops_per_s = 800};
  EXPECT_DOUBLE_EQ(MachineCosts(machine, {}).Seconds(experts), Flops(experts) / 800);
}

TEST(MachineCosts, ARankWithMostOfTheCoresPaysForItsThreads) {
  const auto graph = autograd::MustParse("%a = input : f32[100,100]\n%b = matmul %a, %a");
  Machine machine = *FindMachine("cpu");
  machine.cores = 4;
  machine.lone_rank_overhead = 0.25;
  machine.ops["matmul"] = {.bytes_per_s = INFINITY, .float32_flops_per_s = 2e6};
  const auto seconds = [&](const Occupancy& occupancy) {
    return MachineCosts(machine, occupancy).Seconds(graph->nodes().front());
  };
  EXPECT_DOUBLE_EQ(seconds({.ranks = 1}), 1.25 / 4);
  EXPECT_DOUBLE_EQ(seconds({.ranks = 1, .threads = 2}), 1.0 / 2);
  EXPECT_DOUBLE_EQ(seconds({.ranks = 2}), 1.0 / 2);
}

TEST(MachineCosts, RanksShareTheCores) {
  Machine machine = *FindMachine("cpu");
  machine.cores = 8;
  EXPECT_EQ(MachineCosts(machine, {.ranks = 3}).PeakFlops(DType::kF32), 6e11);
  EXPECT_EQ(MachineCosts(machine, {.ranks = 16}).PeakFlops(DType::kF32), 8e11);
  EXPECT_EQ(MachineCosts(machine, {.ranks = 2, .threads = 1}).PeakFlops(DType::kF32), 2e11);
}

}  // namespace
}  // namespace weft::trainer
