#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "autograd/base/window.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/safetensors.h"
#include "trainer/io/text.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using std::string_view_literals::operator""sv;
using ::testing::ElementsAre;

TEST(Path, SplitsAndJoins) {
  EXPECT_EQ(JoinPath("a/", "b"), "a/b");
  EXPECT_EQ(JoinPath("a", "/b"), "/b");
  EXPECT_EQ(FolderOf("/b"), "/");
  EXPECT_EQ(FolderOf("b"), "");
  EXPECT_EQ(ExtensionOf("a.b/c.tar.GZ"), ".gz");
  EXPECT_EQ(ExtensionOf("a.b/.hidden"), "");
  EXPECT_EQ(ResolvePath("./a", "/base"), "/base/a");
}

TEST(InputFile, RefusesWhatIsNotAFile) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo(folder.Path("pipe").c_str(), 0600), 0);
  EXPECT_THAT(InputFile::Open(folder.Path("pipe")), FailsWith("pipe: is a pipe"));
  EXPECT_THAT(InputFile::Open(folder.path()), FailsWith("is a folder"));
  EXPECT_THAT(InputFile::Open(folder.Path("x")), FailsWith("x: cannot open: No such file"));
  EXPECT_THAT(InputFile::Open(folder.Write("w", "version https://git-lfs\noid sha256:0\n")),
              FailsWith("git lfs pull"));
}

TEST(MappedFile, StaysReadableAfterEviction) {
  const ScratchFolder folder;
  const std::string contents = std::string(5 << 20, 'a') + "end";
  ASSERT_OK_AND_ASSIGN(const MappedFile file, MappedFile::Open(folder.Write("f", contents)));
  file.Evict(file.bytes().substr(contents.size() - 1));
  EXPECT_TRUE(file.bytes() == contents);
  EXPECT_EQ(MappedFile::Open(folder.Write("empty", ""))->bytes(), "");
}

TEST(AtomicFile, ChangesNothingUntilCommitted) {
  const ScratchFolder folder;
  const std::string path = folder.Write("f", "old");
  {
    ASSERT_OK_AND_ASSIGN(AtomicFile file, AtomicFile::Create(path));
    ASSERT_OK(file.Append("new"));
  }
  EXPECT_EQ(*ReadText(path), "old");
  EXPECT_THAT(*ListFolder(folder.path()), ElementsAre("f"));
  EXPECT_THAT(WriteFile(folder.path(), ""), FailsWith("cannot write: Is a directory"));
  EXPECT_THAT(CreateFolder(path), FailsWith("f: cannot create the folder"));
}

TEST(AtomicFile, KeepsTheOldFileWhenRoomRunsOut) {
  const ScratchFolder folder;
  const std::string path = folder.Write("f", "old");
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small{.rlim_cur = 100, .rlim_max = before.rlim_max};
  ASSERT_NE(std::signal(SIGXFSZ, SIG_IGN), SIG_ERR);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status status = WriteFile(path, std::string(1000, 'x'));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  EXPECT_THAT(status, FailsWith("f: cannot write: File too large"));
  EXPECT_EQ(status.code(), absl::StatusCode::kUnavailable);
  EXPECT_EQ(*ReadText(path), "old");
  EXPECT_THAT(*ListFolder(folder.path()), ElementsAre("f"));
}

// In blocks that cut characters and line ends in two.
absl::StatusOr<std::string> Decode(std::string_view bytes, const std::string& encoding = kUtf8) {
  TextDecoder decoder(encoding);
  std::string text;
  for (bool more = true; more;) {
    const std::string_view block = bytes.substr(0, 5);
    bytes.remove_prefix(block.size());
    WEFT_ASSIGN_OR_RETURN(const std::string decoded, decoder.Decode(block));
    text += decoded;
    more = !block.empty();
  }
  return text;
}

TEST(Text, ReadsTheSameHoweverItWasSaved) {
  for (const std::string_view saved : {
           "ab é😀\nc"sv,
           "\xEF\xBB\xBF"
           "ab é😀\r\nc"sv,
           "ab é😀\rc"sv,
           "\xFF\xFE"
           "a\0b\0 \0\xE9\0\x3D\xD8\0\xDE\r\0\n\0c\0"sv,
           "\xFE\xFF\0a\0b\0 \0\xE9\xD8\x3D\xDE\0\0\n\0c"sv,
           "\xFF\xFE\0\0a\0\0\0b\0\0\0 \0\0\0\xE9\0\0\0\0\xF6\1\0\n\0\0\0c\0\0\0"sv,
       }) {
    EXPECT_EQ(Decode(saved).value_or("error"), "ab é😀\nc");
  }
  EXPECT_EQ(Decode("").value_or("error"), "");
  EXPECT_EQ(Decode("\x90\x44", "shift_jis").value_or("error"), "織");
  // iconv holds a last letter back, in case an accent follows.
  EXPECT_EQ(Decode("ta", "windows-1258").value_or("error"), "ta");
}

TEST(Text, RefusesWhatIsNotText) {
  EXPECT_THAT(Decode("a\nb\1\0"sv), FailsWith("line 2: holds a zero byte"));
  EXPECT_THAT(Decode("a\r\nb\xE9."), FailsWith("line 2: is not valid UTF-8"));
  EXPECT_THAT(Decode("\xFF\xFEz\0z"sv), FailsWith("line 1: is not valid UTF-16LE"));
  EXPECT_THAT(Decode("\xFF\xFE\n\0\x3D\xD8"sv), FailsWith("line 2: is not valid UTF-16LE"));
  const ScratchFolder folder;
  EXPECT_THAT(ReadText(folder.Write("a.toml", "\n# caf\xE9\n")),
              FailsWith("a.toml: line 2: is not valid UTF-8; save it as UTF-8"));
}

TEST(Text, ACharacterOrALineEndAcrossTwoBlocksIsOne) {
  for (const size_t before : {1, 2, 3, 4, 5}) {
    const std::string start(10 - before, 'a');
    EXPECT_TRUE(Decode(start + "😀\r\nb").value_or("") == start + "😀\nb") << before;
  }
}

TEST(Json, PrintsWhatItParsed) {
  const std::string text =
      R"({"z": [1, -2.5, 1e-05, 10000.0], "a": {"b": null, "c": {}}, "é\n": [true, []]})";
  ASSERT_OK_AND_ASSIGN(Json json, ParseJson(text));
  EXPECT_EQ(json.Dump(), text);
  EXPECT_EQ(ParseJson(json.Dump(2))->Dump(), text);
  json.Set("z", 1);
  json.Set("new", "x");
  EXPECT_EQ(json.Find("z")->integer(), 1);
  EXPECT_EQ(*json.Find("new")->string(), "x");
  EXPECT_EQ(json.Find("absent"), nullptr);
}

TEST(Json, GivesAnIntegerOnlyWhereItIsExact) {
  EXPECT_EQ(ParseJson("1e3")->integer(), 1000);
  for (const char* text : {"1.5", "1e300", "18446744073709551615", "true", "\"1\""}) {
    EXPECT_FALSE(ParseJson(text)->integer().has_value()) << text;
  }
}

TEST(Json, SaysWhereAndWhy) {
  EXPECT_THAT(ParseJson("{\n \"é\": x}"), FailsWith("line 2, column 7: invalid JSON: invalid lit"));
  EXPECT_THAT(ParseJson("[1,", 7), FailsWith("line 7, column 3: invalid JSON: unexpected end"));
  EXPECT_THAT(ParseJson("[NaN]"), FailsWith("invalid literal, at \"NaN]\""));
  EXPECT_THAT(ParseJson("1e999"), FailsWith("number overflow"));
  EXPECT_THAT(ParseJson(R"({"a": 1, "a": 2})"), FailsWith("\"a\" twice"));
  EXPECT_THAT(ParseJson(std::string(1'000'000, '[')), FailsWith("column 65: nested over 64 deep"));
  const ScratchFolder folder;
  EXPECT_THAT(ReadJsonObject(folder.Write("a.json", "\n")), FailsWith("a.json: is empty"));
  EXPECT_THAT(ReadJsonObject(folder.Write("a.json", "[]")), FailsWith("expected a JSON object"));
}

TEST(Limits, RefuseWhatNoUserBrings) {
  std::string zeros = "[";
  for (int i = 0; i < 10'000'000; ++i) zeros += "0,";
  EXPECT_THAT(ParseJson(zeros + "0]"), FailsWith("more than 10000000 values"));
  EXPECT_OK(ParseJson("[1, 2]", /*first_line=*/1, /*max_values=*/3));
  EXPECT_THAT(ParseJson("[1, 2]", /*first_line=*/1, /*max_values=*/2), FailsWith("more than 2"));
  const ScratchFolder folder;
  const std::string path = folder.Write("big.json", "{}");
  ASSERT_EQ(truncate(path.c_str(), int64_t{1} << 33), 0);
  EXPECT_THAT(ReadJsonObject(path),
              FailsWith("has 8589934592 bytes; such a file may have 67108864"));
}

std::string Safetensors(std::string_view header, std::string_view data) {
  return absl::StrCat(BytesOf<uint64_t>({header.size()}), header, data);
}

TEST(Safetensors, ReadsAnyWindowOfWhatWasWritten) {
  const ScratchFolder folder;
  const std::string path = folder.Path("m.safetensors");
  const std::vector<NamedShape> tensors = {{"scalar", {}}, {"none", {0, 3}}, {"cube", {3, 4, 5}}};
  std::vector<float> cube(60);
  std::iota(cube.begin(), cube.end(), 0.0F);
  ASSERT_OK_AND_ASSIGN(SafetensorsWriter writer, SafetensorsWriter::Create(path, tensors));
  EXPECT_THAT(writer.Append(cube), FailsWith("tensor scalar has shape []"));
  ASSERT_OK(writer.Append(std::vector{7.0F}));
  ASSERT_OK(writer.Append({}));
  EXPECT_THAT(writer.Commit(), FailsWith("tensor cube is not written"));
  ASSERT_OK(writer.Append(cube));
  ASSERT_OK(writer.Commit());

  ASSERT_OK_AND_ASSIGN(const SafetensorsReader reader, SafetensorsReader::Open(path));
  EXPECT_THAT(reader.Names(), ElementsAre("cube", "none", "scalar"));
  float scalar = 0;
  ASSERT_OK(reader.Read("scalar", Window{}, {&scalar, 1}));
  EXPECT_EQ(scalar, 7);
  const Window whole = Window::Whole(tensors[2].shape);
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    Window window;
    for (const int64_t extent : whole.shape) {
      window.offset.push_back(static_cast<int64_t>(random()) % extent);
      window.shape.push_back(static_cast<int64_t>(random()) % (extent - window.offset.back() + 1));
    }
    std::vector<float> expected(window.size());
    std::vector<float> got(window.size());
    CopyShared(whole, cube.data(), window, expected.data(), sizeof(float));
    ASSERT_OK(reader.Read("cube", window, got));
    EXPECT_EQ(got, expected);
  }
  EXPECT_THAT(reader.Read("cube", {{3, 0, 0}, {1, 1, 1}}, {&scalar, 1}), FailsWith("cannot read"));
  EXPECT_THAT(reader.Read("other", {}, {&scalar, 1}), FailsWith("has no tensor other"));
}

TEST(Safetensors, WidensEveryHalf) {
  const ScratchFolder folder;
  std::vector<uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  const std::string file =
      Safetensors(R"({"h": {"dtype": "F16", "shape": [65536], "data_offsets": [0, 131072]},
                      "b": {"dtype": "BF16", "shape": [2], "data_offsets": [131072, 131076]},
                      "mask": {"dtype": "BOOL", "shape": [1], "data_offsets": [131076, 131077]}})",
                  BytesOf(bits) + BytesOf<uint16_t>({0x3F80, 0xC020}) + "\1");
  ASSERT_OK_AND_ASSIGN(const auto reader, SafetensorsReader::Open(folder.Write("m", file)));
  std::vector<float> values(bits.size());
  ASSERT_OK(reader.Read("h", Window::Whole({65536}), values));
  for (int half = 0; half < 0x7C00; ++half) {
    const int exponent = half >> 10;
    const int fraction = half & 0x3FF;
    const double expected =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    ASSERT_EQ(values[half], expected);
    ASSERT_EQ(values[half | 0x8000], -expected);
  }
  EXPECT_EQ(values[0xFC00], -std::numeric_limits<float>::infinity());
  EXPECT_TRUE(std::isnan(values[0x7E00]));
  values.resize(2);
  ASSERT_OK(reader.Read("b", Window::Whole({2}), values));
  EXPECT_THAT(values, ElementsAre(1, -2.5));
  EXPECT_THAT(reader.ShapeOf("mask"), FailsWith("tensor mask is BOOL"));
}

std::string Entry(std::string_view name, std::string_view shape, std::string_view offsets) {
  return absl::StrCat("\"", name, R"(": {"dtype": "F32", "shape": )", shape,
                      ", \"data_offsets\": ", offsets, "}");
}

TEST(Safetensors, RefusesDamagedFiles) {
  const ScratchFolder folder;
  const auto open = [&](std::string_view file) {
    return SafetensorsReader::Open(folder.Write("m.safetensors", file)).status();
  };
  const auto with = [&](const std::string& entries, size_t bytes) {
    return Safetensors("{" + entries + "}", std::string(bytes, 'x'));
  };
  const std::string a = Entry("a", "[2]", "[0, 8]");
  const std::string whole = with(a, 8);
  ASSERT_OK(open(whole));
  EXPECT_THAT(open(""), FailsWith("m.safetensors: is empty"));
  for (size_t size = 1; size < whole.size(); ++size) {
    EXPECT_THAT(open(whole.substr(0, size)), FailsWith("m.safetensors: is cut off"));
  }
  EXPECT_THAT(open("<!DOCTYPE html>"), FailsWith("is not a safetensors file"));
  EXPECT_THAT(open(Safetensors("[]", "")), FailsWith("not a JSON object"));
  EXPECT_THAT(open(with(a, 9)), FailsWith("1 bytes after its tensors"));
  EXPECT_THAT(open(with(a + "," + a, 8)), FailsWith("\"a\" twice"));
  EXPECT_THAT(open(with(a + "," + Entry("b", "[1]", "[4, 8]"), 8)),
              FailsWith("b: starts at byte 4"));
  EXPECT_THAT(open(with(Entry("a", "[1]", "[4, 8]"), 8)), FailsWith("a: starts at byte 4"));
  EXPECT_THAT(open(with(Entry("a", "[3]", "[0, 8]"), 8)), FailsWith("does not match the 8 bytes"));
  EXPECT_THAT(open(with(Entry("a", "[-2]", "[0, 8]"), 8)), FailsWith("a: expected a dtype"));
  EXPECT_THAT(open(with(Entry("a", "[4294967296, 4294967296]", "[0, 0]"), 0)),
              FailsWith("does not match"));
  EXPECT_THAT(open(with(R"("a": {"dtype": "I64", "shape": [2], "data_offsets": [0, 8]})", 8)),
              FailsWith("I64[2] does not match"));
  EXPECT_THAT(open(with(R"("__metadata__": {"step": 3})", 0)), FailsWith("an object of strings"));
  EXPECT_THAT(open(with(Entry("a", Json(Json::Array(33, 1)).Dump(), "[0, 4]"), 4)),
              FailsWith("more than 32 axes"));
  EXPECT_THAT(open(BytesOf<uint64_t>({100'000'001})), FailsWith("the limit is 100000000"));
  EXPECT_THAT(open(BytesOf<uint64_t>({100'000'000})), FailsWith("is cut off in its header"));
}

TEST(Safetensors, FollowsAnIndex) {
  const ScratchFolder folder;
  folder.Write("1", Safetensors("{" + Entry("a", "[1]", "[0, 4]") + "}", BytesOf<float>({1})));
  folder.Write("2", Safetensors("{" + Entry("b", "[1]", "[0, 4]") + "}", BytesOf<float>({2})));
  const auto open = [&](const std::string& map) {
    return SafetensorsReader::Open(folder.Write("index.json", "{\"weight_map\": " + map + "}"));
  };
  ASSERT_OK_AND_ASSIGN(const SafetensorsReader reader, open(R"({"a": "1", "b": "2"})"));
  float value = 0;
  ASSERT_OK(reader.Read("b", Window::Whole({1}), {&value, 1}));
  EXPECT_EQ(value, 2);
  EXPECT_THAT(open(R"({"a": "1", "b": "3"})"), FailsWith("/3: cannot open"));
  EXPECT_THAT(open(R"({"a": "1", "b": "1"})"), FailsWith("/1: has no tensor b"));
  EXPECT_THAT(open(R"({"a": 1})"), FailsWith("index.json: tensor a: expected a file"));
  EXPECT_THAT(open("3"), FailsWith("index.json: has no weight_map"));
}

}  // namespace
}  // namespace weft::trainer
