#include "trainer/data/text/tokenize.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/text/chunks.h"
#include "trainer/data/text/stored_tokens.h"

namespace weft::trainer {
namespace {

// Tokenizing line by line finds where in a chunk the fault is.
absl::Status WithLine(const absl::Status& fault, const Chunk& chunk, const TextFormat& format,
                      Encoder& encoder) {
  int64_t number = chunk.first_line;
  for (const std::string_view line : absl::StrSplit(chunk.text, '\n')) {
    const absl::StatusOr<std::vector<int32_t>> tokens = encoder.Encode(line);
    const absl::Status status = tokens.ok() ? format.CheckTokens(*tokens) : tokens.status();
    WEFT_RETURN_IF_ERROR(WithContext(status, absl::StrCat("line ", number++)));
  }
  return fault;
}

absl::Status Tokenize(DataFiles files, const TextFormat& format, bool adds_tokens, ByteSink sink,
                      TokenizingProgress& progress) {
  WEFT_RETURN_IF_ERROR(format.tokenizer.status());
  const auto convert = [&](const Chunk& chunk, Encoder& encoder) -> absl::StatusOr<std::string> {
    progress.Reached(files[chunk.file], chunk);
    std::vector<int32_t> tokens;
    absl::Status status =
        encoder.Append(chunk.text, tokens,
                       chunk.starts_file ? std::nullopt : std::optional(Encoder::kOrdinaryToken));
    if (adds_tokens && chunk.starts_file) {
      const bool has_separator = chunk.text_before.empty() || format.EndsText(chunk.text_before) ||
                                 (!tokens.empty() && tokens[0] == format.end_of_text &&
                                  format.EndsText(format.tokenizer->Decode(tokens[0])));
      format.tokenizer->AddPrefix(tokens);
      if (!has_separator && format.end_of_text) tokens.insert(tokens.begin(), *format.end_of_text);
    }
    status.Update(format.CheckTokens(tokens));
    if (!status.ok()) return WithLine(status, chunk, format, encoder);
    std::string bytes;
    StoreTokens(tokens, BytesPerToken(format.vocab_size), bytes);
    return bytes;
  };
  return ConvertChunks(files, *format.tokenizer, CutAt::kWords, convert, sink);
}

}  // namespace

absl::Status TokenizeText(DataFiles files, const TextFormat& format, ByteSink sink,
                          TokenizingProgress& progress) {
  return Tokenize(files, format, /*adds_tokens=*/true, sink, progress);
}

absl::Status TokenizeRows(DataFiles files, const TextFormat& format, RowWriter write, ByteSink sink,
                          TokenizingProgress& progress) {
  const auto convert = [&](const Chunk& chunk, Encoder& encoder) -> absl::StatusOr<std::string> {
    progress.Reached(files[chunk.file], chunk);
    std::string bytes;
    int64_t line = chunk.first_line - 1;
    for (const std::string_view text : absl::StrSplit(chunk.text, '\n')) {
      ++line;
      if (absl::StripAsciiWhitespace(text).empty()) continue;
      WEFT_ASSIGN_OR_RETURN(const std::vector<Row> rows,
                            ParseRows(text, files[chunk.file], line, format, encoder));
      for (const Row& row : rows) WEFT_RETURN_IF_ERROR(write(row, chunk.file, line, bytes));
    }
    return bytes;
  };
  // Rows of input_ids need no tokenizer.
  return ConvertChunks(files, format.tokenizer.value_or(Tokenizer::Bytes()), CutAt::kLines, convert,
                       sink);
}

absl::Status ForEachToken(DataFiles files, const TextFormat& format,
                          absl::FunctionRef<void(int32_t)> visit) {
  const auto visit_all = [&](std::string_view bytes) {
    std::vector<int32_t> tokens(bytes.size() / BytesPerToken(format.vocab_size));
    LoadTokens(bytes, BytesPerToken(format.vocab_size), tokens);
    std::ranges::for_each(tokens, visit);
    return absl::OkStatus();
  };
  TokenizingProgress unseen(files, [](std::string_view) {});
  return Tokenize(files, format, /*adds_tokens=*/false, visit_all, unseen);
}

absl::Status TokenizeDocuments(DataFiles files, const TextFormat& format, ByteSink sink,
                               TokenizingProgress& progress) {
  DataFiles alike;
  std::mutex mutex;
  std::vector<std::optional<FieldSet>> found;  // For each of `alike`.
  const auto write_row = [&](const Row& row, size_t file, int64_t line, std::string& bytes) {
    if (!alike[file].format.fields.empty()) {
      const std::scoped_lock lock(mutex);
      found[file] = found[file].value_or(0) | row.facts.found_fields;
    }
    if (row.labels != row.tokens) {
      return InvalidArgument(alike[file].unit(), " ", line,
                             ": a token file cannot say which tokens are scored; ",
                             "name this file itself in data.train");
    }
    StoreTokens(row.tokens, BytesPerToken(format.vocab_size), bytes);
    return absl::OkStatus();
  };
  std::string separator;
  if (format.end_of_text)
    StoreTokens({&*format.end_of_text, 1}, BytesPerToken(format.vocab_size), separator);
  bool is_ended = true;
  const auto write_text = [&](std::string_view bytes) {
    if (!bytes.empty()) is_ended = bytes.ends_with(separator);
    return sink(bytes);
  };
  while (!files.empty()) {
    alike = TakeFilesOfOneKind(files);
    if (alike[0].format.kind == DataKind::kText) {
      WEFT_RETURN_IF_ERROR(TokenizeText(alike, format, write_text, progress));
      if (!files.empty() && !is_ended) WEFT_RETURN_IF_ERROR(write_text(separator));
    } else if (alike[0].format.kind == DataKind::kRows) {
      found.assign(alike.size(), std::nullopt);
      WEFT_RETURN_IF_ERROR(TokenizeRows(alike, format, write_row, sink, progress));
      WEFT_RETURN_IF_ERROR(CheckMappedFieldsExist(alike, found));
    } else {
      return InvalidArgument(alike[0].path, ": is a token file already");
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
