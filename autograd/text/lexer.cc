#include "autograd/text/lexer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"

namespace weft::autograd {
namespace {

bool InName(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; }
bool InNumber(char c) { return InName(c) || c == '-' || c == '+'; }

}  // namespace

bool IsPlainName(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, InName);
}

Lexer::Lexer(std::string_view text) : rest_(absl::StripPrefix(text, "\xef\xbb\xbf")) {}

Token Lexer::Next() {
  TakeWhile([](char c) { return c == ' ' || c == '\t' || c == '\r'; });
  if (rest_.starts_with('#')) TakeWhile([](char c) { return c != '\n'; });
  if (rest_.empty()) return {Token::kEnd, "", line_};
  const char first = rest_.front();
  if (first == '"') return Quoted(Token::kString);
  if (absl::ascii_isdigit(first) || first == '-')
    return {Token::kNumber, std::string(TakeWhile(InNumber)), line_};
  if (InName(first)) return {Token::kWord, std::string(TakeWhile(InName)), line_};
  rest_.remove_prefix(1);
  if (first == '\n') return {Token::kEndOfLine, "", line_++};
  if (first != '%' && first != '@') return {Token::kSymbol, std::string(1, first), line_};
  if (first == '%' && rest_.starts_with('"')) return Quoted(Token::kValue);
  const std::string_view name = TakeWhile(InName);
  if (name.empty())
    return {Token::kBad, std::string(1, first) + " must be followed by a name", line_};
  return {first == '%' ? Token::kValue : Token::kMesh, std::string(name), line_};
}

std::string_view Lexer::TakeWhile(bool (*belongs)(char)) {
  const std::string_view taken =
      rest_.substr(0, std::ranges::find_if_not(rest_, belongs) - rest_.begin());
  rest_.remove_prefix(taken.size());
  return taken;
}

Token Lexer::Quoted(Token::Kind kind) {
  size_t end = 1;
  while (end < rest_.size() && rest_[end] != '"' && rest_[end] != '\n')
    end += rest_[end] == '\\' ? 2 : 1;
  Token token = {kind, "", line_};
  if (end >= rest_.size() || rest_[end] != '"')
    return {Token::kBad, "a string does not end", line_};
  if (!absl::CUnescape(rest_.substr(1, end - 1), &token.text))
    return {Token::kBad, "a string has a bad escape", line_};
  rest_.remove_prefix(end + 1);
  return token;
}

}  // namespace weft::autograd
