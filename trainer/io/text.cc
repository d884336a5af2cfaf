#include "trainer/io/text.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/io/file.h"

namespace weft::trainer {
namespace {

using std::string_view_literals::operator""sv;

// UTF-32's little-endian mark starts with UTF-16's, so it comes first.
constexpr auto kByteOrderMarks = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"\xEF\xBB\xBF"sv, "UTF-8"},
    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
    {"\xFF\xFE"sv, "UTF-16LE"},
    {"\xFE\xFF"sv, "UTF-16BE"},
});

constexpr size_t kBlockBytes = size_t{1} << 20;

class Decoder {
 public:
  Decoder(std::string_view bytes, std::string encoding)
      : rest_(bytes), encoding_(std::move(encoding)) {
    for (const auto& [mark, name] : kByteOrderMarks) {
      if (!absl::ConsumePrefix(&rest_, mark)) continue;
      encoding_ = name;
      break;
    }
    iconv_ = iconv_open("UTF-8", encoding_.c_str());
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() {
    if (knows_encoding()) iconv_close(iconv_);
  }

  bool knows_encoding() const { return reinterpret_cast<intptr_t>(iconv_) != -1; }
  bool done() const { return done_; }
  // The bytes that are still to be decoded.
  std::string_view rest() const { return rest_; }

  // Up to `max_bytes` more of the text. Errors start with the line.
  absl::StatusOr<std::string> Next(size_t max_bytes) {
    if (!knows_encoding()) return InvalidArgument("this system's iconv cannot read ", encoding_);
    std::string text(std::min(max_bytes, rest_.size() + 64), '\0');
    char* in = const_cast<char*>(rest_.data());
    char* out = text.data();
    size_t in_left = rest_.size();
    size_t out_left = text.size();
    // A last call with no input gives what an encoding with combining accents has held back.
    done_ = rest_.empty();
    const size_t result = iconv(iconv_, done_ ? nullptr : &in, &in_left, &out, &out_left);
    const bool is_invalid = result == static_cast<size_t>(-1) && errno != E2BIG;
    rest_.remove_prefix(rest_.size() - in_left);
    text.resize(text.size() - out_left);
    UnifyLineEnds(text);

    const size_t zero = text.find('\0');
    line_ += std::ranges::count(std::string_view(text).substr(0, zero), '\n');
    if (zero != std::string::npos) {
      return InvalidArgument("line ", line_, ": holds a zero byte, so it is a binary file or not ",
                             absl::AsciiStrToUpper(encoding_));
    }
    if (is_invalid)
      return InvalidArgument("line ", line_, ": is not valid ", absl::AsciiStrToUpper(encoding_));
    return text;
  }

 private:
  void UnifyLineEnds(std::string& text) {
    if (text.empty()) return;
    const bool ends_in_return = text.back() == '\r';
    if (std::exchange(after_return_, ends_in_return) && text[0] == '\n') text.erase(0, 1);
    absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  }

  std::string_view rest_;
  std::string encoding_;
  iconv_t iconv_;
  int64_t line_ = 1;
  bool after_return_ = false;  // The block before ended in "\r".
  bool done_ = false;
};

absl::StatusOr<std::string> NextOfData(Decoder& decoder, size_t max_bytes,
                                       const std::string& path) {
  absl::StatusOr<std::string> text = decoder.Next(max_bytes);
  if (text.ok()) return text;
  return InvalidArgument(path, ": ", text.status().message(),
                         R"(. If it is text, set data.encoding, as to "windows-1252" or )",
                         R"("utf-16le"; if it is compressed, unpack it)");
}

}  // namespace

bool IsEncoding(const std::string& name) {
  // To iconv, no name means the locale's, which differs between hosts.
  return !name.empty() && Decoder("", name).knows_encoding();
}

absl::StatusOr<std::string> ReadText(const std::string& path, int64_t max_bytes) {
  WEFT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() > max_bytes) {
    return InvalidArgument(path, ": has ", file.size(), " bytes; such a file may have ", max_bytes);
  }
  WEFT_ASSIGN_OR_RETURN(const std::string bytes, file.Read(0, file.size()));
  std::string text;
  for (Decoder decoder(bytes, kUtf8); !decoder.done();) {
    const absl::StatusOr<std::string> block = decoder.Next(kBlockBytes);
    if (!block.ok())
      return InvalidArgument(path, ": ", block.status().message(), "; save it as UTF-8");
    text += *block;
  }
  return text;
}

absl::Status ReadTextBlocks(const std::string& path, const std::string& encoding,
                            absl::FunctionRef<absl::Status(std::string_view)> visit) {
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  for (Decoder decoder(file.bytes(), encoding); !decoder.done();) {
    const std::string_view rest = decoder.rest();
    WEFT_ASSIGN_OR_RETURN(const std::string block, NextOfData(decoder, kBlockBytes, path));
    file.Evict(rest.substr(0, rest.size() - decoder.rest().size()));
    if (!block.empty()) WEFT_RETURN_IF_ERROR(visit(block));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadTextStart(const std::string& path, const std::string& encoding) {
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  Decoder decoder(file.bytes(), encoding);
  return NextOfData(decoder, /*max_bytes=*/8192, path);
}

}  // namespace weft::trainer
