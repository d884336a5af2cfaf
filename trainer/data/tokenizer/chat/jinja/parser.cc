#include "trainer/data/tokenizer/chat/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/chat/jinja/lexer.h"

namespace weft::trainer::jinja {
namespace {

using Symbols = std::initializer_list<std::string_view>;

constexpr int kMaxNesting = 64;

// After a failure only the end token is left, so every loop of a parser ends.
class TokenStream {
 public:
  explicit TokenStream(std::span<const Token> tokens) : rest_(tokens) {}

  const absl::Status& status() const { return status_; }

 protected:
  const Token& Peek(size_t ahead = 0) const { return rest_[std::min(ahead, rest_.size() - 1)]; }
  bool AtEnd() const { return Peek().kind == Token::Kind::kEnd; }

  bool At(Symbols symbols, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return token.kind == Token::Kind::kSymbol && std::ranges::count(symbols, token.text) > 0;
  }

  bool AtName() const {
    const char first = Peek().text.c_str()[0];
    return Peek().kind == Token::Kind::kSymbol &&
           (first == '_' || absl::ascii_isalpha(first) || !absl::ascii_isascii(first));
  }

  const std::string& Next() {
    const Token& token = Peek();
    if (!AtEnd()) rest_ = rest_.subspan(1);
    return token.text;
  }

  bool Take(std::string_view symbol) { return At({symbol}) && !Next().empty(); }

  void Expect(std::string_view symbol) {
    if (!Take(symbol)) Unexpected(symbol);
  }

  const std::string& Name() {
    if (!AtName()) Unexpected("a name");
    return Next();
  }

  void Unexpected(std::string_view expected) {
    Fail("expected ", expected, ", found ", AtEnd() ? "the end" : Json(Peek().text).Brief());
  }

  template <typename... Parts>
  void Fail(const Parts&... parts) {
    status_.Update(InvalidArgument("line ", Peek().line, ": ", parts...));
    rest_ = rest_.last(1);
  }

  // Counts a level of nesting for as long as the result lives.
  auto Nested() {
    if (++depth_ > kMaxNesting) Fail("is nested over ", kMaxNesting, " deep");
    return absl::Cleanup([this] { --depth_; });
  }

 private:
  std::span<const Token> rest_;
  absl::Status status_;
  int depth_ = 0;
};

// One method for each level of precedence, loosest first.
class ExpressionParser : public TokenStream {
 public:
  using TokenStream::TokenStream;

 protected:
  using Kind = Expression::Kind;
  using Level = Expression (ExpressionParser::*)();

  static Expression Literal(Json value) { return {.literal = std::move(value)}; }

  template <typename... Operands>
  static Expression Node(Kind kind, std::string_view name, Operands... operands) {
    Expression node = {.kind = kind, .name = std::string(name)};
    (node.operands.push_back(std::move(operands)), ...);
    return node;
  }

  // One item, or several with commas between them.
  Expression Tuple(Level item) {
    Expression first = (this->*item)();
    if (!At({","})) return first;
    Expression tuple = Node(Kind::kTuple, "", std::move(first));
    while (Take(",") && !At({")", "}}", "%}", "in", "="}))
      tuple.operands.push_back((this->*item)());
    return tuple;
  }

  Expression Filter(Expression value) {
    Expression filter = Node(Kind::kFilter, Name(), std::move(value));
    if (Take("(")) AddArguments(filter);
    return filter;
  }

 public:
  Expression Conditional() {
    const auto nested = Nested();
    Expression value = Or();
    while (Take("if")) {
      value = Node(Kind::kConditional, "", std::move(value), Or());
      if (Take("else")) value.operands.push_back(Conditional());
    }
    return value;
  }

  Expression Or() { return Chain(Kind::kOr, {"or"}, &ExpressionParser::And); }

  // What a value can be assigned to.
  Expression Target() {
    const auto nested = Nested();
    if (Take("(")) {
      Expression inner = Tuple(&ExpressionParser::Target);
      Expect(")");
      return inner;
    }
    Expression variable = Node(Kind::kVariable, Name());
    return Take(".") ? Node(Kind::kAttribute, Name(), std::move(variable)) : std::move(variable);
  }

 private:
  Expression Chain(Kind kind, Symbols operators, Level operand) {
    Expression left = (this->*operand)();
    while (At(operators)) {
      const std::string_view name = Next();
      left = Node(kind, name, std::move(left), (this->*operand)());
    }
    return left;
  }

  Expression And() { return Chain(Kind::kAnd, {"and"}, &ExpressionParser::Not); }

  Expression Not() {
    if (!Take("not")) return Comparison();
    const auto nested = Nested();
    return Node(Kind::kNot, "", Not());
  }

  Expression Comparison() {
    Expression chain = Node(Kind::kComparison, "", Sum());
    while (At({"==", "!=", "<", "<=", ">", ">=", "in"}) || (At({"not"}) && At({"in"}, 1))) {
      const bool negated = Take("not");
      chain.names.push_back((negated ? "not " : "") + Next());
      chain.operands.push_back(Sum());
    }
    return std::move(chain.names.empty() ? chain.operands[0] : chain);
  }

  Expression Sum() { return Chain(Kind::kArithmetic, {"+", "-"}, &ExpressionParser::Joined); }
  Expression Joined() { return Chain(Kind::kArithmetic, {"~"}, &ExpressionParser::Product); }
  Expression Product() {
    return Chain(Kind::kArithmetic, {"*", "/", "//", "%"}, &ExpressionParser::Power);
  }
  Expression Power() { return Chain(Kind::kArithmetic, {"**"}, &ExpressionParser::Filtered); }

  Expression Filtered() {
    Expression value = Signed();
    while (At({"|", "is"}))
      value = Next() == "|" ? Filter(std::move(value)) : Test(std::move(value));
    return value;
  }

  Expression Test(Expression value) {
    const bool negated = Take("not");
    Expression test = Node(Kind::kTest, Name(), std::move(value));
    const bool at_literal = Peek().kind == Token::Kind::kString ||
                            Peek().kind == Token::Kind::kNumber || At({"[", "{"});
    if (Take("(")) {
      AddArguments(test);
    } else if (at_literal || (AtName() && !At({"else", "or", "and"}))) {
      test.operands.push_back(Accessed());
    }
    return negated ? Node(Kind::kNot, "", std::move(test)) : std::move(test);
  }

  Expression Signed() {
    if (!At({"-", "+"})) return Accessed();
    const auto nested = Nested();
    const int sign = Next() == "-" ? -1 : 1;
    return Node(Kind::kArithmetic, "*", Literal(sign), Signed());
  }

  Expression Accessed() {
    Expression value = Primary();
    while (true) {
      if (Take(".")) {
        value = Peek().kind == Token::Kind::kNumber
                    ? Node(Kind::kItem, "", std::move(value), Primary())
                    : Node(Kind::kAttribute, Name(), std::move(value));
      } else if (Take("[")) {
        value = Subscript(std::move(value));
      } else if (Take("(")) {
        value = Node(Kind::kCall, "", std::move(value));
        AddArguments(value);
      } else {
        return value;
      }
    }
  }

  Expression Subscript(Expression value) {
    const auto bound = [&] { return At({":", "]"}) ? Expression() : Conditional(); };
    Expression access = Node(Kind::kItem, "", std::move(value), bound());
    if (Take(":")) {
      access.kind = Kind::kSlice;
      access.operands.push_back(bound());
      access.operands.push_back(Take(":") ? bound() : Expression());
    }
    Expect("]");
    return access;
  }

  Expression Primary() {
    if (Peek().kind == Token::Kind::kString) {
      std::string text;  // Adjacent strings are joined, as in Python.
      while (Peek().kind == Token::Kind::kString) text += Next();
      return Literal(std::move(text));
    }
    if (Peek().kind == Token::Kind::kNumber) return Number();
    if (Take("[")) return Items(Kind::kList, "]");
    if (Take("{")) return Items(Kind::kDict, "}");
    if (Take("(")) {
      Expression inner = At({")"}) ? Node(Kind::kTuple, "") : Tuple(&ExpressionParser::Conditional);
      Expect(")");
      return inner;
    }
    if (Take("true") || Take("True")) return Literal(true);
    if (Take("false") || Take("False")) return Literal(false);
    if (Take("none") || Take("None")) return Literal(Json());
    if (!AtName()) Unexpected("a value");
    return Node(Kind::kVariable, Next());
  }

  Expression Number() {
    const std::string& digits = Next();
    if (int64_t whole = 0; absl::SimpleAtoi(digits, &whole)) return Literal(whole);
    double real = 0;
    if (digits.find_first_of(".eE") == digits.npos || !absl::SimpleAtod(digits, &real)) {
      Fail("the number ", Json(digits).Brief(), " is too large");
    }
    return Literal(real);
  }

  Expression Items(Kind kind, std::string_view closer) {
    Expression items = Node(kind, "");
    while (!AtEnd() && !Take(closer)) {
      items.operands.push_back(Conditional());
      if (kind == Kind::kDict) {
        Expect(":");
        items.operands.push_back(Conditional());
      }
      if (!At({closer})) Expect(",");
    }
    return items;
  }

  void AddArguments(Expression& call) {
    while (!AtEnd() && !Take(")")) {
      if (At({"*", "**"})) {
        const std::string_view stars = Next();
        if (stars == "**" || !call.names.empty()) call.names.emplace_back(stars);
        call.operands.push_back(Node(Kind::kSpread, stars, Conditional()));
      } else {
        if (!call.names.empty() || At({"="}, 1)) {
          call.names.push_back(Name());
          Expect("=");
        }
        call.operands.push_back(Conditional());
      }
      if (!At({")"})) Expect(",");
    }
  }
};

class StatementParser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Up to a tag that starts with one of `ends`, and returns that word. With none, up to the end.
  std::string_view ParseUntil(Symbols ends, std::vector<Statement>& body) {
    const auto nested = Nested();
    while (!AtEnd()) {
      Statement statement = {.line = Peek().line};
      if (Peek().kind == Token::Kind::kText) {
        statement.value = Literal(Next());
        if (statement.value.literal.string()->empty()) continue;
      } else if (Take("{{")) {
        statement.value = Values();
        Expect("}}");
      } else {
        Expect("{%");
        if (At(ends)) return Next();
        ParseTag(statement);
        Expect("%}");
      }
      body.push_back(std::move(statement));
    }
    if (ends.size() > 0) Fail("lacks an ", *ends.begin());
    return "";
  }

 private:
  Expression Values() { return Tuple(&ExpressionParser::Conditional); }

  std::string_view ParseBody(Symbols ends, std::vector<Statement>& body) {
    Take(":");
    Expect("%}");
    return ParseUntil(ends, body);
  }

  // A body that `break` and `continue` cannot leave.
  void ParseClosedBody(std::string_view end, Statement& statement) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    ParseBody({end}, statement.body);
    in_loop_ = was_in_loop;
  }

  // Up to the %} of the statement's last tag.
  void ParseTag(Statement& statement) {
    const std::string_view keyword = Name();
    if (keyword == "if") {
      ParseIf(statement);
    } else if (keyword == "for") {
      ParseFor(statement);
    } else if (keyword == "set") {
      ParseSet(statement);
    } else if (keyword == "with") {
      ParseWith(statement);
    } else if (keyword == "print") {
      statement.value = Conditional();
    } else if (keyword == "filter") {
      statement.value = Filters(Filter(Node(Kind::kBlock, "")));
      ParseClosedBody("endfilter", statement);
    } else if (keyword == "macro") {
      statement.kind = Statement::Kind::kMacro;
      statement.target = Node(Kind::kVariable, Name());
      ParseParameters(statement);
      ParseClosedBody("endmacro", statement);
    } else if (keyword == "call") {
      statement.kind = Statement::Kind::kCall;
      if (At({"("})) ParseParameters(statement);
      statement.value = Conditional();
      if (statement.value.kind != Kind::kCall) Unexpected("a call");
      ParseClosedBody("endcall", statement);
    } else if (keyword == "generation") {
      statement.kind = Statement::Kind::kGeneration;
      ParseClosedBody("endgeneration", statement);
    } else if (in_loop_ && (keyword == "break" || keyword == "continue")) {
      statement.kind = keyword == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else {
      Fail("{% ", keyword, " %} is not supported here");
    }
  }

  void ParseIf(Statement& statement) {
    statement.kind = Statement::Kind::kIf;
    statement.value = Tuple(&ExpressionParser::Or);
    const std::string_view end = ParseBody({"endif", "elif", "else"}, statement.body);
    if (end == "else") ParseBody({"endif"}, statement.otherwise);
    if (end == "elif") {
      const auto nested = Nested();
      ParseIf(statement.otherwise.emplace_back(Statement{.line = Peek().line}));
    }
  }

  void ParseFor(Statement& statement) {
    statement.kind = Statement::Kind::kFor;
    statement.target = Tuple(&ExpressionParser::Target);
    Expect("in");
    statement.value = Tuple(&ExpressionParser::Or);
    if (Take("if")) statement.condition.push_back(Conditional());
    if (At({"recursive"})) Fail("a recursive loop is not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view end = ParseBody({"endfor", "else"}, statement.body);
    in_loop_ = was_in_loop;
    if (end == "else") ParseBody({"endfor"}, statement.otherwise);
  }

  void ParseSet(Statement& statement) {
    statement.kind = Statement::Kind::kSet;
    statement.target = Tuple(&ExpressionParser::Target);
    if (Take("=")) {
      statement.value = Values();
    } else {
      statement.value = Filters(Node(Kind::kBlock, ""));
      ParseClosedBody("endset", statement);
    }
  }

  // All the values are computed before any is assigned, so they are set as one tuple.
  void ParseWith(Statement& statement) {
    Statement set = {.kind = Statement::Kind::kSet,
                     .line = statement.line,
                     .value = Node(Kind::kTuple, ""),
                     .target = Node(Kind::kTuple, "")};
    while (!AtEnd() && !At({"%}"})) {
      if (!set.target.operands.empty()) Expect(",");
      set.target.operands.push_back(Target());
      Expect("=");
      set.value.operands.push_back(Conditional());
    }
    statement.kind = Statement::Kind::kScope;
    statement.body.push_back(std::move(set));
    ParseBody({"endwith"}, statement.body);
  }

  void ParseParameters(Statement& statement) {
    Expect("(");
    while (!AtEnd() && !Take(")")) {
      statement.parameters.push_back({Name()});
      if (Take("=")) statement.parameters.back().fallback.push_back(Conditional());
      if (!At({")"})) Expect(",");
    }
  }

  Expression Filters(Expression value) {
    while (Take("|")) value = Filter(std::move(value));
    return value;
  }

  bool in_loop_ = false;
};

}  // namespace

absl::StatusOr<Template> Parse(std::string_view source) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Token> tokens, Lex(source));
  StatementParser parser(tokens);
  Template statements;
  parser.ParseUntil({}, statements);
  WEFT_RETURN_IF_ERROR(parser.status());
  return statements;
}

}  // namespace weft::trainer::jinja
