#include "trainer/data/tokenizer/chat/jinja_syntax.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

using Words = std::span<const std::string_view>;
using Kind = Expression::Kind;

constexpr size_t kMaxSourceBytes = 1 << 20;
constexpr size_t kMaxTagWords = 512;
constexpr int kMaxDepth = 64;

bool IsNamePart(char c) { return absl::ascii_isalnum(c) || c == '_'; }
bool IsName(std::string_view word) {
  return !word.empty() && IsNamePart(word[0]) && !absl::ascii_isdigit(word[0]);
}
bool IsQuoted(std::string_view word) { return word.starts_with('"') || word.starts_with('\''); }

Expression Literal(Json value) { return {.literal = std::move(value)}; }

template <typename... Operands>
Expression Operation(std::string_view name, Operands... operands) {
  Expression operation = {.kind = Kind::kOperation, .name = std::string(name)};
  (operation.operands.push_back(std::move(operands)), ...);
  return operation;
}

Expression Unreadable(Words words) {
  return {.kind = Kind::kUnreadable, .name = absl::StrJoin(words, " ")};
}

// One method for each level of precedence, loosest first. After a failure no words are left, so
// every loop ends.
class ExpressionParser {
 public:
  static Expression Parse(Words words) {
    ExpressionParser parser(words);
    Expression expression = parser.Conditional();
    return parser.failed_ || !parser.rest_.empty() ? Unreadable(words) : std::move(expression);
  }

 private:
  explicit ExpressionParser(Words words) : rest_(words) {}

  std::string_view Peek() const { return rest_.empty() ? "" : rest_[0]; }

  std::string_view Next() {
    const std::string_view word = Peek();
    if (word.empty()) Fail();
    rest_ = rest_.subspan(word.empty() ? 0 : 1);
    return word;
  }

  bool Take(std::string_view word) { return Peek() == word && !Next().empty(); }

  void Expect(std::string_view word) {
    if (!Take(word)) Fail();
  }

  Expression Fail() {
    failed_ = true;
    rest_ = {};
    return {};
  }

  Expression Chain(std::initializer_list<std::string_view> operators,
                   Expression (ExpressionParser::*operand)()) {
    Expression left = (this->*operand)();
    while (std::ranges::count(operators, Peek()) > 0) {
      const std::string_view name = Next();
      left = Operation(name, std::move(left), (this->*operand)());
    }
    return left;
  }

  Expression Conditional() {
    if (++depth_ > kMaxDepth) return Fail();
    Expression value = Or();
    if (Take("if")) {
      Expression condition = Or();
      Expect("else");
      value = Operation("if", std::move(condition), std::move(value), Conditional());
    }
    --depth_;
    return value;
  }

  Expression Or() { return Chain({"or"}, &ExpressionParser::And); }
  Expression And() { return Chain({"and"}, &ExpressionParser::Not); }
  Expression Not() { return Take("not") ? Operation("not", Not()) : Comparison(); }

  Expression Comparison() {
    Expression left = Sum();
    if (Take("not")) {
      Expect("in");
      return Operation("not", Operation("in", std::move(left), Sum()));
    }
    for (const std::string_view name : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
      if (Take(name)) return Operation(name, std::move(left), Sum());
    }
    return left;
  }

  Expression Sum() { return Chain({"+", "-"}, &ExpressionParser::Joined); }
  Expression Joined() { return Chain({"~"}, &ExpressionParser::Remainder); }
  Expression Remainder() { return Chain({"%"}, &ExpressionParser::Filtered); }

  Expression Filtered() {
    Expression value = Take("-") ? Operation("-", Literal(0), Accessed()) : Accessed();
    while (true) {
      if (Take("|")) {
        value = Operation(absl::StrCat("|", Next()), std::move(value));
        if (Take("(")) value = WithItems(std::move(value), ")");
      } else if (Take("is")) {
        const bool negated = Take("not");
        value = Operation(absl::StrCat("is ", Next()), std::move(value));
        if (negated) value = Operation("not", std::move(value));
      } else {
        return value;
      }
    }
  }

  Expression Accessed() {
    Expression value = Primary();
    while (true) {
      if (Take(".")) {
        const std::string_view name = Next();
        if (!IsName(name)) return Fail();
        value = Take("(")
                    ? WithItems(Operation(absl::StrCat(".", name, "()"), std::move(value)), ")")
                    : Operation("[]", std::move(value), Literal(name));
      } else if (Take("[")) {
        Expression first = Peek() == ":" ? Expression() : Conditional();
        value = Take(":") ? Operation("[:]", std::move(value), std::move(first),
                                      Peek() == "]" ? Expression() : Conditional())
                          : Operation("[]", std::move(value), std::move(first));
        Expect("]");
      } else {
        return value;
      }
    }
  }

  Expression Primary() {
    if (IsQuoted(Peek())) return Text();
    const std::string_view word = Next();
    if (word == "[") return WithItems(Operation("[,]"), "]");
    if (word == "(") {
      Expression inner = Conditional();
      Expect(")");
      return inner;
    }
    if (int32_t number = 0; absl::SimpleAtoi(word, &number)) return Literal(number);
    if (word == "true" || word == "True") return Literal(true);
    if (word == "false" || word == "False") return Literal(false);
    if (word == "none" || word == "None") return Literal(Json());
    if (!IsName(word)) return Fail();
    if (Take("(")) return WithItems(Operation(absl::StrCat(word, "()")), ")");
    return {.kind = Kind::kVariable, .name = std::string(word)};
  }

  Expression WithItems(Expression operation, std::string_view closer) {
    while (!failed_ && !Take(closer)) {
      operation.operands.push_back(Conditional());
      if (Peek() != closer) Expect(",");
    }
    return operation;
  }

  // Adjacent string literals are joined, as in Python.
  Expression Text() {
    constexpr std::string_view kEscapes = R"(nrt\'")";
    constexpr std::string_view kMeanings = "\n\r\t\\'\"";
    std::string text;
    while (IsQuoted(Peek())) {
      const std::string_view quoted = Next();
      for (size_t i = 1; i + 1 < quoted.size(); ++i) {
        if (quoted[i] != '\\') {
          text += quoted[i];
        } else if (const size_t escape = kEscapes.find(quoted[++i]); escape < kEscapes.size()) {
          text += kMeanings[escape];
        } else {
          return Fail();
        }
      }
    }
    return Literal(std::move(text));
  }

  Words rest_;
  int depth_ = 0;
  bool failed_ = false;
};

// The length of the name, number, string or operator that starts `text`.
size_t WordSize(std::string_view text) {
  if (IsNamePart(text[0])) return std::ranges::find_if_not(text, IsNamePart) - text.begin();
  if (!IsQuoted(text)) {
    return absl::StrContains("=!<>", text[0]) && text.substr(1).starts_with('=') ? 2 : 1;
  }
  size_t end = 1;
  while (end < text.size() && text[end] != text[0]) end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// Text, then the tag after it.
struct Piece {
  std::string_view text;
  // What follows the brace: '{', '%' or '#'. The last piece has an empty comment.
  char opener = '#';
  std::vector<std::string_view> words;
};

// Takes what is left of a tag, and any white space that it strips, from `rest`.
absl::Status TakeTag(std::string_view& rest, Piece& piece) {
  const std::string closer = {piece.opener == '{' ? '}' : piece.opener, '}'};
  for (int braces = 0; !rest.empty() && piece.words.size() <= kMaxTagWords;) {
    if (braces == 0) {
      if (absl::ConsumePrefix(&rest, "-" + closer)) {
        rest = StripFront(rest, IsSpace);
        return absl::OkStatus();
      }
      if (piece.opener != '{' && absl::ConsumePrefix(&rest, "+" + closer)) return absl::OkStatus();
      if (absl::ConsumePrefix(&rest, closer)) {
        if (piece.opener != '{') absl::ConsumePrefix(&rest, "\n");
        return absl::OkStatus();
      }
    }
    if (piece.opener == '#' || absl::ascii_isspace(rest[0])) {
      rest.remove_prefix(1);
      continue;
    }
    const std::string_view word = piece.words.emplace_back(rest.substr(0, WordSize(rest)));
    braces += (word == "{" ? 1 : 0) - (word == "}" ? 1 : 0);
    rest.remove_prefix(word.size());
  }
  return InvalidArgument("a tag is not closed within ", kMaxTagWords, " words");
}

absl::StatusOr<std::vector<Piece>> SplitAtTags(std::string_view source) {
  std::vector<Piece> pieces;
  for (std::string_view rest = source;;) {
    size_t tag = 0;
    while (tag + 1 < rest.size() &&
           (rest[tag] != '{' || !absl::StrContains("{%#", rest[tag + 1]))) {
      ++tag;
    }
    if (tag + 1 >= rest.size()) {
      pieces.push_back({rest});
      return pieces;
    }
    const bool starts_line = rest.size() == source.size() || *(rest.data() - 1) == '\n';
    Piece& piece = pieces.emplace_back(Piece{rest.substr(0, tag), rest[tag + 1]});
    rest.remove_prefix(tag + 2);
    if (absl::ConsumePrefix(&rest, "-")) {
      piece.text = StripBack(piece.text, IsSpace);
    } else if (!absl::ConsumePrefix(&rest, "+") && piece.opener != '{') {
      const std::string_view unindented =
          StripBack(piece.text, [](char32_t c) { return c != '\n' && IsSpace(c); });
      if (unindented.empty() ? starts_line : unindented.ends_with('\n')) piece.text = unindented;
    }
    WEFT_RETURN_IF_ERROR(TakeTag(rest, piece));
  }
}

class StatementParser {
 public:
  explicit StatementParser(std::span<const Piece> pieces) : rest_(pieces) {}

  // Up to a tag that starts with one of `ends`, whose words it returns. With none, up to the end.
  absl::StatusOr<Words> ParseUntil(std::initializer_list<std::string_view> ends, int depth,
                                   std::vector<Statement>& body) {
    if (depth > kMaxDepth) return InvalidArgument("is nested over ", kMaxDepth, " deep");
    while (!rest_.empty()) {
      const Piece& piece = rest_.front();
      rest_ = rest_.subspan(1);
      if (!piece.text.empty()) body.push_back({.expression = Literal(piece.text)});
      if (piece.opener == '{') body.push_back({.expression = ExpressionParser::Parse(piece.words)});
      if (piece.opener != '%') continue;
      if (piece.words.empty()) return InvalidArgument("has an empty tag");
      if (std::ranges::count(ends, piece.words[0]) > 0) return Words(piece.words);
      WEFT_RETURN_IF_ERROR(ParseStatement(piece.words, depth + 1, body.emplace_back()));
    }
    if (ends.size() == 0) return Words();
    return InvalidArgument("lacks an ", *ends.begin());
  }

 private:
  absl::Status ParseStatement(Words words, int depth, Statement& statement) {
    const std::string_view keyword = words[0];
    if (keyword == "if") return ParseIf(words, depth, statement);
    if (keyword == "generation") {  // It marks the assistant's part, and prints it as it is.
      statement = {.kind = Statement::Kind::kFor, .expression = Literal(Json::Array{Json()})};
      return ParseUntil({"endgeneration"}, depth, statement.body).status();
    }
    if (keyword != "set" && keyword != "for") {
      return InvalidArgument("{% ", keyword, " %} is not supported here");
    }
    statement.kind = keyword == "set" ? Statement::Kind::kSet : Statement::Kind::kFor;
    if (words.size() > 3 && IsName(words[1]) && words[2] == (keyword == "set" ? "=" : "in")) {
      statement.variable = words[1];
      statement.expression = ExpressionParser::Parse(words.subspan(3));
    } else {
      statement.expression = Unreadable(words);
    }
    if (keyword == "set") return absl::OkStatus();
    return ParseUntil({"endfor"}, depth, statement.body).status();
  }

  absl::Status ParseIf(Words words, int depth, Statement& statement) {
    statement.kind = Statement::Kind::kIf;
    statement.expression = ExpressionParser::Parse(words.subspan(1));
    WEFT_ASSIGN_OR_RETURN(const Words end,
                          ParseUntil({"endif", "elif", "else"}, depth, statement.body));
    if (end[0] == "elif") return ParseIf(end, depth + 1, statement.otherwise.emplace_back());
    if (end[0] == "else") return ParseUntil({"endif"}, depth, statement.otherwise).status();
    return absl::OkStatus();
  }

  std::span<const Piece> rest_;
};

}  // namespace

bool IsSpace(char32_t character) {
  return IsWhiteSpace(character) || (character >= 0x1C && character <= 0x1F);
}

absl::StatusOr<std::vector<Statement>> Parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) return InvalidArgument("is over 1 MiB long");
  if (ValidUtf8Bytes(source) < source.size()) return InvalidArgument("is not valid UTF-8");
  const std::string unified = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  WEFT_ASSIGN_OR_RETURN(const std::vector<Piece> pieces,
                        SplitAtTags(absl::StripSuffix(unified, "\n")));
  std::vector<Statement> statements;
  WEFT_RETURN_IF_ERROR(StatementParser(pieces).ParseUntil({}, 0, statements).status());
  return statements;
}

}  // namespace weft::trainer::jinja
