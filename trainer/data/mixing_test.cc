// Weights on sources, data.valid_fraction, and rows that are split.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/data/dataset.h"
#include "trainer/data/mixture.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAreArray;

TEST(Mixture, EveryPrefixHasTheSharesAndDrawsAreInOrder) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<double> weights(1 + (random() % 8));
    for (double& weight : weights)
      weight = std::ldexp(1 + (random() % 9), static_cast<int>(random() % 6));
    const Mixture mixture(weights);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    std::vector<int64_t> drawn(weights.size());
    for (int position = 0; position < 1000; ++position) {
      const auto [component, number] = mixture.At(position);
      ASSERT_EQ(number, drawn[component]++);
      // Each of the three halvings rounds by at most a half.
      for (size_t i = 0; i < weights.size(); ++i)
        ASSERT_NEAR(drawn[i], (position + 1) * weights[i] / total, 1.5);
    }
  }
  const Mixture pair(std::vector<double>{1, 3});
  EXPECT_EQ(pair.At(int64_t{1} << 60).number, int64_t{3} << 58);
}

class Mixing : public ::testing::Test {
 protected:
  using Ids = std::vector<int32_t>;

  // Rows whose first tokens count from `first`.
  DataEntry WriteRows(const std::string& name, int first, int count,
                      std::optional<double> weight = std::nullopt) {
    std::string text;
    for (int i = 0; i < count; ++i)
      absl::StrAppend(&text, "{\"input_ids\": [", first + i, ", 1]}\n");
    folder_.Write(name, text);
    return Entry(name, weight);
  }

  DataEntry Entry(const std::string& name, std::optional<double> weight = std::nullopt) const {
    DataEntry entry = folder_.Path(name);
    entry.weight = weight;
    return entry;
  }

  // The first token of each of `count` sequences, or of an epoch's.
  Ids FirstTokens(int64_t count = -1) const {
    const absl::StatusOr<Dataset> data = Dataset::Open(options_);
    EXPECT_OK(data);
    if (!data.ok()) return {};
    Ids firsts, inputs(options_.seq_len), targets(options_.seq_len);
    for (int64_t at = 0; at < (count < 0 ? data->num_sequences() : count); ++at) {
      EXPECT_OK(data->Fill(at, 1, inputs, targets));
      firsts.push_back(inputs[0]);
    }
    return firsts;
  }

  Ids HeldOut() {
    options_.reads_held_out = true;
    Ids held_out = FirstTokens();
    options_.reads_held_out = false;
    return held_out;
  }

  std::string Fingerprint() const { return Dataset::Open(options_)->fingerprint(); }

  ScratchFolder folder_;
  DatasetOptions options_{.seq_len = 2, .vocab_size = 1000, .shuffle = false};
};

TEST_F(Mixing, WeightsGiveSharesWhateverTheSizes) {
  options_.files = {WriteRows("a.jsonl", 100, 50), WriteRows("b.jsonl", 200, 2, 3)};
  EXPECT_THAT(FirstTokens(8), ElementsAre(200, 100, 201, 200, 201, 101, 200, 201));
  EXPECT_EQ(Dataset::Open(options_)->components()[1].share, 0.75);
  const std::string before = Fingerprint();
  options_.files[0].weight = 0.25;
  options_.files[1].weight = 0.75;
  EXPECT_EQ(Fingerprint(), before);
  options_.files[1].weight = 1;
  EXPECT_NE(Fingerprint(), before);

  // Each source finishes an epoch of its own before it repeats a row.
  options_.shuffle = true;
  std::map<int32_t, int> counts;
  for (const int32_t token : FirstTokens(250)) ++counts[token];
  EXPECT_EQ(counts.size(), 52);
  for (const auto& [token, count] : counts) EXPECT_EQ(count, token < 200 ? 1 : 100);
}

TEST_F(Mixing, AnEntryWithSettingsTakesItsFilesFromAPlainGlob) {
  WriteRows("a.jsonl", 100, 1);
  WriteRows("c.jsonl", 300, 1);
  options_.files = {Entry("*.jsonl"), WriteRows("b.jsonl", 200, 1, 0)};
  EXPECT_THAT(FirstTokens(), ElementsAre(100, 300));
  options_.files[1].weight = 1;
  EXPECT_THAT(FirstTokens(4), ElementsAre(100, 200, 300, 200));
  options_.held_out = {Entry("b.jsonl")};
  EXPECT_THAT(Dataset::Open(options_), FailsWith("b.jsonl matches, such as"));
  options_.held_out = {};
  options_.files = {Entry("b.jsonl", 0)};
  EXPECT_THAT(Dataset::Open(options_), FailsWith("has a weight of 0"));
  folder_.Write("short.txt", "a");
  options_.files = {Entry("a.jsonl"), Entry("short.txt", 2)};
  EXPECT_THAT(Dataset::Open(options_), FailsWith("short.txt: has a share of the data, but"));
}

TEST_F(Mixing, AWeightOfZeroLeavesAFileOutOfEveryEntry) {
  WriteRows("a.jsonl", 100, 1);
  options_.files = {Entry("*.jsonl", 3), WriteRows("b.jsonl", 200, 1, 0)};
  EXPECT_THAT(FirstTokens(), ElementsAre(100));
  options_.files = {Entry("*.jsonl", 0), Entry("b.jsonl", 1)};
  EXPECT_THAT(Dataset::Open(options_), FailsWith("b.jsonl: every file that it matches has a"));
}

TEST_F(Mixing, AShardMayHaveNoRows) {
  folder_.Write("b.json", "[]");
  options_.files = {WriteRows("a.jsonl", 100, 1), Entry("b.json")};
  EXPECT_THAT(FirstTokens(), ElementsAre(100));
  options_.files = {Entry("b.json")};
  EXPECT_THAT(Dataset::Open(options_), FailsWith("b.json: is empty"));
}

TEST_F(Mixing, OnlyRowsThatWouldBeScoredAreHeldOut) {
  std::string text;
  for (int i = 0; i < 50; ++i) {
    absl::StrAppend(&text, "{\"input_ids\": [", i, ", 1, 1]}\n", "{\"input_ids\": [", i,
                    ", 1], \"weight\": 0}\n");
  }
  folder_.Write("b.jsonl", text);
  options_.files = {WriteRows("a.jsonl", 100, 10), Entry("b.jsonl")};
  options_.overflow = Overflow::kDrop;
  options_.valid_fraction = 0.2;
  EXPECT_THAT(HeldOut(), ElementsAre(::testing::Ge(100), ::testing::Ge(100)));
}

TEST_F(Mixing, OneFileMayBeReadUnderTwoMappings) {
  folder_.Write("a.jsonl", R"({"x": [5, 1], "y": [6, 1]})");
  options_.cache_folder = folder_.Path("cache");
  options_.least_cached_bytes = 0;
  options_.files = {Entry("a.jsonl", 1), Entry("a.jsonl", 1)};
  options_.files[0].fields = FieldNames{{"input_ids", "x"}};
  options_.files[1].fields = FieldNames{{"input_ids", "y"}};
  EXPECT_THAT(FirstTokens(), ElementsAre(5, 6));
}

TEST_F(Mixing, AFractionOfRowsAndOfSequencesIsHeldOut) {
  std::vector<uint16_t> stream(81);
  std::iota(stream.begin(), stream.end(), 500);
  folder_.Write("b.bin", BytesOf(stream));
  options_.files = {WriteRows("a.jsonl", 100, 200), Entry("b.bin")};
  const Ids all = FirstTokens();
  const std::string whole = Fingerprint();
  options_.valid_fraction = 0.1;
  EXPECT_NE(Fingerprint(), whole);
  const Ids held_out = HeldOut();
  ASSERT_EQ(held_out.size(), 20 + 4);
  EXPECT_THAT(Ids(held_out.end() - 4, held_out.end()), ElementsAre(518, 538, 558, 578));
  Ids both = FirstTokens();
  both.insert(both.end(), held_out.begin(), held_out.end());
  EXPECT_THAT(both, UnorderedElementsAreArray(all));
  EXPECT_EQ(Dataset::Open(options_)->Count().rows, 180);

  options_.seed = 5;
  options_.files[1].weight = 9;
  EXPECT_EQ(HeldOut(), held_out);
}

TEST_F(Mixing, CopiesOfARowAreHeldOutTogether) {
  options_.files = {WriteRows("a.jsonl", 100, 40), WriteRows("b.jsonl", 100, 40)};
  options_.valid_fraction = 0.25;
  const Ids trained = FirstTokens();
  EXPECT_EQ(trained.size(), 60);
  for (const int32_t token : HeldOut()) EXPECT_EQ(std::ranges::count(trained, token), 0);

  options_.files.clear();
  for (int copy = 0; copy < 10; ++copy)
    options_.files.push_back(WriteRows(absl::StrCat(copy, ".jsonl"), 100, 3));
  for (const auto& [fraction, count] : {std::pair{0.1, 10}, {0.4, 10}, {0.6, 20}, {0.9, 20}}) {
    options_.valid_fraction = fraction;
    const Ids held_out = HeldOut();
    EXPECT_EQ(held_out.size(), count) << fraction;
    for (const int32_t token : FirstTokens()) EXPECT_EQ(std::ranges::count(held_out, token), 0);
  }

  options_.files = {WriteRows("c.jsonl", 100, 1), WriteRows("d.jsonl", 100, 1)};
  options_.reads_held_out = true;
  EXPECT_THAT(Dataset::Open(options_), FailsWith("holds out nothing"));
}

TEST_F(Mixing, ASplitRowScoresEachTokenOnce) {
  options_.overflow = Overflow::kSplit;
  options_.seq_len = 4;
  std::string text;
  Ids expected;
  for (int length = 1; length <= 14; ++length) {
    std::string row;
    for (int i = 0; i < length; ++i) row += static_cast<char>('a' + i);
    absl::StrAppend(&text, "{\"text\": \"", row, "\"}\n");
    expected.insert(expected.end(), row.begin() + 1, row.end());
  }
  folder_.Write("a.jsonl", text);
  options_.files = {Entry("a.jsonl")};
  for (const bool pack : {false, true}) {
    options_.pack = pack;
    ASSERT_OK_AND_ASSIGN(const Dataset data, Dataset::Open(options_));
    Ids inputs(data.num_sequences() * 4), targets(inputs.size()), scored;
    ASSERT_OK(data.Fill(0, data.num_sequences(), inputs, targets));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (targets[i] == kUnscoredTarget) continue;
      EXPECT_EQ(targets[i], inputs[i] + 1);
      scored.push_back(targets[i]);
    }
    EXPECT_THAT(scored, UnorderedElementsAreArray(expected));
    EXPECT_EQ(data.Count().scored, expected.size());
    EXPECT_EQ(data.survey().split_rows, 10);
  }
  folder_.Write("a.jsonl", text + R"({"prompt": "abc", "completion": "def"})");
  EXPECT_THAT(
      Dataset::Open(options_),
      FailsWith("line 15: the row is longer than train.seq_len = 4, and only rows of plain"));
}

}  // namespace
}  // namespace weft::trainer
