#include "trainer/data/tokenizer/chat/jinja.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

// Null stands for Jinja's `undefined`. An item shares ownership with what holds it.
using Value = std::shared_ptr<const Json>;
using Values = std::span<const Value>;

Value Own(Json json) { return std::make_shared<const Json>(std::move(json)); }
Value Borrow(const Json& json) { return {Value(), &json}; }

const std::string* AsText(const Value& value) { return value ? value->string() : nullptr; }
const Json::Array* AsList(const Value& value) { return value ? value->array() : nullptr; }
const Json::Object* AsObject(const Value& value) { return value ? value->object() : nullptr; }

// Small enough that no sum overflows.
std::optional<int64_t> AsInteger(const Value& value) {
  const std::optional<int64_t> number = value ? value->integer() : std::nullopt;
  return number && std::in_range<int32_t>(*number) ? number : std::nullopt;
}

bool IsTrue(const Value& value) {
  if (!value || value->is_null()) return false;
  if (value->string() != nullptr) return !value->string()->empty();
  if (value->array() != nullptr) return !value->array()->empty();
  if (value->object() != nullptr) return !value->object()->empty();
  return value->boolean().value_or(value->number() != 0);
}

// Nothing for lists and objects, which no template compares.
std::optional<bool> AreEqual(const Value& a, const Value& b) {
  if (!a || !b) return !a && !b;
  if (a->is_null() || b->is_null()) return a->is_null() && b->is_null();
  if (AsText(a) != nullptr || AsText(b) != nullptr) {
    return AsText(a) != nullptr && AsText(b) != nullptr && *AsText(a) == *AsText(b);
  }
  const auto number = [](const Value& x) {
    return x->boolean() ? std::optional<double>(*x->boolean()) : x->number();
  };
  return number(a) && number(b) ? std::optional(number(a) == number(b)) : std::nullopt;
}

// The operations, by the type of their first operand. Each gives nothing if it does not apply.
using Result = std::optional<Value>;

Result OnAnything(std::string_view name, Values x) {
  if (x.size() == 1) {
    if (name == "not") return Own(!IsTrue(x[0]));
    if (name == "is defined") return Own(x[0] != nullptr);
    if (name == "is undefined") return Own(x[0] == nullptr);
    if (name == "is none") return Own(x[0] && x[0]->is_null());
    if (name == "is true") return Own(x[0] && x[0]->boolean() == true);
    if (name == "is false") return Own(x[0] && x[0]->boolean() == false);
    if (name == "is string") return Own(AsText(x[0]) != nullptr);
    if (name == "is mapping") return Own(AsObject(x[0]) != nullptr);
    return std::nullopt;
  }
  if (name == "|default") return x[0] ? x[0] : x[1];
  if (name == "==" || name == "!=") {
    if (const auto equal = AreEqual(x[0], x[1])) return Own(*equal == (name == "=="));
  }
  if (name == "in" && AsList(x[1]) != nullptr) {
    for (const Json& item : *AsList(x[1])) {
      const std::optional<bool> equal = AreEqual(x[0], Borrow(item));
      if (equal != false) return equal ? Result(Own(true)) : std::nullopt;
    }
    return Own(false);
  }
  return std::nullopt;
}

Result OnText(std::string_view name, const std::string& text, Values others) {
  if (others.empty()) {
    if (name == "|trim" || name == ".strip()") {
      return Own(StripBack(StripFront(text, IsSpace), IsSpace));
    }
    if (name == "|length") return Own(text.size() - std::ranges::count_if(text, ContinuesUtf8));
    return std::nullopt;
  }
  if (name == "in" && AsObject(others[0]) != nullptr) return Own(others[0]->Find(text) != nullptr);
  const std::string* other = AsText(others[0]);
  if (other == nullptr) return std::nullopt;
  if (name == "+" || name == "~") return Own(absl::StrCat(text, *other));
  if (name == "in") return Own(absl::StrContains(*other, text));
  if (name == ".startswith()") return Own(text.starts_with(*other));
  if (name == ".endswith()") return Own(text.ends_with(*other));
  return std::nullopt;
}

Result OnIntegers(std::string_view name, int64_t a, int64_t b) {
  if (name == "+") return Own(a + b);
  if (name == "-") return Own(a - b);
  if (name == "%" && a >= 0 && b > 0) return Own(a % b);
  if (name == "<") return Own(a < b);
  if (name == "<=") return Own(a <= b);
  if (name == ">") return Own(a > b);
  if (name == ">=") return Own(a >= b);
  return std::nullopt;
}

Result OnList(std::string_view name, Values x) {
  const Json::Array& list = *AsList(x[0]);
  const int64_t size = std::ssize(list);
  const auto place = [&](const Value& index) -> std::optional<int64_t> {
    const std::optional<int64_t> given = AsInteger(index);
    return given && *given < 0 ? *given + size : given;
  };
  if (name == "|length" && x.size() == 1) return Own(size);
  if (name == "[]" && place(x[1])) {
    const int64_t index = *place(x[1]);
    return index >= 0 && index < size ? Value(x[0], &list[index]) : nullptr;
  }
  const auto is_bound = [&](const Value& bound) {
    return bound && (bound->is_null() || place(bound));
  };
  if (name == "[:]" && is_bound(x[1]) && is_bound(x[2])) {
    const int64_t begin = std::clamp<int64_t>(place(x[1]).value_or(0), 0, size);
    const int64_t end = std::clamp(place(x[2]).value_or(size), begin, size);
    return Own(Json::Array(list.begin() + begin, list.begin() + end));
  }
  return std::nullopt;
}

Result OnObject(std::string_view name, Values x) {
  if (x.size() != 2 || AsText(x[1]) == nullptr) return std::nullopt;
  const Json* member = x[0]->Find(*AsText(x[1]));
  if (name == "[]") return member == nullptr ? nullptr : Value(x[0], member);
  if (name == ".get()") return member == nullptr ? Own(Json()) : Value(x[0], member);
  return std::nullopt;
}

Result Apply(std::string_view name, Values x) {
  if (name == "[,]") {
    Json::Array list;
    for (const Value& item : x) {
      if (!item || AsList(item) != nullptr || AsObject(item) != nullptr) return std::nullopt;
      list.push_back(*item);
    }
    return Own(std::move(list));
  }
  if (x.empty() || (x.size() > 2 && name != "[:]")) return std::nullopt;
  if (Result result = OnAnything(name, x)) return result;
  if (AsText(x[0]) != nullptr) return OnText(name, *AsText(x[0]), x.subspan(1));
  if (AsList(x[0]) != nullptr) return OnList(name, x);
  if (AsObject(x[0]) != nullptr) return OnObject(name, x);
  if (x.size() != 2 || !AsInteger(x[0]) || !AsInteger(x[1])) return std::nullopt;
  return OnIntegers(name, *AsInteger(x[0]), *AsInteger(x[1]));
}

absl::Status CannotApply(std::string_view name, Values operands) {
  return InvalidArgument("cannot apply `", name, "` to ",
                         absl::StrJoin(operands, " and ", [](std::string* out, const Value& value) {
                           *out += value ? value->Brief() : "an undefined value";
                         }));
}

// Roughly what it takes to copy `json`.
int64_t BytesIn(const Json& json) {
  int64_t bytes = sizeof(Json);
  if (json.string() != nullptr) bytes += std::ssize(*json.string());
  if (json.array() != nullptr) {
    for (const Json& item : *json.array()) bytes += BytesIn(item);
  }
  if (json.object() != nullptr) {
    for (const auto& [key, member] : *json.object()) bytes += std::ssize(key) + BytesIn(member);
  }
  return bytes;
}

class Renderer {
 public:
  explicit Renderer(const Json::Object& variables) {
    for (const auto& [name, value] : variables) {
      scope_.emplace_back(name, Borrow(value));
      budget_ += kBudgetPerByte * BytesIn(value);
    }
  }

  absl::Status Run(std::span<const Statement> statements) {
    for (const Statement& statement : statements) WEFT_RETURN_IF_ERROR(Run(statement));
    return absl::OkStatus();
  }

  Rendering TakeRendering() { return std::move(rendering_); }

 private:
  // A template comes with a model, so it may not take all the time or memory there is.
  static constexpr int64_t kBudgetPerByte = 256;

  absl::Status Run(const Statement& statement) {
    WEFT_ASSIGN_OR_RETURN(Value value, Evaluate(statement.expression));
    switch (statement.kind) {
      case Statement::Kind::kPrint:
        if (AsText(value) == nullptr) return CannotApply("{{ }}", {&value, 1});
        rendering_.text += *AsText(value);
        return Spend(BytesIn(*value));
      case Statement::Kind::kSet:
        scope_.emplace_back(statement.variable, std::move(value));
        return absl::OkStatus();
      case Statement::Kind::kIf:
        return Run(IsTrue(value) ? statement.body : statement.otherwise);
      case Statement::Kind::kFor:
        break;
    }
    return AsList(value) != nullptr ? Loop(statement, value) : CannotApply("for", {&value, 1});
  }

  absl::Status Loop(const Statement& statement, const Value& list) {
    const int64_t size = std::ssize(*list->array());
    const size_t outer_scope = scope_.size();
    for (int64_t i = 0; i < size; ++i) {
      WEFT_RETURN_IF_ERROR(Spend(sizeof(Json)));
      const Json& item = (*list->array())[i];
      if (!statement.variable.empty()) {
        scope_.emplace_back(statement.variable, Value(list, &item));
        scope_.emplace_back("loop", Own(Json::Object{{"index", i + 1},
                                                     {"index0", i},
                                                     {"first", i == 0},
                                                     {"last", i == size - 1},
                                                     {"length", size}}));
      }
      const size_t begin = rendering_.text.size();
      WEFT_RETURN_IF_ERROR(Run(statement.body));
      scope_.resize(outer_scope);  // Variables set in an iteration end with it.
      if (const std::string_view role = TextField(item, "role"); !role.empty()) {
        rendering_.turns.push_back({std::string(role), begin, rendering_.text.size()});
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Value> Evaluate(const Expression& expression) {
    WEFT_RETURN_IF_ERROR(Spend(sizeof(Json)));
    switch (expression.kind) {
      case Expression::Kind::kLiteral:
        return Borrow(expression.literal);
      case Expression::Kind::kVariable: {
        const auto found =
            std::ranges::find(scope_.rbegin(), scope_.rend(), expression.name, &Variable::first);
        WEFT_RETURN_IF_ERROR(Spend(found - scope_.rbegin()));
        return found == scope_.rend() ? nullptr : found->second;
      }
      case Expression::Kind::kUnreadable:
        return InvalidArgument(Json(expression.name).Brief(), " is not supported");
      case Expression::Kind::kOperation:
        break;
    }
    return Operate(expression.name, expression.operands);
  }

  absl::StatusOr<Value> Operate(std::string_view name, std::span<const Expression> operands) {
    std::vector<Value> values;
    for (const Expression& operand : operands) {
      WEFT_ASSIGN_OR_RETURN(Value value, Evaluate(operand));
      if (name == "if") return Evaluate(operands[IsTrue(value) ? 1 : 2]);
      if (name == "and" || name == "or") {
        return IsTrue(value) == (name == "or") ? value : Evaluate(operands[1]);
      }
      values.push_back(std::move(value));
    }
    if (name == "raise_exception()" && values.size() == 1 && AsText(values[0]) != nullptr) {
      return InvalidArgument(*AsText(values[0]));
    }
    const Result result = Apply(name, values);
    // Jinja's `loop` has attributes that this one lacks, so a missing one is an error and not
    // `undefined`.
    if (!result || (!*result && operands[0].name == "loop")) return CannotApply(name, values);
    if (*result && name != "[]") WEFT_RETURN_IF_ERROR(Spend(BytesIn(**result)));
    return *result;
  }

  absl::Status Spend(int64_t bytes) {
    budget_ -= bytes;
    return budget_ >= 0 ? absl::OkStatus() : InvalidArgument("does too much work");
  }

  using Variable = std::pair<std::string_view, Value>;

  std::vector<Variable> scope_;  // Later ones hide earlier ones.
  int64_t budget_ = 16 << 20;
  Rendering rendering_;
};

}  // namespace

absl::StatusOr<Rendering> Render(std::span<const Statement> statements,
                                 const Json::Object& variables) {
  Renderer renderer(variables);
  WEFT_RETURN_IF_ERROR(renderer.Run(statements));
  return renderer.TakeRendering();
}

}  // namespace weft::trainer::jinja
