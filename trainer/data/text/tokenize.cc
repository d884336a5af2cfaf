#include "trainer/data/text/tokenize.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/text/chunks.h"
#include "trainer/data/text/stored_tokens.h"
#include "trainer/data/token_file.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"

namespace weft {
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

absl::Status Tokenize(std::span<const std::string> files, const TextFormat& format,
                      bool adds_tokens, ByteSink sink) {
  WEFT_RETURN_IF_ERROR(format.tokenizer.status());
  const auto convert = [&](const Chunk& chunk, Encoder& encoder) -> absl::StatusOr<std::string> {
    std::vector<int32_t> tokens;
    if (adds_tokens && chunk.starts_file) {
      if (chunk.follows_text && format.end_of_text) tokens.push_back(*format.end_of_text);
      for (const int32_t token : format.tokenizer->prefix()) tokens.push_back(token);
    }
    absl::Status status = encoder.Append(chunk.text, tokens);
    status.Update(format.CheckTokens(tokens));
    if (!status.ok()) return WithLine(status, chunk, format, encoder);
    std::string bytes;
    StoreTokens(tokens, BytesPerToken(format.vocab_size), bytes);
    return bytes;
  };
  return ConvertChunks(files, *format.tokenizer, CutAt::kWords, convert, sink);
}

// Text and rows, in runs of one kind.
absl::Status TokenizeDocuments(std::span<const std::string> files, const TextFormat& format,
                               ByteSink sink) {
  const auto write_row = [&](const Row& row, size_t, int64_t line, std::string& bytes) {
    if (row.labels != row.tokens) {
      return InvalidArgument("line ", line, ": a token file cannot say which tokens are scored; ",
                             "name this file itself in data.train");
    }
    StoreTokens(row.tokens, BytesPerToken(format.vocab_size), bytes);
    return absl::OkStatus();
  };
  for (auto first = files.begin(); first != files.end();) {
    const bool rows = HoldsRows(*first);
    const auto last = std::find_if(
        first, files.end(), [&](const std::string& file) { return HoldsRows(file) != rows; });
    WEFT_RETURN_IF_ERROR(rows ? TokenizeRows({first, last}, format, write_row, sink)
                              : TokenizeText({first, last}, format, sink));
    if (!rows && last != files.end() && format.end_of_text) {
      std::string separator;
      StoreTokens({&*format.end_of_text, 1}, BytesPerToken(format.vocab_size), separator);
      WEFT_RETURN_IF_ERROR(sink(separator));
    }
    first = last;
  }
  return absl::OkStatus();
}

}  // namespace

bool HoldsRows(std::string_view path) {
  const std::string extension = ExtensionOf(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

absl::Status TokenizeText(std::span<const std::string> files, const TextFormat& format,
                          ByteSink sink) {
  return Tokenize(files, format, /*adds_tokens=*/true, sink);
}

absl::Status TokenizeRows(std::span<const std::string> files, const TextFormat& format,
                          RowWriter write, ByteSink sink) {
  const auto convert = [&](const Chunk& chunk, Encoder& encoder) -> absl::StatusOr<std::string> {
    if (chunk.starts_file && absl::StripLeadingAsciiWhitespace(chunk.text).starts_with('[')) {
      return InvalidArgument(
          "holds a JSON array, not one object a line; convert it, as with `jq -c '.[]'`");
    }
    std::string bytes;
    int64_t line = chunk.first_line - 1;
    for (const std::string_view text : absl::StrSplit(chunk.text, '\n')) {
      ++line;
      if (absl::StripAsciiWhitespace(text).empty()) continue;
      WEFT_ASSIGN_OR_RETURN(const Row row, ParseRow(text, line, format, encoder));
      WEFT_RETURN_IF_ERROR(write(row, chunk.file, line, bytes));
    }
    return bytes;
  };
  // Rows of input_ids need no tokenizer.
  return ConvertChunks(files, format.tokenizer.value_or(Tokenizer::Bytes()), CutAt::kLines, convert,
                       sink);
}

absl::Status ForEachToken(std::span<const std::string> files, const TextFormat& format,
                          absl::FunctionRef<void(int32_t)> visit) {
  return Tokenize(files, format, /*adds_tokens=*/false, [&](std::string_view bytes) {
    std::vector<int32_t> tokens(bytes.size() / BytesPerToken(format.vocab_size));
    LoadTokens(bytes, BytesPerToken(format.vocab_size), tokens);
    std::ranges::for_each(tokens, visit);
    return absl::OkStatus();
  });
}

// The header, which counts the tokens, is written last. So this is not an AtomicFile.
absl::StatusOr<int64_t> WriteTokenFile(std::span<const std::string> files, const TextFormat& format,
                                       const std::string& path) {
  const std::string partial = PartialPath(path);
  const Descriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) return FileError(path, "write", errno);
  const absl::Cleanup remove_partial = [&] { unlink(partial.c_str()); };
  const int64_t token_bytes = BytesPerToken(format.vocab_size);
  int64_t count = 0;
  WEFT_RETURN_IF_ERROR(TokenizeDocuments(files, format, [&](std::string_view bytes) {
    const int64_t offset = kLlmcHeaderBytes + (count * token_bytes);
    count += std::ssize(bytes) / token_bytes;
    if (count > std::numeric_limits<int32_t>::max()) {
      return InvalidArgument(path, ": an llm.c file holds under 2^31 tokens; write several");
    }
    return WriteAt(file, path, offset, bytes);
  }));
  if (count == 0) return InvalidArgument(files.front(), ": there is no text to tokenize");
  WEFT_RETURN_IF_ERROR(WriteAt(file, path, 0, LlmcHeader(token_bytes, count)));
  if (fsync(file.get()) != 0) return FileError(path, "write", errno);
  WEFT_RETURN_IF_ERROR(Rename(partial, path));
  return count;
}

}  // namespace weft
