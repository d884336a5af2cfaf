#include "trainer/data/tokenizer/chat/jinja/interpreter.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/chat/jinja/builtins.h"
#include "trainer/data/tokenizer/chat/jinja/context.h"
#include "trainer/data/tokenizer/chat/jinja/operators.h"
#include "trainer/data/tokenizer/chat/jinja/printing.h"

namespace weft::trainer::jinja {
namespace {

// The template, each iteration of a loop, and each call of a macro have a scope. An `if` has none.
struct Scope {
  int64_t id = 0;
  Scope* parent = nullptr;    // Where to look next.
  Scope* previous = nullptr;  // The one that was current before.
  absl::InlinedVector<std::pair<std::string_view, Value>, 4> variables;
};

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Interpreter {
 public:
  absl::StatusOr<Rendering> Render(const Template& statements,
                                   std::span<const Json* const> messages,
                                   std::span<const Variable> variables) {
    std::vector<Value> items;
    items.reserve(messages.size());
    for (const Json* message : messages) items.push_back(context_.Import(*message));
    globals_.variables.reserve(variables.size() + 8);
    for (const auto& [name, value] : variables) Set(name, context_.Import(*value));
    Set("messages", context_.NewList(items));
    WEFT_RETURN_IF_ERROR(context_.status());
    TextBuilder out(context_);
    Run(statements, out);
    if (!context_.ok()) return WithContext(context_.status(), absl::StrCat("line ", failed_line_));
    return Rendering{out.TakeBytes(), out.TakeOrigins()};
  }

 private:
  using Operands = absl::InlinedVector<Value, 3>;

  // Runs `work` in a new scope.
  template <typename Work>
  auto InScope(Scope* parent, const Work& work) {
    Scope scope = {++scopes_made_, parent, scope_};
    scope_ = &scope;
    const absl::Cleanup leave = [&] { scope_ = scope.previous; };
    return work();
  }

  Value* Find(Scope& scope, std::string_view name) {
    context_.Spend(scope.variables.size() * (1 + name.size() / 16));
    for (auto& [known, value] : scope.variables) {
      if (known == name) return &value;
    }
    return nullptr;
  }

  void Set(std::string_view name, const Value& value) {
    if (Value* known = Find(*scope_, name)) {
      *known = value;
    } else {
      scope_->variables.emplace_back(name, value);
    }
  }

  Value Get(std::string_view name) {
    for (Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
      if (const Value* value = Find(*scope, name)) return *value;
    }
    return IsFunction(name) ? Value(Builtin{name}) : Undefined{name};
  }

  void Assign(const Expression& target, const Value& value) {
    if (target.kind == Expression::Kind::kVariable) {
      Set(target.name, value);
    } else if (target.kind == Expression::Kind::kAttribute) {
      SetAttribute(Evaluate(target.operands[0]), target.name, value);
    } else if (const List items = Iterate(context_, value); items.size == target.operands.size()) {
      for (size_t i = 0; i < items.size; ++i) Assign(target.operands[i], items.items()[i]);
    } else {
      context_.Fail("cannot unpack ", items.size, " values into ", target.operands.size());
    }
  }

  void SetAttribute(const Value& object, std::string_view name, const Value& value) {
    if (!object.Is<Namespace>()) {
      context_.Cannot("set an attribute of", object);
      return;
    }
    Dict& attributes = *object.As<Namespace>()->attributes;
    if (Member* member = FindMember(context_, attributes, Text{name})) {
      member->value = value;
      return;
    }
    std::vector<Member> members(attributes.members().begin(), attributes.members().end());
    members.push_back({Text{name}, value});
    attributes = context_.NewDict(members);
  }

  Flow Run(const Template& statements, TextBuilder& out) {
    const auto step = context_.Step();
    for (const Statement& statement : statements) {
      const Flow flow = context_.ok() ? Run(statement, out) : Flow::kBreak;
      if (!context_.ok() && failed_line_ == 0) failed_line_ = statement.line;
      if (flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow Run(const Statement& statement, TextBuilder& out) {
    const auto run_body = [&] { return Run(statement.body, out); };
    const size_t begin = out.size();
    statement_ = &statement;
    switch (statement.kind) {
      case Statement::Kind::kPrint:
        Print(statement.value, out);
        break;
      case Statement::Kind::kSet:
        Assign(statement.target, Evaluate(statement.value));
        break;
      case Statement::Kind::kIf:
        return Run(Evaluate(statement.value).IsTrue() ? statement.body : statement.otherwise, out);
      case Statement::Kind::kFor:
        return RunLoop(statement, out);
      case Statement::Kind::kMacro:
        Set(statement.target.name, Macro{&statement, scope_->id});
        break;
      case Statement::Kind::kCall:
        out.Append(ToText(context_, Call(statement.value, Macro{&statement, scope_->id})));
        break;
      case Statement::Kind::kScope:
        return InScope(scope_, run_body);
      case Statement::Kind::kGeneration:
        InScope(scope_, run_body);
        out.MarkGenerated(begin);
        break;
      case Statement::Kind::kBreak:
        return Flow::kBreak;
      case Statement::Kind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  // Most of a chat is printed as `header + content + ending`. Those strings go straight to the
  // output, which saves making each partial sum.
  void Print(const Expression& expression, TextBuilder& out) {
    absl::InlinedVector<const Expression*, 8> later_terms;
    const Expression* first = &expression;
    for (; first->kind == Expression::Kind::kArithmetic && first->name == "+";
         first = first->operands.data()) {
      later_terms.push_back(&first->operands[1]);
    }
    absl::InlinedVector<Value, 8> terms = {Evaluate(*first)};
    for (size_t i = later_terms.size(); i-- > 0;) terms.push_back(Evaluate(*later_terms[i]));
    const auto is_plain = [](const Value& x) { return x.Is<Text>() && !x.As<Text>()->is_markup; };
    if (std::ranges::all_of(terms, is_plain)) {
      for (const Value& term : terms) out.Append(*term.As<Text>());
      return;
    }
    for (size_t i = 1; i < terms.size(); ++i)
      terms[0] = Calculate(context_, "+", terms[0], terms[i]);
    out.Append(ToText(context_, terms[0]));
  }

  Flow RunLoop(const Statement& loop, TextBuilder& out) {
    List list = Iterate(context_, Evaluate(loop.value));
    for (const Expression& condition : loop.condition) {
      std::vector<Value> kept;
      for (const Value& item : list.items()) {
        if (!context_.ok()) break;
        InScope(scope_, [&] {
          Assign(loop.target, item);
          if (Evaluate(condition).IsTrue()) kept.push_back(item);
        });
      }
      list = context_.NewList(kept);
    }
    bool finished_any = false;  // Jinja runs the `else` unless an iteration reached its end.
    for (int64_t i = 0; i < std::ssize(list.items()) && context_.ok(); ++i) {
      const Flow flow = InScope(scope_, [&] {
        Assign(loop.target, list.items()[i]);
        Set("loop", Loop{list, i});
        return Run(loop.body, out);
      });
      if (flow == Flow::kBreak) break;
      finished_any |= flow == Flow::kNext;
    }
    return finished_any ? Flow::kNext : InScope(scope_, [&] { return Run(loop.otherwise, out); });
  }

  Value Capture(const Template& body) {
    TextBuilder out(context_);
    Run(body, out);
    return out.Build();
  }

  Value CallMacro(const Macro& macro, const Arguments& arguments, const Value& caller) {
    const std::vector<Statement::Parameter>& parameters = macro.definition->parameters;
    const auto is_known = [&](std::string_view keyword) {
      return context_.Spend(parameters.size()) &&
             std::ranges::count(parameters, keyword, &Statement::Parameter::name) > 0;
    };
    if (arguments.values.size() > parameters.size() ||
        !std::ranges::all_of(arguments.keywords, is_known)) {
      return context_.Fail("a macro is given an argument that it does not take");
    }
    Scope* home = scope_;
    while (home != nullptr && home->id != macro.scope) home = home->previous;
    if (home == nullptr) return context_.Fail("a macro is called after its scope has ended");
    return InScope(home, [&] {
      if (caller.Is<Macro>()) Set("caller", caller);
      for (size_t i = 0; i < parameters.size(); ++i) {
        const auto& [name, fallback] = parameters[i];
        const bool is_given =
            i < arguments.positional().size() || std::ranges::count(arguments.keywords, name) > 0;
        Set(name, is_given || fallback.empty() ? arguments.Get(i, name, Undefined{name})
                                               : Evaluate(fallback[0]));
      }
      return Capture(macro.definition->body);
    });
  }

  void EvaluateArguments(const Expression& call, Operands& values,
                         std::vector<std::string_view>& keywords) {
    const size_t unnamed = call.operands.size() - call.names.size();
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const Expression& operand = call.operands[i];
      if (operand.kind != Expression::Kind::kSpread) {
        values.push_back(Evaluate(operand));
        if (i >= unnamed) keywords.push_back(call.names[i - unnamed]);
      } else if (const Value spread = Evaluate(operand.operands[0]); operand.name == "*") {
        const Values items = context_.Keep(Iterate(context_, spread).items());
        values.insert(values.end() - keywords.size(), items.begin(), items.end());
      } else {
        for (const auto& [key, value] : context_.Keep<Member>(context_.DictOf(spread).members())) {
          keywords.push_back(context_.TextOf(key).bytes);
          values.push_back(value);
        }
      }
    }
  }

  // Of a macro, a function, a method or a filter.
  Value Call(const Expression& call, const Value& caller = {}) {
    Operands values;
    std::vector<std::string_view> keywords;
    EvaluateArguments(call, values, keywords);
    if (!context_.ok()) return {};
    const Arguments arguments = {Values(values).subspan(1), keywords};
    if (call.kind == Expression::Kind::kFilter) {
      return ApplyFilter(context_, call.name, values[0], arguments);
    }
    if (const Macro* macro = values[0].As<Macro>()) return CallMacro(*macro, arguments, caller);
    const Builtin* builtin = values[0].As<Builtin>();
    if (builtin == nullptr) return context_.Cannot("call", values[0]);
    if (builtin->self == nullptr) return CallFunction(context_, builtin->name, arguments);
    return CallMethod(context_, builtin->name, *builtin->self, arguments);
  }

  Operands EvaluateAll(const Expression& expression) {
    Operands values;
    for (const Expression& operand : expression.operands) values.push_back(Evaluate(operand));
    return values;
  }

  static Value ValueOfLiteral(const Json& literal) {
    if (literal.string() != nullptr) return Text{*literal.string()};
    if (literal.is_null()) return None();
    if (literal.boolean()) return *literal.boolean();
    return literal.is_float() ? Value(*literal.number()) : Value(*literal.integer());
  }

  bool CompareAll(const Expression& chain) {
    Value left = Evaluate(chain.operands[0]);
    for (size_t i = 0; i < chain.names.size(); ++i) {
      const Value right = Evaluate(chain.operands[i + 1]);
      if (!Compare(context_, chain.names[i], left, right)) return false;
      left = right;
    }
    return true;
  }

  // The kinds of expression that decide which of their operands to evaluate, and the commonest.
  Value Evaluate(const Expression& expression) {
    using enum Expression::Kind;
    const auto step = context_.Step();
    if (!context_.ok()) return {};
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case kLiteral:
        return ValueOfLiteral(expression.literal);
      case kVariable:
        return Get(expression.name);
      case kBlock:
        return InScope(scope_, [&] { return Capture(statement_->body); });
      case kAttribute:
        return GetAttribute(context_, Evaluate(operands[0]), expression.name);
      case kCall:
      case kFilter:
        return Call(expression);
      case kComparison:
        return CompareAll(expression);
      case kNot:
        return !Evaluate(operands[0]).IsTrue();
      case kAnd:
      case kOr: {
        const Value left = Evaluate(operands[0]);
        return left.IsTrue() == (expression.kind == kOr) ? left : Evaluate(operands[1]);
      }
      case kConditional:
        if (Evaluate(operands[1]).IsTrue()) return Evaluate(operands[0]);
        return operands.size() > 2 ? Evaluate(operands[2]) : Value();
      default:
        return Apply(expression, EvaluateAll(expression));
    }
  }

  Value Apply(const Expression& expression, Values values) {
    using enum Expression::Kind;
    if (!context_.ok()) return {};
    switch (expression.kind) {
      case kItem:
        return GetItem(context_, values[0], values[1]);
      case kSlice:
        return GetSlice(context_, values[0], values.subspan(1));
      case kArithmetic:
        return Calculate(context_, expression.name, values[0], values[1]);
      case kSpread:
        return context_.Fail("a test cannot take ", expression.name);
      case kTest:
        return ApplyTest(context_, expression.name, values[0], values.subspan(1));
      case kDict: {
        std::vector<Member> members;
        for (size_t i = 0; i < values.size(); i += 2) members.push_back({values[i], values[i + 1]});
        return MakeDict(context_, members);
      }
      default:
        return context_.NewList(values, expression.kind == kTuple);
    }
  }

  Context context_;
  Scope globals_;
  Scope* scope_ = &globals_;
  int64_t scopes_made_ = 0;
  // The one that began last. Its block is always the first operand to be evaluated.
  const Statement* statement_ = nullptr;
  int failed_line_ = 0;
};

}  // namespace

absl::StatusOr<Rendering> Render(const Template& statements, std::span<const Json* const> messages,
                                 std::span<const Variable> variables) {
  return Interpreter().Render(statements, messages, variables);
}

}  // namespace weft::trainer::jinja
