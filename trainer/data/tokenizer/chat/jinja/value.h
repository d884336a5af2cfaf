// The values of a running template, which behave as Python's do. They are views into the memory of
// a Context, so they are cheap to copy and cannot leak through a cycle.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "trainer/data/tokenizer/chat/jinja/syntax.h"
#include "trainer/data/tokenizer/chat/jinja/text.h"

namespace weft::trainer::jinja {

class Value;
struct Member;
using Values = std::span<const Value>;

struct Undefined {
  std::string_view name;  // What was looked for, if it had a name.
};

struct None {};

struct List {
  const Value* first = nullptr;
  size_t size = 0;
  bool is_tuple = false;

  Values items() const;
};

// What filters such as `select` return. It has no length, is always true, and is used up once read.
struct Generator {
  List* rest;
};

struct Dict {
  Member* first = nullptr;  // Only a namespace changes its members.
  size_t size = 0;

  std::span<Member> members() const;
};

struct Namespace {
  Dict* attributes;
};

// The variable `loop`.
struct Loop {
  List list;
  int64_t index;
};

struct Macro {
  const Statement* definition;
  int64_t scope;  // The id of the scope that it was defined in.
};

// A method, or without `self` a global function.
struct Builtin {
  std::string_view name;
  const Value* self = nullptr;
};

class Value {
 public:
  using Variant = std::variant<Undefined, None, bool, int64_t, double, Text, List, Generator, Dict,
                               Namespace, Loop, Macro, Builtin>;

  Value() = default;
  template <typename T>
    requires std::constructible_from<Variant, T> && (!std::is_pointer_v<T>)
  Value(T value, const Json* source = nullptr)  // NOLINT(google-explicit-constructor)
      : variant_(value), source_(source) {}

  template <typename T>
  const T* As() const {
    return std::get_if<T>(&variant_);
  }

  template <typename... Ts>
  bool Is() const {
    return (std::holds_alternative<Ts>(variant_) || ...);
  }

  // As in Python, a bool is an integer, and an integer is a number.
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;

  bool IsTrue() const;
  // Such as "a string", for messages.
  std::string_view TypeName() const;
  // Where a number came from. A Text has its own origins.
  const Json* source() const { return source_; }

 private:
  Variant variant_;
  const Json* source_ = nullptr;
};

struct Member {
  Value key;
  Value value;
};

inline Values List::items() const { return {first, size}; }
inline std::span<Member> Dict::members() const { return {first, size}; }

// The arguments of a call. The last of `values` are those that have `keywords`.
struct Arguments {
  Values values;
  std::span<const std::string_view> keywords;

  Values positional() const { return values.first(values.size() - keywords.size()); }
  // The argument with this position or keyword, or else `fallback`.
  Value Get(size_t position, std::string_view keyword = "", Value fallback = {}) const;
};

}  // namespace weft::trainer::jinja
