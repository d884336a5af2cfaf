// What tokenizing leaves behind: the cache's entries, token files and lines of progress.
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/data/dataset.h"
#include "trainer/data/text/write_tokens.h"
#include "trainer/data/token_cache.h"
#include "trainer/io/path.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;

TEST(TokenCache, DropsTheEntriesThatWentUnusedLongest) {
  const ScratchFolder folder;
  folder.Write("notes.txt", std::string(5000, 'x'));
  const auto path = [&](int name) { return folder.Path(absl::StrFormat("%016x.v5", name)); };
  const auto use = [&](int name, int64_t limit = 3500) {
    const auto make = [](ByteSink sink) { return sink(std::string(1000, 't')); };
    return ReadOrMake({folder.path(), limit}, {static_cast<uint64_t>(name), 0}, make,
                      [](std::string_view) { FAIL(); });
  };
  const auto kept = [&] {
    std::vector<int> names;
    for (int name = 1; name <= 5; ++name) {
      if (PathExists(path(name))) names.push_back(name);
    }
    return names;
  };
  for (const int name : {1, 2, 3}) {
    ASSERT_OK(use(name));
    const std::array<timespec, 2> long_ago = {{{name, 0}, {name, 0}}};
    utimensat(AT_FDCWD, path(name).c_str(), long_ago.data(), 0);
  }
  ASSERT_OK(use(1));
  ASSERT_OK(use(4));
  EXPECT_THAT(kept(), ElementsAre(1, 3, 4));

  const absl::StatusOr<TokenBytes> in_use = use(3);
  ASSERT_OK(use(5, /*limit=*/1));
  EXPECT_THAT(kept(), ElementsAre(3, 5));
  EXPECT_FALSE(PathExists(path(1) + ".lock"));
  EXPECT_TRUE(PathExists(folder.Path("notes.txt")));
}

class TokenShards : public ::testing::Test {
 protected:
  absl::StatusOr<WrittenTokens> Write(std::string_view text, int64_t tokens_per_file,
                                      const std::string& name = "a.bin") {
    folder_.Write("a.txt", text);
    const std::vector<DataFile> files = {{folder_.Path("a.txt"), {.kind = DataKind::kText}}};
    TokenizingProgress progress(
        files, [&](std::string_view line) { lines_ += line; }, std::chrono::seconds(0));
    return WriteTokenFiles(files, TextFormat::Open("", 256, std::nullopt), out_.Path(name),
                           tokens_per_file, progress);
  }

  ScratchFolder folder_, out_;
  std::string lines_;
};

TEST_F(TokenShards, ReadAsTheOneFileWould) {
  ASSERT_OK(Write("another corpus", 99, "a[1]-2023.bin"));
  ASSERT_OK_AND_ASSIGN(const WrittenTokens written, Write("ABCDEFG", 3, "a[1].bin"));
  EXPECT_EQ(written.files, 3);
  EXPECT_THAT(lines_, ::testing::HasSubstr("%, at line 1 of " + folder_.Path("a.txt")));
  ASSERT_OK_AND_ASSIGN(
      const Dataset data,
      Dataset::Open({.files = {written.pattern}, .seq_len = 6, .vocab_size = 256}));
  EXPECT_EQ(data.num_sequences(), 1);
  std::vector<int32_t> inputs(6), targets(6);
  ASSERT_OK(data.Fill(0, 1, inputs, targets));
  EXPECT_THAT(targets, ElementsAre('B', 'C', 'D', 'E', 'F', 'G'));
}

TEST_F(TokenShards, AreNotWrittenUnderAMistypedMapping) {
  const std::vector<DataFile> files = {
      {folder_.Write("a.jsonl", R"({"text": "a", "content": "b"})"),
       {.kind = DataKind::kRows, .fields = {{"text", "contnet"}}}}};
  TokenizingProgress progress(files, [](std::string_view) {});
  EXPECT_THAT(WriteTokenFiles(files, TextFormat::Open("", 256, std::nullopt), out_.Path("a.bin"), 9,
                              progress),
              FailsWith(R"(no row has the field "contnet")"));
  EXPECT_THAT(*ListFolder(out_.path()), ElementsAre());
}

TEST_F(TokenShards, ReplaceAllOfAnEarlierCorpusAndNothingElse) {
  const auto files = [&] { return *ListFolder(out_.path()); };
  ASSERT_OK(Write("ABC", 3));
  EXPECT_THAT(files(), ElementsAre("a.bin"));
  ASSERT_OK(Write("ABC", 1));
  EXPECT_THAT(files(), ElementsAre("a-00000.bin", "a-00001.bin", "a-00002.bin"));
  ASSERT_OK(Write("ABC", 2));
  EXPECT_THAT(Write("ABCDEF\xFF", 1), FailsWith("UTF-8"));
  EXPECT_THAT(files(), ElementsAre("a-00000.bin", "a-00001.bin"));
  ASSERT_OK(Write("ABC", 3));
  EXPECT_THAT(files(), ElementsAre("a.bin"));

  ASSERT_OK(Write("mine", 9, "a-00000.bin"));
  ASSERT_OK(Write("ABC", 3));
  EXPECT_THAT(Write("ABC", 2), FailsWith("a-00000.bin: exists, and is not part of"));
  EXPECT_THAT(files(), ElementsAre("a-00000.bin", "a.bin"));
}

}  // namespace
}  // namespace weft::trainer
