// Splits a text graph into tokens.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::autograd {

struct Token {
  enum Kind : uint8_t {
    kWord,    // matmul, f32, true, inf
    kNumber,  // -3, 1e-5, -inf
    kString,  // "...", with C escapes; `text` is unescaped
    kValue,   // %name or %"any name"; `text` is the name
    kMesh,    // @name
    kSymbol,  // One character.
    kEndOfLine,
    kEnd,
    kBad,  // `text` says why.
  };

  Kind kind = kEnd;
  std::string text;
  int line = 1;
};

// Whether `name` can follow % without quotes.
bool IsPlainName(std::string_view name);

// Skips comments, which run from # to the end of the line.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  Token Next();

 private:
  std::string_view TakeWhile(bool (*belongs)(char));
  Token Quoted(Token::Kind kind);

  std::string_view rest_;
  int line_ = 1;
};

}  // namespace weft::autograd
