// `weft tokenize` and `weft data`, which prepare and show training data.
#include <iostream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/printable.h"
#include "trainer/data/glob.h"
#include "trainer/data/text/text_format.h"
#include "trainer/data/text/tokenize.h"
#include "trainer/data/text/write_tokens.h"
#include "trainer/hub/resolve.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/models/job.h"
#include "trainer/train/data_report.h"

namespace weft::trainer {
namespace {

// Needs only a tokenizer, so it works for models that Weft cannot train too.
absl::StatusOr<TextFormat> FormatOf(const std::string& path) {
  if (PathExists(JoinPath(path, "tokenizer.json"))) {
    TextFormat format = TextFormat::Open(path, 0, std::nullopt);
    WEFT_RETURN_IF_ERROR(format.tokenizer.status());
    format.vocab_size = format.tokenizer->size();
    return format;
  }
  WEFT_ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::Open(path, /*ignore_weights=*/true));
  if (const absl::StatusOr<ModelFolder> whole = ModelFolder::Open(path); whole.ok())
    WEFT_RETURN_IF_ERROR(whole->CheckTakesText());
  const std::vector<int32_t>& eos = folder.config().eos_tokens;
  return TextFormat::Open(folder.has_tokenizer() ? folder.path() : "", folder.config().vocab_size,
                          eos.empty() ? std::nullopt : std::optional(eos.front()));
}

// The run file's keys for reading data, given as flags.
absl::StatusOr<DataFormat> TakeDataFormat(Arguments& arguments) {
  std::vector<std::string> flags;
  for (const char* key : {"data.kind", "data.encoding", "data.fields"}) {
    WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> value, arguments.TakeText(key));
    if (value) flags.push_back(absl::StrCat("--", key, "=", *value));
  }
  RunConfig config;
  WEFT_RETURN_IF_ERROR(ApplyFlags(flags, config));
  return config.data.format;
}

absl::StatusOr<std::vector<std::string>> TakePatterns(Arguments& arguments) {
  std::vector<std::string> patterns;
  for (auto word = arguments.TakeFile("a file of text"); word.ok() || patterns.empty();
       word = arguments.TakeFile("")) {
    WEFT_RETURN_IF_ERROR(word.status());
    patterns.push_back(ResolvePath(*word));
  }
  return patterns;
}

// In the order given. The files of one glob are sorted.
absl::StatusOr<std::vector<DataFile>> FindFiles(const std::vector<std::string>& patterns,
                                                const DataFormat& format,
                                                const std::string& model_folder) {
  std::vector<std::string> paths;
  for (const std::string& pattern : patterns) {
    WEFT_ASSIGN_OR_RETURN(const GlobMatches matches,
                          ExpandGlobs({&pattern, 1}, ModelPaths(model_folder)));
    paths.insert(paths.end(), matches.files.begin(), matches.files.end());
  }
  return IdentifyFiles(paths, format);
}

absl::Status PrintIds(DataFiles files, const TextFormat& format) {
  std::string list = "[";
  const char* separator = "";
  WEFT_RETURN_IF_ERROR(ForEachToken(files, format, [&](int32_t token) {
    absl::StrAppend(&list, std::exchange(separator, ", "), token);
    if (list.size() > 1 << 20) std::cout << std::exchange(list, "");
  }));
  std::cout << list << "]\n" << std::flush;
  return std::cout ? absl::OkStatus() : absl::UnavailableError("cannot write to standard output");
}

absl::Status Write(DataFiles files, const TextFormat& format, const std::string& path,
                   int64_t tokens_per_file) {
  if (ExtensionOf(path) != ".bin") {
    return InvalidArgument("--out=", path, ": must end in .bin, by which token files are known");
  }
  if (tokens_per_file < 1 || tokens_per_file > kMostTokensInFile)
    return InvalidArgument("--tokens_per_file: expected a number from 1 to ", kMostTokensInFile);
  WEFT_RETURN_IF_ERROR(CreateFolder(std::string(FolderOf(path))));
  TokenizingProgress progress(files,
                              [](std::string_view line) { std::cerr << Printable(line) << '\n'; });
  WEFT_ASSIGN_OR_RETURN(const WrittenTokens written,
                        WriteTokenFiles(files, format, path, tokens_per_file, progress));
  std::cout << written.tokens << " tokens in "
            << (written.files > 1 ? absl::StrCat(written.files, " files: ") : "")
            << Printable(written.pattern) << '\n';
  return absl::OkStatus();
}

}  // namespace

absl::Status TokenizeCommand(Arguments& arguments) {
  const bool prints = arguments.TakeSwitch("ids");
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> model, arguments.TakeText("model"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> out, arguments.TakeText("out"));
  int64_t tokens_per_file = kMostTokensInFile;
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("tokens_per_file", tokens_per_file));
  WEFT_ASSIGN_OR_RETURN(DataFormat data_format, TakeDataFormat(arguments));
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> patterns, TakePatterns(arguments));
  WEFT_RETURN_IF_ERROR(arguments.Finish());
  if (!model) return InvalidArgument("name a model with --model=DIR");
  if (prints == out.has_value()) return InvalidArgument("give either --out=FILE.bin or --ids");
  if (prints) data_format.kind = DataKind::kText;  // It shows the tokens of any text as it stands.
  WEFT_ASSIGN_OR_RETURN(const std::string folder, ResolveModel(*model, ModelParts::kAllButWeights));
  WEFT_ASSIGN_OR_RETURN(const std::vector<DataFile> files,
                        FindFiles(patterns, data_format, folder));
  WEFT_ASSIGN_OR_RETURN(const TextFormat format, FormatOf(folder));
  return prints ? PrintIds(files, format)
                : Write(files, format, ResolvePath(*out), tokens_per_file);
}

absl::Status DataCommand(Arguments& arguments) {
  const bool json = arguments.TakeSwitch("json");
  int64_t rows = 3;
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("rows", rows));
  WEFT_ASSIGN_OR_RETURN(RunConfig config, arguments.FinishWithRunFile());
  config.model.init = RunConfig::Model::Init::kRandom;  // So that no weights are opened.
  WEFT_ASSIGN_OR_RETURN(const auto job, PrepareJob(config, 0));
  WEFT_ASSIGN_OR_RETURN(const DataReport report, ReportData(config, *job, rows));
  std::cout << (json ? report.ToJson().Dump() + "\n" : Printable(report.ToString()));
  return absl::OkStatus();
}

}  // namespace weft::trainer
