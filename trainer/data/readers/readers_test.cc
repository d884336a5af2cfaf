// A file gives the same rows however it was saved, or is refused by name.
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/data_file.h"
#include "trainer/data/readers/duckdb.h"
#include "trainer/data/readers/json_lines.h"
#include "trainer/data/token_file.h"
#include "trainer/io/json.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using std::string_view_literals::operator""sv;
using ::testing::HasSubstr;

std::string Gzipped(std::string_view text) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Zstded(std::string_view text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

std::string Repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

class Readers : public ::testing::Test {
 protected:
  // The rows, each as Json::Dump writes it and with a line end; or else the error.
  std::string Rows(std::string_view name, std::string_view bytes, bool numbered = false) const {
    const absl::StatusOr<std::string> text = JsonLinesOf(folder_.Write(name, bytes));
    if (!text.ok()) return std::string(text.status().message());
    std::string rows;
    int number = 0;
    for (const std::string_view line : absl::StrSplit(*text, '\n')) {
      ++number;
      if (line.empty()) continue;
      if (numbered) absl::StrAppend(&rows, number, " ");
      absl::StrAppend(&rows, ParseJson(line).value_or("invalid").Dump(), "\n");
    }
    return rows;
  }

  absl::StatusOr<std::string> JsonLinesOf(const std::string& path) const {
    WEFT_ASSIGN_OR_RETURN(const std::vector<DataFile> files, IdentifyFiles({&path, 1}, format_));
    std::string text;
    const auto append = [&](std::string_view block) {
      text += block;
      return absl::OkStatus();
    };
    ReadProgress progress = 0;
    WEFT_RETURN_IF_ERROR(ReadJsonLines(files[0], append, progress));
    EXPECT_EQ(progress, 1);
    return text;
  }

  std::string ParquetOf(std::string_view select) const {
    const std::string path = folder_.Path("made");
    absl::StatusOr<Query> copy =
        Query::Start(absl::StrCat("COPY (", select, ") TO ", SqlString(path), " (FORMAT parquet)"));
    EXPECT_OK(copy);
    return std::string(MappedFile::Open(path)->bytes());
  }

  ScratchFolder folder_;
  DataFormat format_;
};

constexpr std::string_view kPairs = R"({"prompt": "007", "completion": "1.50"}
{"prompt": "a, \"b\"; c", "completion": "NULL"}
{"prompt": "# é\\n", "completion": "two\nlines"}
)";
constexpr std::string_view kHeader = "prompt,completion\n";
constexpr std::string_view kBody = "007,1.50\n\"a, \"\"b\"\"; c\",NULL\n# é\\n,\"two\nlines\"\n";
constexpr std::string_view kPairsSql =
    R"(FROM (VALUES ('007', '1.50'), ('a, "b"; c', 'NULL'), ('# é\n', 'two' || chr(10) || 'lines'))
       AS t(prompt, completion))";

TEST_F(Readers, EveryFormGivesTheSameRowsUnderAnyName) {
  const std::string csv = absl::StrCat(kHeader, kBody);
  const std::string array =
      Json(Json::Array{Json::Object{{"prompt", "007"}, {"completion", "1.50"}},
                       Json::Object{{"prompt", "a, \"b\"; c"}, {"completion", "NULL"}},
                       Json::Object{{"prompt", "# é\\n"}, {"completion", "two\nlines"}}})
          .Dump(2);
  const std::vector<std::pair<std::string, std::string>> forms = {
      {".csv", csv},
      {".CSV.zst", Zstded(csv)},
      {".json", array},
      {".json.gz", Gzipped(array)},
      {".json.gz", Gzipped(kPairs)},
      {".jsonl.gz", Gzipped(kPairs.substr(0, 9)) + Gzipped(kPairs.substr(9)) + std::string(9, 0)},
      {".jsonl.zst", Zstded(kPairs.substr(0, 9)) + Zstded(kPairs.substr(9))},
      {".parquet", ParquetOf(kPairsSql)},
      {".parquet.gzip", ParquetOf(kPairsSql)}};
  for (const auto& [ending, bytes] : forms) {
    folder_.Write("a1" + ending, "what a glob would match");
    for (const std::string name : {"a[1]*", "it's'); --", "s3:x", "prompt=v/a"})
      EXPECT_EQ(Rows(name + ending, bytes), kPairs) << name << ending;
  }
}

TEST_F(Readers, ACsvReadsTheSameHoweverItWasSaved) {
  for (const std::string& saved : {
           absl::StrCat("\xEF\xBB\xBF", kHeader, kBody),
           absl::StrCat("Prompts of March,\n,\n", kHeader, ",\n\n   \n", kBody, ",\n,"),
           absl::StrCat("Messages,\n", kHeader, kBody),
           absl::StrCat("Conversations\nExported 2024-03-01\n", kHeader, kBody),
           absl::StrCat("sep=,\n# 5\" nails\n prompt ,completion,\n", kBody),
           absl::StrCat(kHeader, kBody.substr(0, 9), "\xEF\xBB\xBF", kHeader, kBody.substr(9)),
           std::string("prompt;completion\r\n007;1.50;\r\n\"a, \"\"b\"\"; c\";NULL\r\n"
                       "# é\\n;\"two\r\nlines\""),
           std::string("\tprompt\tcompletion\n0\t007\t1.50\n1\ta, \"b\"; c\tNULL\n2\t# "
                       "é\\n\t\"two\nlines\""),
           std::string("prompt, completion\n007, 1.50\n\"a, \"\"b\"\"; c\", NULL\n"
                       "# é\\n, \"two\nlines\"\n"),
       }) {
    EXPECT_EQ(Rows("a.csv", saved), kPairs) << saved;
  }
  EXPECT_EQ(Rows("a.csv", "\xFF\xFEt\0e\0x\0t\0\n\0\xE9\0"sv), "{\"text\": \"é\"}\n");
  format_.encoding = "windows-1252";
  EXPECT_EQ(Rows("a.csv", "text\n\xE9"), "{\"text\": \"é\"}\n");
}

TEST_F(Readers, ACsvKeepsItsCellsAndItsRowNumbers) {
  EXPECT_EQ(Rows("a.csv", "Report\n\nText\nOne, two; three\n\"4, 5\"\n", /*numbered=*/true),
            "4 {\"Text\": \"One, two; three\"}\n5 {\"Text\": \"4, 5\"}\n");
  EXPECT_EQ(Rows("a.csv", "text,\"a\nb\"\n x ,\n,kg\ny\n", /*numbered=*/true),
            "2 {\"text\": \" x \", \"a\\nb\": \"\"}\n4 {\"text\": \"y\"}\n");
  EXPECT_EQ(Rows("a.csv", "type,body\ntext,hi\n"), "{\"type\": \"text\", \"body\": \"hi\"}\n");
  format_.fields = {{"text", "body"}};
  EXPECT_EQ(Rows("a.csv", "Report\nBody\nhi\n"), "{\"Body\": \"hi\"}\n");
}

TEST_F(Readers, AHeaderOfOneFieldIsFoundBelowTitlesAndNotes) {
  for (const char* above : {"Text\nCollected in March\n", "Support tickets, March 2024\n\n",
                            "Support tickets, March 2024\n", "Author,Bob\nDate,2024-03-01\n\n",
                            "System,Zendesk\n,\n", "Output\n"}) {
    EXPECT_EQ(Rows("a.csv", absl::StrCat(above, "id,text\n1,hello")),
              "{\"id\": \"1\", \"text\": \"hello\"}\n")
        << above;
  }
  EXPECT_EQ(Rows("a.csv", "Messages\ntext\nhi\n"), "{\"text\": \"hi\"}\n");
  EXPECT_EQ(Rows("a.csv", "text;Notes, misc\nhello;x"),
            "{\"text\": \"hello\", \"Notes, misc\": \"x\"}\n");
  EXPECT_EQ(Rows("a.csv", "Author,Bob\n\nq,a\nx,y\n"), "{\"q\": \"x\", \"a\": \"y\"}\n");
}

TEST_F(Readers, AValueThatNamesAFieldIsNeverTakenForTheHeader) {
  EXPECT_EQ(Rows("a.csv", "text\nText, call\nBye\ntext\n"),
            "{\"text\": \"Text, call\"}\n{\"text\": \"Bye\"}\n{\"text\": \"text\"}\n");
  for (const char* table : {"text\nText, call or email us\nHello, world\nBye, now\n",
                            "type,body\ntext,hi\nimage,a.png\n"}) {
    EXPECT_THAT(Rows("a.csv", table), HasSubstr("row 1 and row 2 could each be the header"));
  }
}

TEST_F(Readers, ASpaceBeforeAQuoteIsTextUnlessACommaPrecedesIt) {
  EXPECT_EQ(Rows("a.tsv", "prompt\tcompletion\n \"a\" b\t \"hi\"\n\"c \"\"d\"\"\"\t\"e \"\n"),
            R"({"prompt": " \"a\" b", "completion": " \"hi\""})"
            "\n"
            R"({"prompt": "c \"d\"", "completion": "e "})"
            "\n");
  EXPECT_EQ(Rows("a.csv", "prompt,completion\n\"a\", \"b, c\"\n"),
            "{\"prompt\": \"a\", \"completion\": \"b, c\"}\n");
}

TEST_F(Readers, ANoteBelowATableIsNotARow) {
  for (const char* table : {"prompt,completion\na,b\nc,d\nExported on 1 March,\nPage 1,\n",
                            "text,label\na,b\n,\nExported on 1 March,\n"}) {
    EXPECT_THAT(Rows("a.csv", table), HasSubstr("row 4: seems to be a note below the table"));
  }
  for (const char* table : {"prompt,completion\na,\nb,c\nlast,\n", "text,label\na,b\nlast,\n"})
    EXPECT_THAT(Rows("a.csv", table), HasSubstr("\"last\""));
}

TEST_F(Readers, ACsvHasALimitOnItsColumnsButNotOnItsCommas) {
  const std::string ids = Repeated("123,", 40'000);
  EXPECT_THAT(Rows("a.csv", ids), HasSubstr("a.csv: row 1: has over the limit of 1024 columns"));
  EXPECT_EQ(Rows("a.csv", "text\n" + ids), "{\"text\": \"" + ids + "\"}\n");
}

TEST_F(Readers, RefusesABrokenCsv) {
  for (const auto& [body, message] : {std::pair{"a,b\nc,d,e\n", "row 3: has more cells"},
                                      {"a,b\nc,d,e,f\n", "row 3: has more cells"},
                                      {"a,b\n\"Hi,\" he said,d\n", "row 3: a cell starts with a"},
                                      {"a,b\nc,\"cut off", "row 3: a cell starts with a quote"},
                                      {"a,b\n\"cut\noff\n", "row 3: a cell starts with a quote"},
                                      {"a,b\nc", "row 3: is cut off"}}) {
    EXPECT_THAT(Rows("a.csv", absl::StrCat(kHeader, body)),
                HasSubstr(absl::StrCat("a.csv: ", message)));
  }
  EXPECT_THAT(Rows("a.csv", "text,n\na,1\nTotal,1\n,\n"), HasSubstr("row 3: seems to hold totals"));
  EXPECT_THAT(Rows("a.csv", "text,text\na,b\n"), HasSubstr("two columns are named \"text\""));
  EXPECT_THAT(Rows("a.csv", "```csv\ntext\na\n```\n"), HasSubstr("row 1: is a Markdown fence"));
  EXPECT_THAT(Rows("a.csv", "\n,,\n"), HasSubstr("a.csv: is empty"));
  // Faults far from the start, and faults that leave most of the file unread.
  const std::string many = Repeated("a,b\n", 300'000);
  EXPECT_THAT(Rows("a.csv", absl::StrCat(kHeader, many, "\xE9,b\n")),
              HasSubstr("a.csv: line 300002: is not valid UTF-8"));
  EXPECT_THAT(Rows("a.csv", absl::StrCat(kHeader, "a,b,c\n", Repeated(many, 20))),
              HasSubstr("a.csv: row 2: has more cells"));
  EXPECT_THAT(
      Rows("a.csv", absl::StrCat(kHeader, "a,\"", Repeated(std::string(999, 'a') + "\n", 70'000))),
      HasSubstr("a.csv: row 2: is over 16 MiB"));
}

TEST_F(Readers, JsonRowsKeepTheirTypesAndOrder) {
  constexpr std::string_view kRows = "{\"b\": 1, \"a\": [1, \"x\"]}\n{\"b\": \"2020-01-01\"}\n";
  EXPECT_EQ(Rows("a.json", R"([{"b": 1, "a": [1, "x"]}, {"b": "2020-01-01"}])"), kRows);
  EXPECT_EQ(Rows("a.json", "{\n\"b\": 1,\n\"a\": [1, \"x\"]\n}\n{\n\"b\": \"2020-01-01\"}"), kRows);
  EXPECT_EQ(Rows("a.json", "{ \"b\": 1,\n \"a\": [1, \"x\"] }\n{\"b\": \"2020-01-01\"}"), kRows);
}

TEST_F(Readers, RefusesAJsonArrayThatIsCutOffAnywhere) {
  constexpr std::string_view kArray = R"([{"a": [1]}, {"b": "]"} ])";
  for (size_t size = 1; size < kArray.size(); ++size)
    EXPECT_THAT(Rows("a.json", kArray.substr(0, size)), HasSubstr("is cut off")) << size;
  EXPECT_THAT(Rows("a.json", R"([{"a": 1}, {"a": x}])"), HasSubstr("a.json: row 2: "));
  EXPECT_THAT(Rows("a.json", R"([{"a": 1}] [{"a": 2}])"), HasSubstr("not valid JSON"));
}

TEST_F(Readers, ParquetNests) {
  const std::string parquet = ParquetOf(R"(SELECT [{role: 'user', name: NULL::VARCHAR}] AS messages,
      [5, -100] AS "it's", true AS train, 'nan'::DOUBLE AS score, NULL::VARCHAR AS system,
      '\xFF'::BLOB AS image, encode('é') AS text)");
  EXPECT_EQ(Rows("a.parquet", parquet),
            R"({"messages": [{"role": "user", "name": null}], "it's": [5, -100], "train": true, )"
            R"("score": null, "system": null, "text": "é"})"
            "\n");
}

TEST_F(Readers, ParquetKeepsNamesThatDifferOnlyInCaseOrRefusesThem) {
  // DuckDB cannot write such names either, so they are put in afterwards.
  const auto rows = [&](std::string_view select) {
    return Rows("a.parquet", absl::StrReplaceAll(ParquetOf(select), {{"Qext", "Text"}}));
  };
  EXPECT_EQ(rows("SELECT 'a' AS Qext, {n: 1} AS meta, 'b' AS text"),
            "{\"Text\": \"a\", \"meta\": {\"n\": 1}, \"text\": \"b\"}\n");
  EXPECT_THAT(rows("SELECT 1 AS n, [{arguments: {Qext: 1, text: 2}}] AS messages"),
              HasSubstr(R"(the column "messages" has members named "text" in two letter cases)"));
  EXPECT_THAT(rows("SELECT {Qext: 1, text: 2} AS meta, 'b' AS text"), HasSubstr(R"("text": "b")"));
}

TEST_F(Readers, RefusesPackedFilesThatAreCutOffOrCorrupt) {
  for (const auto& [name, bytes] : {std::pair{"a.jsonl.gz", Gzipped(kPairs)},
                                    {"a.jsonl.zst", Zstded(kPairs)},
                                    {"a.parquet", ParquetOf(kPairsSql)}}) {
    for (const size_t size : {size_t{5}, bytes.size() / 2, bytes.size() - 1})
      EXPECT_THAT(Rows(name, bytes.substr(0, size)), HasSubstr(absl::StrCat(name, ": is cut off")));
    EXPECT_THAT(Rows(name, bytes + "more bytes"), HasSubstr("corrupt"));
  }
  std::string flipped = Gzipped(kPairs);
  flipped[flipped.size() - 6] ^= 1;
  EXPECT_THAT(Rows("a.jsonl.gz", flipped), HasSubstr("a.jsonl.gz: is a corrupt gzip file"));
  EXPECT_THAT(Rows("a.bin.gz", flipped), HasSubstr("unpack it"));
}

TEST_F(Readers, RefusesWhatUnpacksPastTheLimit) {
  const std::string blank(8 << 20, '\n');
  EXPECT_THAT(Rows("a.jsonl.gz", Repeated(Gzipped(blank), 128)),
              HasSubstr("a.jsonl.gz: unpacks past the limit of 512 MiB plus 200 times"));
  EXPECT_THAT(Rows("a.jsonl.zst", Repeated(Zstded(blank), 128)), HasSubstr("unpacks past"));
  EXPECT_THAT(Rows("a.parquet", ParquetOf("SELECT repeat('a', 10000) AS text FROM range(70000)")),
              HasSubstr("a.parquet: unpacks past"));
}

TEST_F(Readers, StopWhenTheirRowsAreRefused) {
  const std::string path =
      folder_.Write("a.csv", "text\n" + Repeated(std::string(999, 'a') + "\n", 70'000));
  ReadProgress progress = 0;
  EXPECT_THAT(ReadJsonLines(
                  {path, format_, RowSyntax::kCsv},
                  [](std::string_view) { return InvalidArgument("a bad row"); }, progress),
              FailsWith("a bad row"));
  EXPECT_LT(progress, 1);
}

std::string Npy(std::string_view type, std::string_view shape, std::string_view data,
                char version = 1, std::string_view order = "False") {
  const std::string literal = absl::StrCat("{'descr': ", type, ", 'fortran_order': ", order,
                                           ", 'shape': ", shape, ", }  \n");
  std::string start = {version, 0, static_cast<char>(literal.size()), 0};
  if (version > 1) start.append(2, '\0');
  return absl::StrCat("\x93NUMPY", start, literal, data);
}

absl::StatusOr<std::vector<int32_t>> TokensOf(std::string_view bytes) {
  const ScratchFolder folder;
  WEFT_ASSIGN_OR_RETURN(const TokenFile file,
                        TokenFile::OpenBinary(folder.Write("a.npy", bytes), TokenType::kAuto, 999));
  std::vector<int32_t> tokens(file.size());
  WEFT_RETURN_IF_ERROR(file.Read(0, 999, tokens));
  return tokens;
}

TEST(NpyFiles, HoldIntegersOfAnyType) {
  for (const std::string& file :
       {Npy("'|u1'", "(4,)", "\1\2\3\xFF"), Npy("'>i2'", "(2, 2)", "\0\1\0\2\0\3\0\xFF"sv, 2),
        Npy("'<u4'", "(4, 1)", BytesOf<int32_t>({1, 2, 3, 255}), 1, "True"),
        Npy("'<i8'", "(4,)", BytesOf<int64_t>({1, 2, 3, 255}), 3)}) {
    EXPECT_THAT(TokensOf(file).value_or(std::vector<int32_t>()),
                testing::ElementsAre(1, 2, 3, 255));
  }
}

TEST(NpyFiles, OthersAreRefused) {
  for (const auto& [file, message] :
       {std::pair{Npy("'<f4'", "(1,)", "1234"), "holds the NumPy type \"<f4\""},
        {Npy("'|O'", "(1,)", "1234"), "holds pickled objects"},
        {Npy("[('a', '<i4')]", "(1,)", "1234"), "holds the NumPy type"},
        {Npy("'|u1'", "(1, 2, 2)", "1234"), "has 3 axes"},
        {Npy("'|u1'", "(2, 2)", "1234", 1, "True"), "is stored column by column"},
        {Npy("'|u1'", "(5,)", "1234"), "is cut off: it has"},
        {Npy("'|u1'", "(4294967296, 4294967296)", ""), "has a NumPy header that calls for over"},
        {Npy("'|u1'", "(-4,)", "1234"), "has a corrupt NumPy header"},
        {Npy("'|u1'", "(4,)", "1234", 4), "has version 4"},
        {Npy("'|u1'", "(4,)", "").substr(0, 20), "is cut off in its NumPy header"},
        {"1234", "has no NumPy header"}}) {
    EXPECT_THAT(TokensOf(file), FailsWith(absl::StrCat("a.npy: ", message)));
  }
}

}  // namespace
}  // namespace weft::trainer
