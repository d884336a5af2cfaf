#include "trainer/io/text.h"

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

}  // namespace

TextDecoder::~TextDecoder() {
  if (iconv_) iconv_close(*iconv_);
}

absl::Status TextDecoder::Start(std::string_view& bytes) {
  for (const auto& [mark, name] : kByteOrderMarks) {
    if (!absl::ConsumePrefix(&bytes, mark)) continue;
    encoding_ = name;
    break;
  }
  iconv_t opened = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1)
    return InvalidArgument("this system's iconv cannot read ", encoding_);
  iconv_ = opened;
  return absl::OkStatus();
}

absl::StatusOr<std::string> TextDecoder::Decode(std::string_view bytes) {
  const bool is_end = bytes.empty();
  if (!iconv_) WEFT_RETURN_IF_ERROR(Start(bytes));
  if (!unfinished_.empty()) bytes = unfinished_.append(bytes);
  char* in = const_cast<char*>(bytes.data());
  size_t in_left = bytes.size();
  std::string text;
  int error = E2BIG;
  while (error == E2BIG) {
    size_t out_left = in_left + 64;
    text.resize(text.size() + out_left);
    char* out = text.data() + text.size() - out_left;
    // A last call with no input gives what an encoding with combining accents has held back.
    const size_t result = iconv(*iconv_, is_end ? nullptr : &in, &in_left, &out, &out_left);
    error = result == static_cast<size_t>(-1) ? errno : 0;
    text.resize(text.size() - out_left);
  }
  unfinished_ = std::string(bytes.substr(bytes.size() - in_left));
  UnifyLineEnds(text);

  const size_t zero = text.find('\0');
  line_ += std::ranges::count(std::string_view(text).substr(0, zero), '\n');
  if (zero != std::string::npos) {
    return InvalidArgument("line ", line_, ": holds a zero byte, so it is a binary file or not ",
                           absl::AsciiStrToUpper(encoding_));
  }
  if (error == EILSEQ || (is_end && in_left > 0))
    return InvalidArgument("line ", line_, ": is not valid ", absl::AsciiStrToUpper(encoding_));
  return text;
}

void TextDecoder::UnifyLineEnds(std::string& text) {
  if (text.empty()) return;
  const bool ends_in_return = text.back() == '\r';
  if (std::exchange(after_return_, ends_in_return) && text[0] == '\n') text.erase(0, 1);
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
}

bool IsEncoding(const std::string& name) {
  // To iconv, no name means the locale's, which differs between hosts.
  return !name.empty() && TextDecoder(name).Decode("").ok();
}

absl::StatusOr<std::string> ReadText(const std::string& path, int64_t max_bytes) {
  WEFT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() > max_bytes) {
    return InvalidArgument(path, ": has ", file.size(), " bytes; such a file may have ", max_bytes);
  }
  WEFT_ASSIGN_OR_RETURN(const std::string bytes, file.Read(0, file.size()));
  TextDecoder decoder(kUtf8);
  std::string text;
  for (const std::string_view block : {std::string_view(bytes), std::string_view()}) {
    const absl::StatusOr<std::string> decoded = decoder.Decode(block);
    if (!decoded.ok())
      return InvalidArgument(path, ": ", decoded.status().message(), "; save it as UTF-8");
    text += *decoded;
  }
  return text;
}

}  // namespace weft::trainer
