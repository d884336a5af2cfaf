#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/data/dataset.h"
#include "trainer/data/token_cache.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/io/text.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using Tokens = std::vector<int32_t>;
constexpr int32_t kNo = kUnscoredTarget;

std::string LlmcHeader(int32_t magic, int32_t version, int32_t count) {
  std::vector<int32_t> words = {magic, version, count};
  words.resize(256);
  return BytesOf(words);
}

// Two sequences, of 3 and 4 tokens.
std::string MegatronIndex(uint8_t dtype, int64_t token_bytes) {
  return absl::StrCat(std::string("MMIDIDX\0\0", 9), BytesOf<int64_t>({1}),
                      BytesOf<uint8_t>({dtype}), BytesOf<int64_t>({2, 3}), BytesOf<int32_t>({3, 4}),
                      BytesOf<int64_t>({0, 3 * token_bytes, 0, 1, 2}));
}

class Data : public ::testing::Test {
 protected:
  struct Batch {
    Tokens inputs;
    Tokens targets;
  };

  absl::StatusOr<Dataset> Open(const std::vector<std::string>& patterns) {
    options_.files.clear();
    for (const std::string& pattern : patterns) options_.files.emplace_back(folder_.Path(pattern));
    return Dataset::Open(options_);
  }

  absl::StatusOr<Dataset> OpenFile(const std::string& name, std::string_view contents) {
    folder_.Write(name, contents);
    return Open({name});
  }

  Batch Read(const absl::StatusOr<Dataset>& dataset, int64_t first, int64_t count) const {
    Batch batch{Tokens(count * options_.seq_len, -1), Tokens(count * options_.seq_len, -1)};
    EXPECT_OK(dataset.ok() ? dataset->Fill(first, count, batch.inputs, batch.targets)
                           : dataset.status());
    return batch;
  }

  // Sequence k of the result is the one token k.
  absl::StatusOr<Dataset> OpenShuffled(int size, uint64_t seed) {
    std::vector<uint16_t> tokens(size + 1);
    std::iota(tokens.begin(), tokens.end(), 0);
    options_ = {.seq_len = 1, .vocab_size = 65536, .shuffle = true, .seed = seed};
    return OpenFile("a.bin", BytesOf(tokens));
  }

  ScratchFolder folder_;
  DatasetOptions options_{.seq_len = 3, .vocab_size = 256, .shuffle = false};
};

TEST_F(Data, EveryKindOfStreamGivesTheSameSequences) {
  const std::string narrow = BytesOf<uint16_t>({65, 66, 67, 68, 69, 70, 71});
  const std::string wide = BytesOf<int32_t>({65, 66, 67, 68, 69, 70, 71});
  folder_.Write("mega16.idx", MegatronIndex(8, 2));
  folder_.Write("mega32.idx", MegatronIndex(4, 4));
  const std::map<std::string, std::string> files = {
      {"text.txt", "ABCDEFGHI"},
      {"marked.md",
       "\xEF\xBB\xBF"
       "ABCDEFG"},
      {"nano.bin", narrow},
      {"gpt2.bin", LlmcHeader(20240520, 1, 7) + narrow},
      {"llama.bin", LlmcHeader(20240801, 7, 7) + wide},
      {"mega16.bin", narrow},
      {"mega32.bin", wide},
  };
  for (const auto& [name, contents] : files) {
    SCOPED_TRACE(name);
    const Batch batch = Read(OpenFile(name, contents), 1, 2);  // Wraps at the end.
    EXPECT_THAT(batch.inputs, ElementsAre(68, 69, 70, 65, 66, 67));
    EXPECT_THAT(batch.targets, ElementsAre(69, 70, 71, 66, 67, 68));
  }
  EXPECT_THAT(Open({"mega32.*"})->files(), ElementsAre(folder_.Path("mega32.bin")));
}

TEST_F(Data, SmallFilesFormOneStreamInSortedOrder) {
  folder_.Write("b/deep/er.txt", "de");
  folder_.Write("a.txt", "ab");
  folder_.Write("b/c.txt", "c");
  folder_.Write("b/d.txt", "");
  folder_.Write("z [2].md", "fg");
  folder_.Write(".git/hidden.txt", "!");
  ASSERT_EQ(symlink(folder_.path().c_str(), folder_.Path("loop").c_str()), 0);
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Open({"z [2].md", "**/*.txt", "b/../a.txt", "b/**"}));
  EXPECT_EQ(dataset.files().size(), 5);
  EXPECT_EQ(dataset.num_sequences(), 2);
  EXPECT_THAT(Read(dataset, 0, 2).targets, ElementsAre('b', 'c', 'd', 'e', 'f', 'g'));
}

TEST_F(Data, RowsArePaddedAndShifted) {
  folder_.Write("b.txt", "wxyz");
  folder_.Write("a.jsonl",
                "{\"input_ids\": [1, 2, 3], \"labels\": [-100, -100, 9]}\r\n \r\n"
                "{\"input_ids\": [4, 5], \"labels\": null}\r\n"
                "{\"input_ids\": [6, 7, 8, 8], \"attention_mask\": [1, 1, 0, 0]}\r\n"
                "{\"input_ids\": []}");
  const Batch batch = Read(Open({"*"}), 0, 5);
  EXPECT_THAT(batch.inputs, ElementsAre(1, 2, 3, 4, 5, 0, 6, 7, 0, 0, 0, 0, 'w', 'x', 'y'));
  EXPECT_THAT(batch.targets,
              ElementsAre(kNo, 9, kNo, 5, kNo, kNo, 7, kNo, kNo, kNo, kNo, kNo, 'x', 'y', 'z'));
}

TEST_F(Data, TextRowsAreBytesAndOnlyCompletionsAreScored) {
  options_.seq_len = 4;
  options_.eos_token = 2;
  const Batch batch =
      Read(OpenFile("a.jsonl", "{\"text\": \"é\"}\n{\"prompt\": \"ab\", \"completion\": \"c\"}\n"),
           0, 2);
  EXPECT_THAT(batch.inputs, ElementsAre(0xC3, 0xA9, 2, 0, 'a', 'b', 'c', 2));
  EXPECT_THAT(batch.targets, ElementsAre(0xA9, 2, kNo, kNo, kNo, 'c', 2, kNo));
}

TEST_F(Data, LongRowsFollowOverflow) {
  const std::string long_row = "{\"input_ids\": [1, 2, 3, 4]}\n";
  const std::string rows = "{\"input_ids\": [7]}\n" + long_row + long_row;
  EXPECT_THAT(OpenFile("a.jsonl", rows),
              FailsWith("a.jsonl: line 2: the row is longer than train.seq_len = 3 (long rows: 2; "
                        "the longest has 4 tokens)"));
  options_.overflow = Overflow::kTruncate;
  EXPECT_THAT(Read(Open({"a.jsonl"}), 1, 1).targets, ElementsAre(2, 3, kNo));
  options_.overflow = Overflow::kDrop;
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Open({"a.jsonl"}));
  EXPECT_EQ(dataset.num_sequences(), 1);
  EXPECT_EQ(dataset.survey().long_rows, 2);
  EXPECT_THAT(OpenFile("a.jsonl", long_row), FailsWith("longer than"));
}

TEST_F(Data, EachEpochIsAFreshPermutation) {
  for (const int size : {1, 2, 3, 64, 65, 1000}) {
    const absl::StatusOr<Dataset> dataset = OpenShuffled(size, 1);
    Tokens sorted(size);
    std::iota(sorted.begin(), sorted.end(), 0);
    const Tokens first = Read(dataset, 0, size).inputs;
    const Tokens second = Read(dataset, size, size).inputs;
    EXPECT_TRUE(std::ranges::is_permutation(first, sorted));
    EXPECT_TRUE(std::ranges::is_permutation(second, sorted));
    EXPECT_THAT(Read(dataset, size - 1, 2).inputs, ElementsAre(first.back(), second.front()));
    if (size < 64) continue;
    EXPECT_NE(first, second);
    EXPECT_NE(first, Read(OpenShuffled(size, 2), 0, size).inputs);
  }
}

TEST_F(Data, EveryOrderIsEquallyLikely) {
  const absl::StatusOr<Dataset> dataset = OpenShuffled(4, 0);
  std::map<Tokens, int> counts;
  for (int64_t epoch = 0; epoch < 24'000; ++epoch) ++counts[Read(dataset, 4 * epoch, 4).inputs];
  EXPECT_EQ(counts.size(), 24);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 124);  // Four deviations.
}

TEST_F(Data, TokensAreCheckedAsTheyAreRead) {
  ASSERT_OK_AND_ASSIGN(const Dataset dataset,
                       OpenFile("a.bin", BytesOf<uint16_t>({1, 2, 3, 4, 5, 6, 256})));
  constexpr std::string_view kMessage =
      "a.bin: position 6: token 256 is outside the model's vocabulary of 256";
  Tokens inputs(3);
  Tokens targets(3);
  EXPECT_OK(dataset.Check(0, 1));
  EXPECT_THAT(dataset.Check(1, 1), FailsWith(kMessage));
  EXPECT_THAT(dataset.Check(0, int64_t{1} << 60), FailsWith(kMessage));
  EXPECT_THAT(dataset.Fill(1, 1, inputs, targets), FailsWith(kMessage));
  EXPECT_THAT(dataset.Fill(0, 2, inputs, targets), FailsWith("cannot read 2 sequences"));
  EXPECT_THAT(dataset.Fill(-1, 1, inputs, targets), FailsWith("from position -1"));
}

TEST_F(Data, OpensAFileLargerThanMemory) {
  constexpr int64_t kTokens = int64_t{1} << 36;
  ASSERT_EQ(truncate(folder_.Write("a.bin", "").c_str(), 2 * kTokens), 0);  // A hole, on no disk.
  options_.shuffle = true;
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Open({"a.bin"}));
  EXPECT_EQ(dataset.num_sequences(), kTokens / 3);
  EXPECT_THAT(Read(dataset, 5, 1).targets, ElementsAre(0, 0, 0));
}

TEST_F(Data, PackingFillsSequencesWithWholeRows) {
  options_.seq_len = 5;
  options_.pack = true;
  folder_.Write("a.jsonl", "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [4, 5, 6, 7]}\n");
  folder_.Write("b.jsonl", "{\"input_ids\": [8, 9], \"labels\": [10, 11]}\n");
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Open({"*.jsonl"}));
  const Batch batch = Read(dataset, 0, 2);
  EXPECT_EQ(dataset.num_sequences(), 2);
  EXPECT_THAT(batch.inputs, ElementsAre(1, 2, 3, 8, 9, 4, 5, 6, 7, 0));
  EXPECT_THAT(batch.targets, ElementsAre(2, 3, kNo, 11, kNo, 5, 6, 7, kNo, kNo));
  EXPECT_THAT(dataset.LengthsAt(2), ElementsAre(3, 2));
  EXPECT_THAT(dataset.Count(), FieldsAre(3, 9, 6));
}

// Checkpoints hold these.
TEST_F(Data, FingerprintsNeverChange) {
  EXPECT_EQ(OpenFile("a.txt", "some\ntext")->fingerprint(), "203ed0a722f45ba1");
  EXPECT_EQ(OpenFile("b.md", "some\r\ntext")->fingerprint(), "203ed0a722f45ba1");
  EXPECT_NE(OpenFile("a.txt", "some\ntest")->fingerprint(), "203ed0a722f45ba1");
  EXPECT_EQ(OpenFile("a.jsonl", R"({"input_ids": [1, 2]})")->fingerprint(), "10169cfff192c563");
  EXPECT_NE(OpenFile("b.jsonl", R"({"input_ids": [1, 2], "labels": [1, 3]})")->fingerprint(),
            "10169cfff192c563");
  options_.pack = true;
  EXPECT_EQ(Open({"a.jsonl"})->fingerprint(), "3291a26cf0a89e55");
  EXPECT_EQ(OpenFile("a.bin", std::string(3 << 20, 'a'))->fingerprint(), "a202982dd950d85b");
}

class TokenizedData : public Data {
 protected:
  TokenizedData() {
    options_.vocab_size = tokenizer_.size();
    options_.tokenizer_folder = kTokenizer;
    options_.cache_folder = folder_.Path("cache");
    options_.least_cached_bytes = 0;
    options_.note = [this](std::string_view note) { notes_ += note; };
  }

  // With the scored tokens in brackets.
  std::string TextAt(const absl::StatusOr<Dataset>& dataset, int64_t position) const {
    const Batch batch = Read(dataset, position, 1);
    std::string text;
    for (int64_t i = 0; dataset.ok() && i < dataset->LengthsAt(position)[0]; ++i) {
      const std::string piece(tokenizer_.Decode(batch.inputs[i]));
      text += i > 0 && batch.targets[i - 1] != kNo ? "[" + piece + "]" : piece;
    }
    return absl::StrReplaceAll(text, {{"][", ""}});
  }

  std::string Entry() const {
    return folder_.Path("cache/" + ListFolder(folder_.Path("cache"))->at(0));
  }

  // It changes when the entry is made again.
  ino_t InodeOfEntry() const {
    struct stat info{};
    EXPECT_EQ(stat(Entry().c_str(), &info), 0);
    return info.st_ino;
  }

  static constexpr const char* kTokenizer = "trainer/data/tokenizer/testdata";
  const Tokenizer tokenizer_ = *Tokenizer::Open(kTokenizer);
  std::string notes_;
};

TEST_F(TokenizedData, FilesOfTextAreDocuments) {
  folder_.Write("a.txt", "The weft");
  folder_.Write("b.txt", "");
  folder_.Write("c.txt", "the warp.");
  const Tokens expected = *Encoder(tokenizer_).Encode("The weft<|endoftext|>the warp.");
  options_.seq_len = std::ssize(expected) - 1;
  EXPECT_THAT(Read(Open({"*.txt"}), 0, 1).targets,
              ElementsAreArray(std::span(expected).subspan(1)));
}

TEST_F(TokenizedData, RowsScoreWhatTheModelShouldSay) {
  options_.seq_len = 100;
  const absl::StatusOr<Dataset> dataset = OpenFile("a.jsonl", R"({"text": "A thread"}
      {"prompt": "Warp and", "completion": " weft"}
      {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]})");
  EXPECT_EQ(TextAt(dataset, 0), "A[ thread<|endoftext|>]");
  EXPECT_EQ(TextAt(dataset, 1), "Warp and[ weft<|endoftext|>]");
  EXPECT_EQ(TextAt(dataset, 2),
            "<|im_start|>system\nYou weave.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
            "<|im_start|>assistant\n[Yes?<|im_end|>]\n");
}

TEST_F(TokenizedData, LargeTextGivesTheTokensOfTheWholeHoweverItWasSaved) {
  std::string text;
  for (int i = 0; text.size() < 2'200'000; ++i) absl::StrAppend(&text, "é ", i, "  \n\n织");
  const Tokens expected = *Encoder(tokenizer_).Encode(text);
  options_.seq_len = std::ssize(expected) - 1;
  const absl::StatusOr<Dataset> clean = OpenFile("a.txt", text);
  EXPECT_TRUE(Read(clean, 0, 1).inputs == Tokens(expected.begin(), expected.end() - 1));
  const std::string windows = "\xEF\xBB\xBF" + absl::StrReplaceAll(text, {{"\n", "\r\n"}});
  EXPECT_EQ(OpenFile("b.txt", windows)->fingerprint(), clean->fingerprint());

  const int64_t last_line = 1 + std::ranges::count(text, '\n');
  EXPECT_THAT(OpenFile("a.txt", windows + "caf\xe9"),
              FailsWith(absl::StrCat("a.txt: line ", last_line, ": is not valid UTF-8")));
  EXPECT_THAT(OpenFile("a.txt", text + '\0'),
              FailsWith(absl::StrCat("line ", last_line, ": holds a zero")));
}

TEST_F(TokenizedData, ALineEndAcrossTwoBlocksIsOne) {
  const std::string row = R"({"input_ids": [1]})";
  const std::string first = row + std::string((1 << 20) - 1 - row.size(), ' ');
  EXPECT_THAT(OpenFile("a.jsonl", first + "\r\n" + row + "\r\n{}"), FailsWith("a.jsonl: line 3: "));
}

TEST_F(TokenizedData, NamesWhatIsWrong) {
  options_.seq_len = 100;
  const auto chat = [&](std::string_view row) {
    return OpenFile("a.jsonl", absl::StrCat("\n{\"messages\": ", row, "}"));
  };
  EXPECT_THAT(chat("[]"), FailsWith("a.jsonl: line 2: messages: expected a list of messages"));
  EXPECT_THAT(chat(R"([{"from": "gpt"}])"), FailsWith("expected a string as content in {\"from\""));
  EXPECT_THAT(chat(R"([{"role": "user", "content": "a"}])"), FailsWith("nothing would be scored"));
  EXPECT_THAT(chat(R"([{"role": "assistant", "content": "", "tool_calls": [1]}])"),
              FailsWith("expected a tool call with a name"));
  options_.vocab_size = 421;
  EXPECT_THAT(OpenFile("a.txt", "a\n<|im_end|>"),
              FailsWith("a.txt: line 2: token 422 is outside the model's vocabulary of 421"));
  EXPECT_EQ(notes_, "");
}

TEST_F(TokenizedData, OnlyTextNeedsATokenizerThatWeftReads) {
  options_.tokenizer_folder = folder_.path();
  EXPECT_THAT(OpenFile("a.txt", "plain text"), FailsWith("has no tokenizer.json"));
  EXPECT_THAT(OpenFile("a.jsonl", R"({"text": "a"})"), FailsWith("has no tokenizer.json"));
  EXPECT_OK(OpenFile("a.jsonl", R"({"text": "a", "input_ids": [1]})"));
  EXPECT_OK(OpenFile("a.bin", BytesOf<uint16_t>({1, 2, 3, 4})));
}

TEST_F(TokenizedData, TheCacheFollowsTheFilesAndMendsItself) {
  const absl::StatusOr<Dataset> first = OpenFile("a.txt", "over and under");
  const ino_t made = InodeOfEntry();
  EXPECT_EQ(Open({"a.txt"})->fingerprint(), first->fingerprint());
  EXPECT_EQ(InodeOfEntry(), made);

  const std::string whole(MappedFile::Open(Entry())->bytes());
  for (const std::string& damaged : {"\xFF" + whole.substr(1), whole.substr(2), std::string()}) {
    ASSERT_OK(WriteFile(Entry(), damaged));
    ASSERT_OK(WriteFile(Entry() + ".partial-0", "left by a killed process"));
    EXPECT_EQ(Open({"a.txt"})->fingerprint(), first->fingerprint());
    EXPECT_EQ(MappedFile::Open(Entry())->bytes(), whole);
  }
  EXPECT_NE(OpenFile("a.txt", "under and over")->fingerprint(), first->fingerprint());
  EXPECT_EQ(ListFolder(folder_.Path("cache"))->size(), 2);  // The entry and its lock.

  options_.tokenizer_folder = folder_.path();
  folder_.Write("tokenizer.json", *ReadText(JoinPath(kTokenizer, "tokenizer.json")));
  const std::string before = Open({"a.txt"})->fingerprint();
  folder_.Write("tokenizer_config.json", R"({"pad_token": "v"})");
  EXPECT_NE(Open({"a.txt"})->fingerprint(), before);
  EXPECT_EQ(notes_, "");
}

TEST_F(TokenizedData, DoesWithoutACacheThatCannotBeWritten) {
  const std::string expected = OpenFile("a.txt", "over and under")->fingerprint();
  options_.cache_folder = folder_.Path("a.txt/cache");
  EXPECT_EQ(Open({"a.txt"})->fingerprint(), expected);
  EXPECT_THAT(notes_, HasSubstr("the tokens are not cached"));
}

TEST(TokenCache, OneOfManyReadersMakesAnEntry) {
  const ScratchFolder folder;
  std::atomic<int> made = 0;
  const auto read = [&] {
    const auto make = [&](ByteSink sink) {
      ++made;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      return sink("tokens");
    };
    EXPECT_EQ(ReadOrMake({folder.path()}, {1, 2}, make, [](std::string_view) { FAIL(); })->bytes(),
              "tokens");
  };
  std::vector<std::thread> readers(8);
  for (std::thread& reader : readers) reader = std::thread(read);
  for (std::thread& reader : readers) reader.join();
  EXPECT_EQ(made, 1);
}

TEST_F(Data, RefusesBadFiles) {
  EXPECT_THAT(Open({}), FailsWith("data.train names no files"));
  EXPECT_THAT(Open({"a.txt"}), FailsWith("a.txt: no such file"));
  EXPECT_THAT(Open({"*.txt"}), FailsWith("*.txt: matches no file"));
  EXPECT_THAT(Open({"."}), FailsWith("is a folder"));
  EXPECT_THAT(OpenFile("a.txt", "abc"), FailsWith("a.txt: only 3 tokens"));
  EXPECT_THAT(OpenFile("a.gz", std::string("\x1F\x8B\x08\0", 4)), FailsWith("a.gz: is cut off"));
  EXPECT_THAT(OpenFile("a.bin", ""), FailsWith("a.bin: is empty"));
  EXPECT_THAT(OpenFile("a.bin", "odd"), FailsWith("a.bin: has 3 bytes, which is no whole number"));
  EXPECT_THAT(OpenFile("a.bin", "PK\x03\x04"), FailsWith("torch.save"));
  Tokens wide(300);
  std::iota(wide.begin(), wide.end(), 0);
  EXPECT_THAT(OpenFile("a.bin", BytesOf(wide)), FailsWith("32- or 64-bit tokens"));

  const std::string header = LlmcHeader(20240520, 1, 4);
  EXPECT_THAT(OpenFile("a.bin", header.substr(0, 100)), FailsWith("cut off in its llm.c header"));
  EXPECT_THAT(OpenFile("a.bin", header + "123456"), FailsWith("a.bin: is cut off: it has 1030"));
  EXPECT_THAT(OpenFile("a.bin", header + "1234567890"), FailsWith("a.bin: is too long"));
  EXPECT_THAT(OpenFile("a.bin", LlmcHeader(20240520, 7, 0)), FailsWith("llm.c version 7"));

  const auto megatron = [&](const std::string& index) {
    folder_.Write("m.idx", index);
    return OpenFile("m.bin", std::string(14, '\0'));
  };
  EXPECT_THAT(megatron(MegatronIndex(4, 4)), FailsWith("m.bin: is cut off"));
  EXPECT_THAT(megatron(MegatronIndex(7, 4)), FailsWith("m.idx: has dtype code 7"));
  EXPECT_THAT(megatron(MegatronIndex(8, 2).substr(0, 50)), FailsWith("m.idx: is cut off"));
  EXPECT_THAT(megatron("other"), FailsWith("m.idx: is not a Megatron index"));
  EXPECT_THAT(Open({"m.idx"}), FailsWith("name the .bin"));
}

TEST_F(Data, RefusesBadRows) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"input_ids": [1, 256]})", ": input_ids[1]: token 256 is outside"},
      {R"({"input_ids": [-100]})", ": input_ids[0]: token -100 is outside"},
      {R"({"input_ids": [1e30]})", ": input_ids[0]: expected a token"},
      {R"({"input_ids": [[1]]})", ": input_ids[0]: expected a token"},
      {R"({"input_ids": "1"})", ": input_ids: expected a list"},
      {R"({"input_ids": [1], "labels": [-1]})", ": labels[0]: token -1 is outside"},
      {R"({"input_ids": [1], "labels": []})", ": has 1 input_ids but 0 labels"},
      {R"({"input_ids": [0, 1], "attention_mask": [0, 1]})", ": attention_mask: expected ones"},
      {R"({"input_ids": [1, 2)", ", column 19: invalid JSON"},
      {R"({"text": 1})", ": text: expected a string"},
      {R"({"messages": []})", ": messages: the model has no tokenizer"},
      {R"({"prompt": "a"})", ": expected an object with input_ids"},
      {"[1, 2]", ": expected an object, found [1, 2]"},
      {std::string(100'000, '['), ", column 65: nested"},
  };
  for (const auto& [row, message] : cases) {
    EXPECT_THAT(OpenFile("a.jsonl", "{\"input_ids\": [1]}\n\n" + row),
                FailsWith("a.jsonl: line 3" + message));
  }
  EXPECT_THAT(OpenFile("a.jsonl", "\n\n"), FailsWith("a.jsonl: is empty"));
}

}  // namespace
}  // namespace weft::trainer
