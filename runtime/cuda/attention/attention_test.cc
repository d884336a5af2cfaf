#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "autograd/reference/compare.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "glog/logging.h"
#include "runtime/cuda/attention/fused.h"
#include "runtime/cuda/choice/kernel_choice.h"
#include "runtime/cuda/testing/check.h"
#include "runtime/cuda/testing/cudnn_stand_in.h"

namespace weft::runtime::cuda {
namespace {

using Fault = FakeCudnn::Fault;

// Attention and its gradient. The layouts name the cuts of the batch, queries and key heads.
struct Case {
  int64_t batch = 1, queries = 9, keys = 9, key_heads = 2, group = 2, head_dim = 8;
  std::string positions = "iota (size=$T)";
  std::string first_keys;
  double dropout = 0;
  std::string query_cut = "_";
  std::string head_cut = "_";
  int rank = 0;
};

std::string Integers(std::string_view shape, int count, int (*at)(int)) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = at(i);
  return absl::StrCat("constant (values=[", absl::StrJoin(values, ","), "], shape=[", shape,
                      "], dtype=i32)");
}

absl::StatusOr<std::unique_ptr<Graph>> GraphOf(const Case& c, DType dtype) {
  std::string text = absl::StrCat(R"(mesh [x=3]
      partitioned
      %q = input : $Q
      %k = input : $K
      %v = input : $K
      %dy = input : $Q
      %bits = input : i32$R
      %at = )",
                                  c.positions, " : i32[$T]<$t>\n");
  std::string masks = "%at";
  if (!c.first_keys.empty()) {
    absl::StrAppend(&text, "%first = ", c.first_keys, " : i32[$B,$T]<_, $t>\n");
    absl::StrAppend(&masks, c.dropout > 0 ? ", %first, %bits" : ", %first");
  }
  absl::StrAppend(&masks, " (scale=0.3, dropout=", c.dropout, ")");
  absl::StrAppend(&text, "%out, %lse = attention %q, %k, %v, ", masks, " : $Q, f32$R\n",
                  "%dq, %dk, %dv = attention_grad %q, %k, %v, %out, %lse, %dy, ", masks,
                  " : $Q, $P, $P\noutput dq = %dq");
  absl::StrReplaceAll({{"$P", c.query_cut == "_" ? "$K" : "$F[$B,$S,$H,$D]<_, _, $h, _ | sum x>"}},
                      &text);
  absl::StrReplaceAll({{"$Q", "$F[$B,$T,$H,$G,$D]<_, $t, $h, _, _>"},
                       {"$K", "$F[$B,$S,$H,$D]<_, _, $h, _>"},
                       {"$R", "[$B,$T,$H,$G]<_, $t, $h, _>"}},
                      &text);
  absl::StrReplaceAll({{"$F", DTypeName(dtype)},
                       {"$B", absl::StrCat(c.batch)},
                       {"$T", absl::StrCat(c.queries)},
                       {"$S", absl::StrCat(c.keys)},
                       {"$H", absl::StrCat(c.key_heads)},
                       {"$G", absl::StrCat(c.group)},
                       {"$D", absl::StrCat(c.head_dim)},
                       {"$t", c.query_cut},
                       {"$h", c.head_cut}},
                      &text);
  return ParseGraph(text);
}

absl::Status Check(const Case& c, DType dtype) {
  WEFT_ASSIGN_OR_RETURN(const auto graph, GraphOf(c, dtype));
  return CheckOnDevice(*graph, RandomInputs(*graph, 1), dtype == DType::kF32 ? 1e-5 : 0x1p-7,
                       c.rank);
}

// Of Weft's own kernels.
absl::Status CheckBoth(const Case& c) {
  TheFakeCudnn().fault = Fault::kMissing;
  WEFT_RETURN_IF_ERROR(WithContext(Check(c, DType::kF32), "f32"));
  return WithContext(Check(c, DType::kBF16), "bf16");
}

TEST(TiledAttention, PassesTheOpCases) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    EXPECT_OK(CheckOpCases({"attention", "attention_grad"}, dtype));
  }
}

TEST(TiledAttention, SpansTilesOfQueriesAndKeys) {
  EXPECT_OK(CheckBoth({.batch = 2, .queries = 70, .keys = 70, .group = 3}));
  EXPECT_OK(CheckBoth({.queries = 130, .keys = 130, .key_heads = 1, .group = 1}));
}

TEST(TiledAttention, TakesAnyHeadSize) {
  for (const int head_dim : {1, 7, 12, 64, 65, 128, 200}) {
    EXPECT_OK(CheckBoth({.key_heads = 1, .head_dim = head_dim})) << head_dim;
  }
}

TEST(TiledAttention, TakesMasksInAnyOrderWithDropout) {
  // Some rows see nothing, and some bounds lie outside the keys.
  EXPECT_OK(CheckBoth({.batch = 2,
                       .queries = 40,
                       .keys = 150,
                       .key_heads = 1,
                       .positions = Integers("40", 40, [](int i) { return i * 37 % 170 - 5; }),
                       .first_keys = Integers("2,40", 80, [](int i) { return i * 53 % 110 - 9; }),
                       .dropout = 0.3}));
}

TEST(TiledAttention, SkipsTilesOfOtherDocuments) {
  EXPECT_OK(CheckBoth({.queries = 140,
                       .keys = 140,
                       .key_heads = 1,
                       .group = 1,
                       .first_keys = Integers("1,140", 140, [](int i) { return i / 64 * 64; })}));
}

TEST(TiledAttention, ShardsMayBeUnevenOrEmpty) {
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_OK(CheckBoth({.queries = 70, .keys = 70, .query_cut = "x", .rank = rank}));
    EXPECT_OK(CheckBoth({.queries = 2, .query_cut = "x", .rank = rank}));
    EXPECT_OK(CheckBoth({.head_cut = "x", .rank = rank}));
  }
}

class CudnnTest : public testing::Test, google::LogSink {
 protected:
  CudnnTest() { google::AddLogSink(this); }
  ~CudnnTest() override { google::RemoveLogSink(this); }

  // How often the fake ran. The cost model must have foreseen whether it would.
  static int Runs(const Case& c, Fault fault = Fault::kNone, DType dtype = DType::kBF16) {
    TheFakeCudnn().fault = fault;
    TheFakeCudnn().runs = 0;
    EXPECT_OK(Check(c, dtype));
    const auto graph = GraphOf(c, dtype).value();
    if (fault == Fault::kNone) {
      EXPECT_EQ(ChooseKernel(graph->nodes().back(), GpuTraits()).name,
                TheFakeCudnn().runs > 0 ? "cudnn" : "tiled");
    }
    return TheFakeCudnn().runs;
  }

  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, size_t size) override {
    warnings_.emplace_back(message, size);
  }

  std::vector<std::string> warnings_;
};

TEST_F(CudnnTest, TakesPlainCausalBfloat16) {
  // Each direction is checked, and then used.
  EXPECT_GE(Runs({.batch = 3, .queries = 10, .keys = 10, .key_heads = 3}), 4);
  EXPECT_GE(Runs({.queries = 10, .keys = 10, .key_heads = 4, .head_cut = "x", .rank = 1}), 4);
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(CudnnTest, IsNotAskedAboutAnythingElse) {
  const std::string zeros = Integers("1,9", 9, [](int) { return 0; });
  EXPECT_EQ(Runs({}, Fault::kNone, DType::kF32), 0);
  EXPECT_EQ(Runs({.head_dim = 12}), 0);
  EXPECT_EQ(Runs({.keys = 12}), 0);
  EXPECT_EQ(Runs({.positions = Integers("9", 9, [](int i) { return 8 - i; })}), 0);
  EXPECT_EQ(Runs({.first_keys = zeros}), 0);
  EXPECT_EQ(Runs({.first_keys = zeros, .dropout = 0.1}), 0);
  EXPECT_EQ(Runs({.keys = 3, .query_cut = "x", .rank = 1}), 0);
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(CudnnTest, WarnsOnceAndFallsBack) {
  for (const auto& [fault, cause] :
       {std::pair(Fault::kGreedy, "more workspace"), std::pair(Fault::kFailsToRun, "failed to run"),
        std::pair(Fault::kWrongMask, "failed its check"),
        std::pair(Fault::kWritesNothing, "no number")}) {
    warnings_.clear();
    Runs({}, fault);
    Runs({}, fault);
    EXPECT_THAT(warnings_, testing::ElementsAre(testing::HasSubstr(cause)));
  }
}

TEST_F(CudnnTest, NeedsAlignedStatistics) {
  EXPECT_GT(Runs({.queries = 12, .keys = 12, .key_heads = 3, .group = 1}), 0);
  EXPECT_EQ(Runs({.queries = 13, .keys = 13, .key_heads = 3, .group = 1}), 0);
}

TEST(FusedAttention, TakesALargeBatchInParts) {
  const auto part = [](Direction direction, int64_t batch) {
    return FusedAttention::PartOf(direction, {Element::kBF16, batch, 1024, 1024, 12, 1, 64}).batch;
  };
  EXPECT_EQ(part(Direction::kForward, 128), 128);
  EXPECT_EQ(part(Direction::kBackward, 42), 42);
  EXPECT_EQ(part(Direction::kBackward, 128), 32);
  EXPECT_EQ(part(Direction::kBackward, 43), 1);
}

}  // namespace
}  // namespace weft::runtime::cuda
